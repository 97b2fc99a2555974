//! Tells a remote submitter of their batches and jobs.

use futures::{StreamExt, stream};
use muster_boinc::remote::{
    BatchRef,
    reply::{self, Ending, JobLine, Stage},
};
use muster_model::{ResultId, WorkunitId, WorkunitState};
use muster_store::{Page, batches::Batch, remote::RemoteJob};
use tonic::Status;

use super::{Parts, Remote, only};
use crate::{apps::app_named, batches::to_proto, conventions::not_found, jobs::outcome, settings};

const JOBS_PER_READ: i64 = 2000;
const BATCHES_PER_READ: i64 = 1000;
const STDERR_CHARS: i32 = 1 << 16;

fn line(job: RemoteJob, is_cancelled: bool) -> JobLine {
    let state = if is_cancelled && matches!(job.state, WorkunitState::Open | WorkunitState::Cancelled) {
        WorkunitState::Aborted
    } else {
        job.state
    };
    let stage = match state {
        WorkunitState::Open if job.was_sent => Stage::InProgress,
        WorkunitState::Open => Stage::Unsent,
        WorkunitState::Done => Stage::Done,
        _ => Stage::Error,
    };
    let seconds = |seconds: Option<f32>| seconds.unwrap_or(0.0).into();
    let ending = job.result_id.map(|id| Ending {
        result: id.0,
        exit_status: job.exit_status.unwrap_or(0),
        cpu_seconds: seconds(job.cpu_seconds),
        elapsed_seconds: seconds(job.elapsed_seconds),
    });
    JobLine { id: job.id.0, name: job.name, stage, errors: state.failure().map_or(0, |(_, mask)| mask), ending }
}

impl Remote {
    fn each_job(&self, batch: &Batch, render: impl Fn(&[JobLine]) -> String + Copy + Send + 'static) -> Parts {
        let store = self.api.store.clone();
        let id = batch.id;
        let total = batch.progress.total;
        let is_cancelled = batch.progress.cancelled > 0;
        stream::iter((0..total).step_by(JOBS_PER_READ as usize))
            .then(move |first| {
                let store = store.clone();
                async move {
                    let jobs = store.remote_jobs(id, first..total.min(first + JOBS_PER_READ)).await?;
                    Ok(render(&Vec::from_iter(jobs.into_iter().map(|job| line(job, is_cancelled)))))
                }
            })
            .boxed()
    }

    pub(super) async fn line_of(&self, batch: &Batch, number: i64) -> Result<JobLine, Status> {
        let job = self
            .api
            .store
            .remote_jobs(batch.id, number..number + 1)
            .await?
            .pop()
            .ok_or_else(|| not_found("job", number))?;
        Ok(line(job, batch.progress.cancelled > 0))
    }

    async fn fields(&self, batch: Batch, with_cpu: bool) -> Result<String, Status> {
        let (store, id) = (&self.api.store, batch.id);
        Ok(reply::batch_fields(
            &to_proto(batch),
            store.batch_times(id).await?,
            if with_cpu { Some(store.cpu_seconds(id).await?) } else { None },
        ))
    }

    pub(super) async fn all_batches(&self, with_cpu: bool) -> Result<String, Status> {
        let mut page = Page { after: None, limit: BATCHES_PER_READ };
        let mut all = String::new();
        let (head, tail) = reply::envelope("batch");
        loop {
            let batches = self.api.store.batches(Some(self.caller.principal.submitter), page).await?;
            let Some(last) = batches.last() else { return Ok(all) };
            page.after = Some(last.id.0);
            for batch in batches {
                if !batch.is_retired() {
                    let fields = self.fields(batch, with_cpu).await?;
                    all.extend([&*head, &fields, &tail]);
                }
            }
        }
    }

    pub(super) async fn one_batch(&self, batch: Batch, with_cpu: bool, with_details: bool) -> Result<Parts, Status> {
        let jobs = self.each_job(&batch, move |lines| reply::jobs(lines, with_details));
        Ok(only(self.fields(batch, with_cpu).await?).chain(jobs).boxed())
    }

    /// Gives every job, and not only those that have changed.
    pub(super) async fn statuses(&self, batches: Vec<BatchRef>) -> Result<Parts, Status> {
        let mut parts = vec![only(reply::value("server_time", muster_runtime::unix_time() as i64))];
        for which in batches {
            let batch = self.batch(which).await?;
            match batch.state {
                muster_model::BatchState::Purged => parts.push(only(reply::value("batch_size", 0))),
                _ => parts.extend([
                    only(reply::value("batch_size", batch.progress.total)),
                    self.each_job(&batch, reply::statuses),
                ]),
            }
        }
        Ok(stream::iter(parts).flatten().boxed())
    }

    pub(super) async fn instances(&self, id: i64) -> Result<String, Status> {
        let (store, mut all) = (&self.api.store, String::new());
        let (batch, number) = store.job_of(WorkunitId(id)).await?.ok_or_else(|| not_found("job", id))?;
        self.batch(BatchRef::Id(batch.0))
            .await
            .map_err(|status| if status.code() == tonic::Code::NotFound { not_found("job", id) } else { status })?;
        let results = Vec::from_iter(
            store.results_of_jobs(batch, number..number + 1, 1).await?.into_iter().map(|(_, result)| result),
        );
        for copy in store.copies(&results, 0).await? {
            let outputs = store.outputs_of(copy.id).await?;
            all += &reply::instance(copy.id.0, &outcome(&copy).1, outputs.iter().map(|(_, output)| output.digest.size));
        }
        Ok(all)
    }

    pub(super) async fn completed_job(&self, name: &str) -> Result<String, Status> {
        let (batch, number) = self.job(name).await?;
        let job = self.line_of(&batch, number).await?;
        if matches!(job.stage, Stage::Unsent | Stage::InProgress) {
            return Err(Status::failed_precondition(format!("the job {name:?} has not ended")));
        }
        let copy = self
            .api
            .store
            .copies(job.ending.as_ref().map(|ending| ResultId(ending.result)).as_slice(), STDERR_CHARS)
            .await?
            .pop();
        Ok(reply::completed_job(&job, &copy.and_then(|copy| copy.stderr).unwrap_or_default()))
    }

    pub(super) async fn templates(&self, app: &str, job: &str) -> Result<String, Status> {
        let own = match app {
            "" => self.job(job).await?.0.settings,
            _ => app_named(&*self.api.catalogue.current(&self.api.store).await?, app)?.settings.clone(),
        };
        Ok(reply::templates(&settings::to_proto(app, &own)))
    }
}
