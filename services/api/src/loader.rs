//! Checks a batch's jobs, sorts them into lanes and stores them.

use std::collections::{BTreeMap, HashSet};

use futures::{Stream, TryStreamExt};
use muster_boinc::command_line;
use muster_model::{
    Affinity, App, AppSettings, BatchId, Credit, Digest, LaneId, Target, Traits, VersionState, check_job_name,
};
use muster_proto::{Job, JobTraits, SubmitBatchRequest};
use muster_store::{
    batches::Batch,
    loading::{Append, Loaded, NewJob},
};
use tonic::{Code, Status};

use crate::{
    Api,
    auth::Caller,
    conventions::{check_name, check_text, invalid, refusal},
    hooks,
    settings::{self, MAX_KEYWORDS},
    shapes::{Shape, Shapes},
};

pub const MAX_JOBS_PER_MESSAGE: usize = 10_000;
const MAX_LANES: usize = 1000;
const MAX_LABELS: usize = 16;

pub trait Messages: Stream<Item = Result<SubmitBatchRequest, Status>> + Unpin + Send {}
impl<S: Stream<Item = Result<SubmitBatchRequest, Status>> + Unpin + Send> Messages for S {}

pub struct Loader<'a> {
    api: &'a Api,
    caller: &'a Caller,
    batch: BatchId,
    app: &'a str,
    settings: &'a AppSettings,
    /// Whether a version that may run the batch does without the launcher.
    has_direct_version: bool,
    shapes: Shapes,
    count: u64,
    /// Whether the first job had a name.
    named: Option<bool>,
}

impl<'a> Loader<'a> {
    pub fn new(
        api: &'a Api,
        caller: &'a Caller,
        (batch, settings): (BatchId, &'a AppSettings),
        app: &'a App,
        pinned: Option<u32>,
    ) -> Self {
        let mut usable = app.versions.iter().filter(|version| {
            version.state != VersionState::Deprecated && pinned.is_none_or(|number| number == version.number)
        });
        let has_direct_version = usable.any(|version| !version.build.launched);
        Self {
            api,
            caller,
            batch,
            app: &app.name,
            settings,
            has_direct_version,
            shapes: Shapes::default(),
            count: 0,
            named: None,
        }
    }

    /// For a batch that may have jobs already.
    pub async fn resume(api: &'a Api, caller: &'a Caller, batch: &'a Batch, app: &'a App) -> Result<Self, Status> {
        let new =
            Self::new(api, caller, (batch.id, &batch.settings), app, batch.pinned_version.map(i32::cast_unsigned));
        let mut loader = Self { count: batch.progress.total as u64, named: batch.named, ..new };
        api.store.lanes_of(batch.id).await?.into_iter().for_each(|(lane, shape)| loader.shapes.add(shape, lane));
        Ok(loader)
    }

    /// Says how many jobs there were.
    pub async fn load(
        mut self,
        mut message: SubmitBatchRequest,
        mut rest: impl Messages,
        open: bool,
    ) -> Result<u64, Status> {
        loop {
            if message.header.is_some() {
                return Err(invalid("header", "only the first message may have a header"));
            }
            self.add(&message.jobs, Append::default()).await?;
            if message.last {
                break;
            }
            message = rest
                .try_next()
                .await?
                .ok_or_else(|| invalid("last", "the stream ended before a message marked `last`"))?;
        }
        if self.count == 0 && (!open || self.settings.is_broadcast()) {
            return Err(invalid("jobs", "a batch needs at least one job"));
        }
        Ok(self.count)
    }

    pub async fn add(&mut self, jobs: &[Job], append: Append<'_>) -> Result<(), Status> {
        if jobs.len() > MAX_JOBS_PER_MESSAGE {
            return Err(invalid("jobs", format!("one message may have {MAX_JOBS_PER_MESSAGE} jobs")));
        }
        let mut digests = self.api.digests(self.caller, jobs.iter().flat_map(|job| &job.inputs)).await?.into_iter();
        let (mut names, mut sticky, mut rows) = (HashSet::new(), BTreeMap::new(), Vec::with_capacity(jobs.len()));
        for job in jobs {
            let inputs: Vec<Digest> = digests.by_ref().take(job.inputs.len()).collect();
            let row = self.row(job, &inputs).await.map_err(|status| match status.code() {
                Code::InvalidArgument => invalid("jobs", format!("job {}: {}", self.label(job), status.message())),
                _ => status,
            })?;
            for input in self.sticky(&inputs) {
                *sticky.entry(input.sha256).or_insert(true) &= row.affinity == Some(Affinity::of_file(&input.sha256));
            }
            if !job.name.is_empty() && !names.insert(&job.name) {
                return Err(name_taken(&job.name));
            }
            rows.push(row);
            self.count += 1;
        }
        let targets = HashSet::<Target>::from_iter(rows.iter().filter_map(|row| row.affinity?.0.try_into().ok()));
        self.api.check_targets(&Vec::from_iter(targets), self.app, self.settings).await?;
        if !sticky.is_empty() {
            self.api.store.note_sticky_files(self.batch, sticky).await?;
        }
        if self.settings.is_broadcast() {
            return self.set_template(&rows).await;
        }
        match self.api.store.add_jobs(self.batch, &rows, append).await? {
            Loaded::Yes => Ok(()),
            Loaded::NameTaken(name) => Err(name_taken(&name)),
            Loaded::FileGone => Err(refusal(
                Code::FailedPrecondition,
                "FILE_MISSING",
                "an input has just been deleted as unused: upload it again",
            )),
            Loaded::OverLimit(limit) => {
                Err(refusal(Code::ResourceExhausted, "QUEUE_LIMIT", format!("no jobs were added: {limit}")))
            }
            Loaded::Refused => Err(closed()),
        }
    }

    async fn set_template(&self, rows: &[NewJob]) -> Result<(), Status> {
        match rows {
            [] => Ok(()),
            [job @ NewJob { affinity: None, .. }] if self.count == 1 => {
                Ok(self.api.store.set_template(self.batch, job).await?)
            }
            _ => Err(invalid("jobs", "a broadcast has one job, and any target is the batch's")),
        }
    }

    fn label(&self, job: &Job) -> String {
        if check_job_name(&job.name).is_ok() { format!("{:?}", job.name) } else { self.count.to_string() }
    }

    fn sticky<'i>(&self, inputs: &'i [Digest]) -> impl Iterator<Item = &'i Digest> {
        inputs
            .iter()
            .zip(&self.settings.inputs)
            .filter(|(_, name)| self.settings.placement.sticky_inputs.contains(name))
            .map(|(input, _)| input)
    }

    async fn row(&mut self, job: &Job, inputs: &[Digest]) -> Result<NewJob, Status> {
        let name = Some(&job.name).filter(|name| !name.is_empty());
        if *self.named.get_or_insert(name.is_some()) != name.is_some() {
            return Err(invalid("name", "either every job has a name, or none has"));
        }
        name.map(|name| check_job_name(name)).transpose().map_err(|why| invalid("name", why))?;
        if inputs.len() != self.settings.inputs.len() {
            return Err(invalid(
                "inputs",
                format!("it has {} inputs, and the app reads {:?}", inputs.len(), self.settings.inputs),
            ));
        }
        let args = [&self.settings.args[..], &job.args].concat();
        let arguments = settings::encoded_args(&args)?;
        let needs_launcher = match command_line::join(&args) {
            Err(why) if self.has_direct_version => return Err(invalid("args", why)),
            joined => joined.is_err(),
        };
        let needs = settings::needs(job.resources, self.settings.needs)?;
        let given = job.traits.clone().unwrap_or_default();
        let target = given.target.map(Target::try_from).transpose().map_err(|why| invalid("target", why))?;
        let credit = given
            .credit
            .map(|credit| hooks::check_amount(credit).map(|()| Credit::from_credits(credit)))
            .transpose()?;
        let traits = self.traits(given)?;
        let file = self
            .sticky(inputs)
            .max_by_key(|input| input.size)
            .filter(|_| !traits.targeted)
            .map(|input| Affinity::of_file(&input.sha256));
        let lane = self.lane((needs, traits)).await?;
        let affinity = target.map(Affinity::from).or(file);
        Ok(NewJob {
            lane,
            name: name.cloned(),
            arguments,
            needs_launcher,
            inputs: Digest::pack(inputs),
            fpops: needs.fpops,
            affinity,
            credit,
        })
    }

    fn traits(&self, JobTraits { size_class, labels, mut keywords, target, .. }: JobTraits) -> Result<Traits, Status> {
        let classes = self.settings.placement.size_classes;
        if size_class.is_some_and(|class| class >= classes) {
            return Err(invalid(
                "size_class",
                format!("the app has {classes} size classes, counted from 0: see `muster app set --size-classes`"),
            ));
        }
        if labels.len() > MAX_LABELS || keywords.len() > MAX_KEYWORDS {
            return Err(invalid("traits", format!("a job may have {MAX_LABELS} labels and {MAX_KEYWORDS} keywords")));
        }
        labels
            .iter()
            .try_for_each(|(name, value)| check_name("label", name).and_then(|()| check_text("label", value, 200)))?;
        keywords.sort_unstable();
        keywords.dedup();
        Ok(Traits { size_class, labels, keywords, targeted: target.is_some() || self.settings.is_broadcast() })
    }

    pub async fn lane(&mut self, shape: Shape) -> Result<LaneId, Status> {
        match self.shapes.lane_for(shape) {
            Ok(lane) => Ok(lane),
            Err((_, traits)) if self.shapes.count() >= MAX_LANES && traits != Traits::default() => Err(invalid(
                "traits",
                format!(
                    "a batch's jobs may differ in {MAX_LANES} ways, by needs, labels, keywords and size: put other \
                     data in arguments"
                ),
            )),
            Err(shape) => {
                let lane = self.api.store.add_lane(self.batch, &shape).await?;
                self.shapes.add(shape, lane);
                Ok(lane)
            }
        }
    }
}

fn name_taken(name: &str) -> Status {
    invalid("jobs", format!("two jobs are named {name:?}"))
}

pub fn closed() -> Status {
    refusal(Code::FailedPrecondition, "BATCH_CLOSED", "the batch is not open for more jobs")
}
