//! The tasks gathered for one reply, and what the host wants beyond them.

use muster_dispatch::{Applicant, Budget, Fit, Program};
use muster_model::{Digest, Errand, Lane, LaneId, Version, VersionId, workunit_name};
use muster_proto::{ExpectedOutput, SignedFile, StickyFile, Task, TaskGroup, Usage, Variant};
use muster_store::contacts::Sent;

pub struct Work<'a> {
    pub host: &'a Applicant<'a>,
    pub budget: Budget,
    /// The files that transfers have the host delete.
    pub deletions: Vec<String>,
    sticky_files: &'a [StickyFile],
    groups: Vec<(LaneId, VersionId, TaskGroup)>,
}

impl<'a> Work<'a> {
    pub fn new(host: &'a Applicant<'a>, budget: Budget, sticky_files: &'a [StickyFile]) -> Self {
        Self { host, budget, sticky_files, deletions: Vec::new(), groups: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// The terms of a task that the host was sent before.
    pub fn fit_again(&self, lane: &Lane, version: VersionId) -> Option<Fit<'a>> {
        let app = self.host.catalogue.app(lane.app)?;
        Some(self.host.terms(lane, app, self.host.offer_again(app, version)?))
    }

    /// Adds a new task.
    pub fn add(&mut self, lane: &Lane, fit: &Fit, sent: Sent) {
        let seconds = fit.seconds * sent.fpops as f64 / lane.needs.fpops as f64;
        self.budget.take(self.host, lane, &Fit { seconds, ..*fit }, 1);
        self.repeat(lane, fit, sent);
    }

    /// Adds a task that the host has lost.
    pub fn restore(&mut self, lane: &Lane, fit: &Fit, sent: Sent) {
        self.budget.fill(self.host, lane, fit, 1);
        self.repeat(lane, fit, sent);
    }

    /// Adds a task that takes up none of the host's budget, because it has it already.
    pub fn repeat(&mut self, lane: &Lane, fit: &Fit, sent: Sent) {
        let task = Task {
            name: sent.task.to_string(),
            workunit_name: workunit_name(sent.task.id.workunit(), lane.salt),
            arguments: sent.arguments,
            inputs: Digest::unpack(&sent.inputs).map(Into::into).collect(),
            fpops: sent.fpops as f64 * fit.estimate_scale(),
            fpops_limit: fit.fpops_limit(lane, self.host),
            deadline: sent.deadline - self.host.rulebook.policy.deadlines.grace.as_secs() as i64,
        };
        if let Some(Errand::Delete(name)) = &lane.settings.errand {
            self.deletions.push(name.clone());
        }
        match self.groups.iter_mut().rfind(|group| (group.0, group.1) == (lane.id, fit.offer.id)) {
            Some((.., group)) => group.tasks.push(task),
            None => self.groups.push((lane.id, fit.offer.id, TaskGroup { tasks: vec![task], ..self.group(lane, fit) })),
        }
    }

    fn group(&self, lane: &Lane, fit: &Fit) -> TaskGroup {
        let (program, variant) = match fit.offer.program {
            Program::Variant { wrapper, variant } => (
                Program::Published(wrapper),
                Some(Variant { plan_class: variant.plan_class.clone(), files: files(variant) }),
            ),
            other => (other, None),
        };
        let ((version, platform, plan_class), usage, settings) = (program.identity(), &fit.offer.usage, &lane.settings);
        // A client waits for ever to upload a file that it does not know. Asked for nothing, it reports, and the job fails.
        let is_missing = matches!(&settings.errand, Some(Errand::Get(name)) if self.sticky_files.iter().all(|file| file.name != *name));
        let outputs = settings.outputs.iter().filter(|_| !is_missing).map(|output| ExpectedOutput {
            name: output.name.clone(),
            max_bytes: output.max_bytes,
            optional: output.optional,
        });
        TaskGroup {
            app: fit.app.name.clone(),
            version,
            platform: if program == Program::None { self.host.platform() } else { platform }.into(),
            plan_class: plan_class.into(),
            program: program.version().map(files).unwrap_or_default(),
            launched: program.version().is_some_and(|version| version.build.launched),
            options: program.version().map(|version| version.build.options.clone()),
            own_program: matches!(program, Program::Own(_)),
            variant,
            usage: Some(Usage {
                cpus: usage.cpus,
                gpus: usage.gpus,
                gpu_kind: usage.gpu.map(|gpu| gpu.kind.clone()).unwrap_or_default(),
                gpu_memory_bytes: usage.gpu_memory_bytes,
                flops: fit.offer.flops,
                command_line: usage.command_line(),
            }),
            non_cpu_intensive: fit.app.settings.placement.non_cpu_intensive,
            memory_bytes: usage.memory_bytes.unwrap_or(lane.needs.memory_bytes),
            disk_bytes: lane.needs.disk_bytes,
            input_names: settings.inputs.clone(),
            sticky_inputs: settings.placement.sticky_inputs.clone(),
            outputs: outputs.collect(),
            keywords: [&settings.placement.keywords[..], &lane.traits.keywords].concat(),
            transferred_file: match &settings.errand {
                Some(Errand::Put(name) | Errand::Get(name)) => name.clone(),
                _ => String::new(),
            },
            tasks: Vec::new(),
        }
    }

    pub fn into_groups(self) -> Vec<TaskGroup> {
        self.groups.into_iter().map(|(.., group)| group).collect()
    }
}

fn files(version: &Version) -> Vec<SignedFile> {
    let files = version.build.files.iter();
    files
        .map(|file| SignedFile {
            name: file.name.clone(),
            digest: Some(file.digest.into()),
            signature: file.signature.clone().into(),
            executable: file.executable,
        })
        .collect()
}
