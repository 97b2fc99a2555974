//! Takes jobs. Those of a new batch are committed as they come, out of sight, and shown all at once.

use std::collections::HashSet;

use muster_boinc::command_line;
use muster_model::{App, AppSettings, BatchId, BatchState, Digest, QueueId, VersionState, check_job_name};
use muster_proto::{BatchHeader, Job, SubmitBatchRequest};
use muster_queues::{Queue, Tree, admission};
use muster_store::{
    batches::Batch,
    loading::{Loaded, NewBatch, NewJob},
    queues::{Checked, Unfinished},
};
use tonic::{Code, Status, Streaming};

use crate::{
    Api,
    apps::app_named,
    auth::Caller,
    conventions::{check_text, invalid, not_found, refusal},
    settings,
    shapes::Shapes,
};

const MAX_JOBS_PER_MESSAGE: usize = 10_000;
pub const MAX_LABEL_BYTES: usize = 200;

struct Loader<'a> {
    api: &'a Api,
    caller: &'a Caller,
    batch: BatchId,
    settings: &'a AppSettings,
    /// Whether a version that may run the batch does without the launcher.
    has_direct_version: bool,
    shapes: Shapes,
    count: u64,
    /// Whether the first job had a name.
    named: Option<bool>,
}

fn has_direct_version(app: &App, pinned: Option<u32>) -> bool {
    let live = app.versions.iter().filter(|version| version.state != VersionState::Deprecated);
    live.filter(|version| pinned.is_none_or(|number| number == version.number)).any(|version| !version.build.launched)
}

impl Api {
    /// Gives the batch, and whether an earlier call made it.
    pub(crate) async fn submit(
        &self,
        caller: &Caller,
        mut messages: Streaming<SubmitBatchRequest>,
    ) -> Result<(BatchId, bool), Status> {
        let mut first = messages.message().await?.unwrap_or_default();
        let BatchHeader { app, name, queue, idempotency_key, priority, version, open, pool } =
            first.header.take().ok_or_else(|| invalid("header", "the first message needs a header"))?;
        for (field, text) in [("name", &name), ("queue", &queue), ("idempotency_key", &idempotency_key)] {
            check_text(field, text, MAX_LABEL_BYTES)?;
        }
        let idempotency_key = Some(&*idempotency_key).filter(|key| !key.is_empty());
        if let Some(earlier) = self.earlier_batch(caller, idempotency_key, &app).await? {
            return Ok((earlier, true));
        }

        let catalogue = self.catalogue.current(&self.store).await?;
        let (app, pinned_version) = (app_named(&catalogue, &app)?, Some(version).filter(|&number| number > 0));
        if pinned_version.is_some()
            && !app.versions.iter().any(|has| has.number == version && has.state != VersionState::Deprecated)
        {
            return Err(not_found("live version", version));
        }
        let path = catalogue.tree.place(&caller.principal, &queue);
        let (queue, leaf) = open_leaf(&catalogue.tree, caller, &path)?;
        let pool = if pool.is_empty() { leaf.spec.default_pool.as_deref().unwrap_or_default() } else { &pool };
        if !pool.is_empty() && !leaf.pools.iter().any(|allowed| allowed == pool) {
            return Err(refusal(
                Code::PermissionDenied,
                "POOL_ACCESS",
                format!("{} may not use the pool {pool:.80?}", leaf.path),
            ));
        }
        // The check that counts comes last. This one spares a long upload.
        if admission::has_limits(&leaf.spec) {
            let entries =
                Vec::from_iter(self.store.unfinished_batches(Some(queue)).await?.iter().map(Unfinished::entry));
            admission::accept(&leaf.spec, &entries, caller.principal.submitter, 0)
                .map_err(|limit| over_limit(&leaf.path, limit))?;
        }
        let (owner, settings, salt) = (caller.principal.submitter, &app.settings, rand::random());
        let new = NewBatch {
            app: app.id,
            queue,
            owner,
            name: &name,
            idempotency_key,
            salt,
            settings,
            priority,
            pinned_version,
            open,
            pool,
        };
        let batch = self.store.begin_batch(new).await?;

        let has_direct_version = has_direct_version(app, pinned_version);
        let loader = Loader {
            api: self,
            caller,
            batch,
            settings,
            has_direct_version,
            shapes: Shapes::default(),
            count: 0,
            named: None,
        };
        let loaded = async { self.admit(caller, batch, &leaf.path, loader.load(first, messages, open).await?).await };
        match loaded.await {
            Ok(true) => Ok((batch, false)),
            refused => {
                // The caller is not kept waiting for this. If it fails, the janitor does it.
                let store = self.store.clone();
                tokio::spawn(async move { store.discard_batch(batch).await });
                refused?;
                let lost = || {
                    refusal(Code::Aborted, "DISCARDED", "the submission was silent for an hour and has been discarded")
                };
                Ok((self.earlier_batch(caller, idempotency_key, &app.name).await?.ok_or_else(lost)?, true))
            }
        }
    }

    /// Makes a loaded batch of so many jobs visible, and says whether it was still there to be shown.
    async fn admit(&self, caller: &Caller, batch: BatchId, path: &str, jobs: u64) -> Result<bool, Status> {
        self.still_authorized(caller).await?;
        loop {
            let view = self.catalogue.current(&self.store).await?;
            let (queue, leaf) = open_leaf(&view.tree, caller, path)?;
            let limited = admission::has_limits(&leaf.spec);
            let accept = |entries: &[_]| admission::accept(&leaf.spec, entries, caller.principal.submitter, jobs);
            match self.store.admit_batch(view.generation, (batch, queue), limited.then_some(accept)).await? {
                Checked::Stale => continue,
                Checked::Refused(limit) => return limit.map_or(Ok(false), |limit| Err(over_limit(path, limit))),
                Checked::Done if limited => self.feed(Vec::new()).await,
                Checked::Done => self.refill(batch).await,
            }
            return Ok(true);
        }
    }

    async fn earlier_batch(&self, caller: &Caller, key: Option<&str>, app: &str) -> Result<Option<BatchId>, Status> {
        let Some(key) = key else { return Ok(None) };
        let Some(id) = self.store.batch_with_key(caller.principal.submitter, key).await? else { return Ok(None) };
        match self.own_batch(caller, id.0).await?.app {
            same if same == app => Ok(Some(id)),
            other => Err(refusal(
                Code::AlreadyExists,
                "KEY_IN_USE",
                format!("batch {id}, of the app {other:?}, has this idempotency key"),
            )),
        }
    }

    pub(crate) async fn append(
        &self,
        caller: &Caller,
        batch: &Batch,
        jobs: &[Job],
        request_id: &str,
    ) -> Result<(), Status> {
        check_text("request_id", request_id, MAX_LABEL_BYTES)?;
        if batch.state == BatchState::Retired {
            return Err(closed());
        }
        let catalogue = self.catalogue.current(&self.store).await?;
        let mut loader = Loader {
            api: self,
            caller,
            batch: batch.id,
            settings: &batch.settings,
            has_direct_version: has_direct_version(
                app_named(&catalogue, &batch.app)?,
                batch.pinned_version.map(i32::cast_unsigned),
            ),
            shapes: Shapes::default(),
            count: batch.progress.total as u64,
            named: batch.named,
        };
        for (lane, shape) in self.store.lanes_of(batch.id).await? {
            loader.shapes.add(shape, lane);
        }
        loader.add(jobs, Some(request_id).filter(|id| !id.is_empty())).await?;
        self.refill(batch.id).await;
        Ok(())
    }
}

impl Loader<'_> {
    /// Says how many jobs there were.
    async fn load(
        mut self,
        mut message: SubmitBatchRequest,
        mut rest: Streaming<SubmitBatchRequest>,
        open: bool,
    ) -> Result<u64, Status> {
        loop {
            if message.header.is_some() {
                return Err(invalid("header", "only the first message may have a header"));
            }
            self.add(&message.jobs, None).await?;
            if message.last {
                break;
            }
            message = rest
                .message()
                .await?
                .ok_or_else(|| invalid("last", "the stream ended before a message marked `last`"))?;
        }
        if self.count == 0 && !open {
            return Err(invalid("jobs", "a batch needs at least one job"));
        }
        Ok(self.count)
    }

    async fn add(&mut self, jobs: &[Job], request_id: Option<&str>) -> Result<(), Status> {
        if jobs.len() > MAX_JOBS_PER_MESSAGE {
            return Err(invalid("jobs", format!("one message may have {MAX_JOBS_PER_MESSAGE} jobs")));
        }
        let mut digests = self.api.digests(self.caller, jobs.iter().flat_map(|job| &job.inputs)).await?.into_iter();
        let mut names = HashSet::new();
        let mut rows = Vec::with_capacity(jobs.len());
        for job in jobs {
            let inputs: Vec<Digest> = digests.by_ref().take(job.inputs.len()).collect();
            rows.push(self.row(job, &inputs).await.map_err(|status| match status.code() {
                Code::InvalidArgument => invalid("jobs", format!("job {}: {}", self.label(job), status.message())),
                _ => status,
            })?);
            if !job.name.is_empty() && !names.insert(&job.name) {
                return Err(name_taken(&job.name));
            }
            self.count += 1;
        }
        match self.api.store.add_jobs(self.batch, &rows, request_id).await? {
            Loaded::Yes => Ok(()),
            Loaded::NameTaken(name) => Err(name_taken(&name)),
            Loaded::Refused => Err(closed()),
        }
    }

    fn label(&self, job: &Job) -> String {
        if check_job_name(&job.name).is_ok() { format!("{:?}", job.name) } else { self.count.to_string() }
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
        let lane = match self.shapes.lane_for(needs) {
            Ok(lane) => lane,
            Err(shape) => {
                let lane = self.api.store.add_lane(self.batch, shape).await?;
                self.shapes.add(shape, lane);
                lane
            }
        };
        Ok(NewJob {
            lane,
            name: name.cloned(),
            arguments,
            needs_launcher,
            inputs: Digest::pack(inputs),
            fpops: needs.fpops,
        })
    }
}

fn name_taken(name: &str) -> Status {
    invalid("jobs", format!("two jobs are named {name:?}"))
}

fn closed() -> Status {
    refusal(Code::FailedPrecondition, "BATCH_CLOSED", "the batch is not open for more jobs")
}

/// A leaf that takes the caller's batches.
fn open_leaf<'a>(tree: &'a Tree, caller: &Caller, name: &str) -> Result<(QueueId, &'a Queue), Status> {
    let (at, id) =
        tree.leaf(name).and_then(|at| Some((at, tree.id(at)?))).ok_or_else(|| not_found("leaf queue", name))?;
    let queue = &tree.queues[at];
    if !tree.may_submit(&caller.principal, at) {
        Err(refusal(Code::PermissionDenied, "QUEUE_ACL", format!("you may not submit to {}", queue.path)))
    } else if tree.is_stopped(at) {
        Err(refusal(
            Code::FailedPrecondition,
            "QUEUE_STOPPED",
            format!("{} is stopped, and takes no new batches", queue.path),
        ))
    } else {
        Ok((id, queue))
    }
}

fn over_limit(path: &str, limit: admission::OverLimit) -> Status {
    refusal(Code::ResourceExhausted, "QUEUE_LIMIT", format!("{path} cannot take the batch: {limit}"))
}
