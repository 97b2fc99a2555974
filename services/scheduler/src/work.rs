//! The tasks gathered for one reply, and what the host wants beyond them.

use muster_model::{Digest, Lane, LaneId, Needs, Version, VersionId, workunit_name};
use muster_proto::{ExpectedOutput, SignedFile, Task, TaskGroup};
use muster_store::{catalogue::View, contacts::Sent};

use crate::rules::{Appetite, Machine};

pub struct Work<'a> {
    pub catalogue: &'a View,
    pub machine: &'a Machine<'a>,
    pub appetite: Appetite,
    groups: Vec<(LaneId, VersionId, TaskGroup)>,
}

impl<'a> Work<'a> {
    pub fn new(catalogue: &'a View, machine: &'a Machine<'a>, appetite: Appetite) -> Self {
        Self { catalogue, machine, appetite, groups: Vec::new() }
    }

    pub fn wants_more(&self) -> bool {
        self.appetite.asks() && self.appetite.max_tasks > 0
    }

    pub fn version(&self, lane: &Lane, id: VersionId) -> Option<&'a Version> {
        self.catalogue.app(lane.app)?.versions.iter().rfind(|version| version.id == id)
    }

    /// Adds a task that the host does not have.
    pub fn add(&mut self, lane: &Lane, version: &Version, sent: Sent) {
        self.appetite.take(1, self.machine, Needs { fpops: sent.fpops as u64, ..lane.needs }, version.build.width);
        self.repeat(lane, version, sent);
    }

    /// Adds a task that takes up none of the host's appetite, because it has it already.
    pub fn repeat(&mut self, lane: &Lane, version: &Version, sent: Sent) {
        let task = Task {
            name: sent.task.to_string(),
            workunit_name: workunit_name(sent.task.id.workunit(), lane.salt),
            arguments: sent.arguments,
            inputs: Digest::unpack(&sent.inputs).map(Into::into).collect(),
            fpops: sent.fpops as f64,
            // Estimates are often far out, so only a task that cannot meet its deadline is stopped.
            fpops_limit: (self.machine.flops(version.build.width) * f64::from(lane.settings.deadline_seconds))
                .max(10.0 * sent.fpops as f64),
            deadline: sent.deadline,
        };
        match self.groups.iter_mut().rfind(|group| (group.0, group.1) == (lane.id, version.id)) {
            Some((.., group)) => group.tasks.push(task),
            None => self.groups.extend(self.group(lane, version, task).map(|group| (lane.id, version.id, group))),
        }
    }

    fn group(&self, lane: &Lane, version: &Version, first: Task) -> Option<TaskGroup> {
        let app = self.catalogue.app(lane.app)?;
        let program = version.build.files.iter().map(|file| SignedFile {
            name: file.name.clone(),
            digest: Some(file.digest.into()),
            signature: file.signature.clone().into(),
            executable: file.executable,
        });
        let outputs = lane.settings.outputs.iter();
        Some(TaskGroup {
            app: app.name.clone(),
            version: version.number,
            platform: version.platform.clone(),
            program: program.collect(),
            flops: self.machine.flops(version.build.width),
            processor: version.build.width.processor.to_string(),
            slots: version.build.width.slots,
            memory_bytes: lane.needs.memory_bytes,
            disk_bytes: lane.needs.disk_bytes,
            input_names: lane.settings.inputs.clone(),
            outputs: outputs
                .map(|output| ExpectedOutput { name: output.name.clone(), max_bytes: output.max_bytes })
                .collect(),
            tasks: vec![first],
            plan_class: version.plan_class.clone(),
            launched: version.build.launched,
        })
    }

    pub fn into_groups(self) -> Vec<TaskGroup> {
        self.groups.into_iter().map(|(.., group)| group).collect()
    }
}
