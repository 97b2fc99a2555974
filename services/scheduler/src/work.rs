//! The tasks gathered for one reply, and what the host wants beyond them.

use muster_cache::Appetite;
use muster_model::{Catalogue, Digest, Lane, LaneId, VersionId, workunit_name};
use muster_proto::{ExpectedOutput, SignedFile, Task, TaskGroup};
use muster_store::contacts::Sent;

use crate::rules::{self, Machine};

pub struct Work<'a> {
    pub catalogue: &'a Catalogue,
    pub machine: &'a Machine<'a>,
    pub appetite: Appetite,
    groups: Vec<(LaneId, VersionId, TaskGroup)>,
}

impl<'a> Work<'a> {
    pub fn new(catalogue: &'a Catalogue, machine: &'a Machine<'a>, appetite: Appetite) -> Self {
        Self { catalogue, machine, appetite, groups: Vec::new() }
    }

    pub fn wants_more(&self) -> bool {
        rules::asks_for_work(&self.appetite) && self.appetite.max_tasks > 0
    }

    /// Adds a task that the host does not have.
    pub fn add(&mut self, lane: &Lane, version: VersionId, sent: Sent) {
        self.appetite =
            rules::after_sending(self.appetite, self.machine.seconds_for(sent.fpops as u64), lane.needs.disk_bytes);
        self.repeat(lane, version, sent);
    }

    /// Adds a task that takes up none of the host's appetite, because it has it already.
    pub fn repeat(&mut self, lane: &Lane, version: VersionId, sent: Sent) {
        let task = Task {
            name: sent.task.to_string(),
            workunit_name: workunit_name(sent.task.id.workunit(), lane.salt),
            arguments: sent.arguments,
            inputs: Digest::unpack(&sent.inputs).map(Into::into).collect(),
            fpops: sent.fpops as f64,
            // Estimates are often far out, so only a task that cannot meet its deadline is stopped.
            fpops_limit: (self.machine.flops * f64::from(lane.settings.deadline_seconds)).max(10.0 * sent.fpops as f64),
            deadline: sent.deadline,
        };
        match self.groups.iter_mut().rfind(|group| (group.0, group.1) == (lane.id, version)) {
            Some((.., group)) => group.tasks.push(task),
            None => self.groups.extend(self.group(lane, version, task).map(|group| (lane.id, version, group))),
        }
    }

    fn group(&self, lane: &Lane, version: VersionId, first: Task) -> Option<TaskGroup> {
        let app = self.catalogue.app(lane.app)?;
        let version = app.versions.iter().rfind(|candidate| candidate.id == version)?;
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
            flops: self.machine.flops,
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
