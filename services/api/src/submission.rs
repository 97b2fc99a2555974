//! Takes a stream of jobs. They are committed as they come, out of sight, and shown all at once.

use std::collections::HashSet;

use muster_boinc::command_line;
use muster_model::{AppSettings, BatchId, Digest, check_job_name};
use muster_proto::{BatchHeader, Job, RefillRequest, SubmitBatchRequest, feeder_service_client::FeederServiceClient};
use muster_runtime::call;
use muster_store::batches::{Loaded, NewBatch, NewJob};
use tonic::{Status, Streaming};

use crate::{Api, apps::app_named, check_text, invalid, settings, shapes::Shapes};

const DEFAULT_QUEUE: &str = "root.default";
const MAX_JOBS_PER_MESSAGE: usize = 10_000;
const MAX_LABEL_BYTES: usize = 200;

struct Loader<'a> {
    api: &'a Api,
    batch: BatchId,
    settings: &'a AppSettings,
    shapes: Shapes,
    count: u64,
    /// Whether the first job had a name.
    named: Option<bool>,
}

impl Api {
    /// Gives the batch, and whether an earlier call made it.
    pub(crate) async fn submit(&self, mut messages: Streaming<SubmitBatchRequest>) -> Result<(BatchId, bool), Status> {
        let mut first = messages.message().await?.unwrap_or_default();
        let BatchHeader { app, name, queue, idempotency_key } =
            first.header.take().ok_or_else(|| invalid("the first message needs a header"))?;
        for (what, text) in
            [("a batch's name", &name), ("a queue's name", &queue), ("an idempotency key", &idempotency_key)]
        {
            check_text(what, text, MAX_LABEL_BYTES)?;
        }
        let idempotency_key = Some(&*idempotency_key).filter(|key| !key.is_empty());
        if let Some(earlier) = self.earlier_batch(idempotency_key).await? {
            return Ok((earlier, true));
        }

        let catalogue = self.catalogue.current(&self.store).await?;
        let app = app_named(&catalogue, &app)?;
        let path = if queue.is_empty() { DEFAULT_QUEUE } else { &queue };
        let queue = self
            .store
            .leaf_queue(path)
            .await?
            .ok_or_else(|| Status::not_found(format!("there is no leaf queue {path:?}")))?;
        let new = NewBatch {
            app: app.id,
            queue,
            name: &name,
            idempotency_key,
            salt: rand::random(),
            settings: &app.settings,
        };
        let batch = self.store.begin_batch(new).await?;

        let loader =
            Loader { api: self, batch, settings: &app.settings, shapes: Shapes::default(), count: 0, named: None };
        match loader.load(first, messages).await {
            Ok(true) => {
                // If the feeder misses this, its sweep finds the batch.
                let _ = call!(self.feeder, FeederServiceClient::refill, RefillRequest::default()).await;
                Ok((batch, false))
            }
            refused => {
                // If this fails too, the janitor does it.
                let _ = self.store.discard_batch(batch).await;
                refused?;
                Ok((self.earlier_batch(idempotency_key).await?.ok_or_else(idle_too_long)?, true))
            }
        }
    }

    async fn earlier_batch(&self, idempotency_key: Option<&str>) -> Result<Option<BatchId>, Status> {
        let Some(key) = idempotency_key else { return Ok(None) };
        Ok(self.store.batch_with_key(key).await?)
    }
}

fn idle_too_long() -> Status {
    Status::aborted("the submission was silent for an hour and has been discarded")
}

impl Loader<'_> {
    /// Says whether the batch was admitted.
    async fn load(
        mut self,
        mut message: SubmitBatchRequest,
        mut rest: Streaming<SubmitBatchRequest>,
    ) -> Result<bool, Status> {
        loop {
            if message.header.is_some() || message.jobs.len() > MAX_JOBS_PER_MESSAGE {
                return Err(invalid(format!(
                    "a message may have {MAX_JOBS_PER_MESSAGE} jobs, and only the first a header"
                )));
            }
            self.add(message.jobs).await?;
            if message.last {
                break;
            }
            message =
                rest.message().await?.ok_or_else(|| invalid("the stream ended before a message marked `last`"))?;
        }
        if self.count == 0 {
            return Err(invalid("a batch needs at least one job"));
        }
        Ok(self.api.store.admit_batch(self.batch).await?)
    }

    async fn add(&mut self, jobs: Vec<Job>) -> Result<(), Status> {
        let mut digests = self.api.digests(jobs.iter().flat_map(|job| &job.inputs)).await?.into_iter();
        let mut names = HashSet::new();
        let mut rows = Vec::with_capacity(jobs.len());
        for job in &jobs {
            let inputs: Vec<Digest> = digests.by_ref().take(job.inputs.len()).collect();
            let row = self.row(job, &inputs).await;
            rows.push(row.map_err(|status| {
                Status::new(status.code(), format!("job {}: {}", self.label(job), status.message()))
            })?);
            if !job.name.is_empty() && !names.insert(&job.name) {
                return Err(name_taken(&job.name));
            }
            self.count += 1;
        }
        match self.api.store.add_jobs(self.batch, &rows).await? {
            Loaded::Yes => Ok(()),
            Loaded::NameTaken(name) => Err(name_taken(&name)),
            Loaded::BatchGone => Err(idle_too_long()),
        }
    }

    fn label(&self, job: &Job) -> String {
        if check_job_name(&job.name).is_ok() { format!("{:?}", job.name) } else { self.count.to_string() }
    }

    async fn row(&mut self, job: &Job, inputs: &[Digest]) -> Result<NewJob, Status> {
        let name = Some(&job.name).filter(|name| !name.is_empty());
        if *self.named.get_or_insert(name.is_some()) != name.is_some() {
            return Err(invalid("either every job has a name, or none has"));
        }
        name.map(|name| check_job_name(name)).transpose().map_err(invalid)?;
        if inputs.len() != self.settings.inputs.len() {
            return Err(invalid(format!(
                "it has {} inputs, and the app reads {:?}",
                inputs.len(),
                self.settings.inputs
            )));
        }
        let command_line = command_line::join(&job.args).map_err(invalid)?;
        let needs = settings::needs(job.resources, self.settings.needs)?;
        let lane = match self.shapes.lane_for(needs) {
            Ok(lane) => lane,
            Err(shape) => {
                let lane = self.api.store.add_lane(self.batch, shape).await?;
                self.shapes.add(shape, lane);
                lane
            }
        };
        Ok(NewJob { lane, name: name.cloned(), command_line, inputs: Digest::pack(inputs), fpops: needs.fpops })
    }
}

fn name_taken(name: &str) -> Status {
    invalid(format!("two jobs are named {name:?}"))
}
