//! `muster batch`.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::ensure;
use indicatif::{ProgressBar, ProgressStyle};
use muster_jobs::{Source, units::Span};
use muster_proto::*;
use serde_json::json;
use tonic::Code;

use super::{
    Api, Output, fetch, mask,
    output::{Limit, inert, list},
    report, submit,
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const POLLS_PER_DIAGNOSIS: usize = 8;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List batches, newest first
    List(Limit),
    /// Show a batch's progress, its estimated finish, its failures by cause, and what holds it up
    Show { id: i64 },
    /// Wait until a batch has ended. Fails unless every job is done
    Wait { id: i64 },
    /// Save the validated outputs as DIR/JOB/OUTPUT, other than those that are there already
    Fetch {
        id: i64,
        /// The folder to save them in [default: batch-ID]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// Replace files that have other content
        #[arg(long)]
        overwrite: bool,
    },
    /// Print what became of each copy, with its error output
    Logs {
        id: i64,
        /// Only this job's
        job: Option<String>,
        /// Only copies that failed
        #[arg(long)]
        failed: bool,
    },
    /// Change a batch
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Set {
        id: i64,
        #[arg(long, group = "change")]
        name: Option<String>,
        /// Of your batches, those with a higher figure go first
        #[arg(long, group = "change", allow_negative_numbers = true)]
        priority: Option<i32>,
        /// How long a host has to return a job. A longer time also goes for the copies that are out
        #[arg(long, group = "change", value_name = "TIME")]
        deadline: Option<Span>,
    },
    /// Give all copies more time, including those that are out
    Extend {
        id: i64,
        #[arg(long, value_name = "TIME")]
        by: Span,
    },
    /// Add up to 10,000 jobs to an open batch
    Append {
        id: i64,
        #[command(flatten)]
        source: Source,
    },
    /// Print how many jobs wait whenever an open batch runs low, until it is closed
    Demand {
        id: i64,
        /// It is low while fewer jobs than this wait for a host
        #[arg(long, value_name = "N", default_value_t = 1000)]
        low_water: u32,
    },
    /// Say that an open batch gets no more jobs
    Close { id: i64 },
    /// Start over the jobs that failed, and those held up after a failed copy
    Retry { id: i64 },
    /// Try again the jobs that are parked because the app's validator or assimilator failed on them
    Release { id: i64 },
    /// Keep a running batch, or one of its jobs, to some hosts. Copies that are out run on
    Restrict {
        id: i64,
        /// host:ID, account:ID or team:ID [default: lift the batch's restriction]
        target: Option<muster_model::Target>,
        /// Only this job
        #[arg(long)]
        job: Option<String>,
    },
    /// Print the messages that tasks have sent while running
    Messages {
        id: i64,
        #[command(flatten)]
        limit: Limit,
    },
    /// Send a message to each running copy of a job
    Tell { id: i64, job: String, text: String },
    /// Give up the unfinished jobs, and have hosts abort them
    Cancel { id: i64 },
    /// Delete the outputs and logs of a batch that has ended
    Retire { id: i64 },
}

impl Command {
    pub async fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        let update = async |batch: Batch, update_mask| {
            let id = batch.id;
            api.batches().update_batch(UpdateBatchRequest { batch: Some(batch), update_mask }).await.map(|_| id)
        };
        let id = match self {
            Self::List(limit) => {
                let batches = list!(api.batches(), list_batches, ListBatchesRequest, batches, limit);
                return output.table(batches.iter().map(row));
            }
            Self::Wait { id } => return finish(api, id, None, output).await,
            Self::Logs { id, job, failed } => return logs(api, id, job.unwrap_or_default(), failed, output).await,
            Self::Fetch { id, out, overwrite } => {
                let folder = out.unwrap_or_else(|| format!("batch-{id}").into());
                let tally = fetch::fetch(api, id, &folder, overwrite).await?;
                let json = json!({
                    "files": tally.saved, "already_there": tally.kept, "jobs_without_output": tally.not_done,
                    "folder": folder,
                });
                return output.show(json, || tally.describe(&folder));
            }
            Self::Demand { id, low_water } => return demand(api, id, low_water, output).await,
            Self::Messages { id, limit } => return messages(api, id, limit, output).await,
            Self::Tell { id, job, text } => {
                let copies =
                    api.jobs().send_trickle(SendTrickleRequest { batch_id: id, job, text }).await?.into_inner().copies;
                ensure!(copies > 0, "no copy of the job is running, so the message is not kept");
                return output
                    .show(json!({"copies": copies}), || format!("{copies} copies get it at their next contact."));
            }
            Self::Show { id } => id,
            Self::Release { id } => {
                let released = api.batches().release_batch(ReleaseBatchRequest { id }).await?.into_inner().released;
                eprintln!("{released} jobs are tried again.");
                id
            }
            Self::Restrict { id, target, job } => {
                let request = RestrictBatchRequest { id, job: job.unwrap_or_default(), target: target.map(Into::into) };
                api.batches().restrict_batch(request).await.map(|_| id)?
            }
            Self::Set { id, name, priority, deadline } => {
                let fields = mask([
                    ("name", name.is_some()),
                    ("priority", priority.is_some()),
                    ("deadline", deadline.is_some()),
                ]);
                let deadline = deadline.map(|span| span.0.try_into()).transpose()?;
                let (name, priority) = (name.unwrap_or_default(), priority.unwrap_or(0));
                update(Batch { id, name, priority, deadline, ..Batch::default() }, fields).await?
            }
            Self::Extend { id, by } => {
                let old = Duration::try_from(get(api, id, false).await?.deadline.unwrap_or_default())?;
                let deadline = Some(old.saturating_add(by.0).try_into()?);
                update(Batch { id, deadline, ..Batch::default() }, mask([("deadline", true)])).await?
            }
            Self::Close { id } => update(Batch { id, ..Batch::default() }, mask([("open", true)])).await?,
            Self::Append { id, source } => {
                submit::append(api, &get(api, id, false).await?, source).await.map(|()| id)?
            }
            Self::Retry { id } => {
                let retried = api.batches().retry_batch(RetryBatchRequest { id }).await?.into_inner().retried;
                eprintln!("{retried} jobs start over.");
                id
            }
            Self::Cancel { id } => api.batches().cancel_batch(CancelBatchRequest { id }).await.map(|_| id)?,
            Self::Retire { id } => api.batches().retire_batch(RetireBatchRequest { id }).await.map(|_| id)?,
        };
        report::show(&get(api, id, true).await?, output)
    }
}

async fn demand(api: &Api, batch_id: i64, low_water: u32, output: Output) -> anyhow::Result<()> {
    let mut lows = api.batches().watch_demand(WatchDemandRequest { batch_id, low_water }).await?.into_inner();
    while let Some(WatchDemandResponse { waiting, total, exhausted_files }) = lows.message().await? {
        let files = Vec::from_iter(exhausted_files.iter().map(hex::encode));
        let json = json!({"waiting": waiting, "total": total, "exhausted_files": files});
        output.show(json, || format!("{waiting} {}", files.join(" ")).trim_end().into())?;
    }
    Ok(())
}

async fn messages(api: &Api, batch_id: i64, limit: Limit, output: Output) -> anyhow::Result<()> {
    let messages = list!(api.jobs(), list_trickles, ListTricklesRequest { batch_id }, trickles, limit);
    output.table(messages.into_iter().map(|JobTrickle { receive_time, job, host_id, variety, text }| {
        let time = receive_time.unwrap_or_default().to_string();
        json!({"time": time, "job": job, "host": host_id, "variety": variety, "text": text})
    }))
}

fn row(batch: &Batch) -> serde_json::Value {
    let Progress { total, done, failed, .. } = batch.progress.unwrap_or_default();
    json!({
        "id": batch.id, "name": batch.name, "app": batch.app, "owner": batch.owner, "state": report::state(batch),
        "total": total, "done": done, "failed": failed, "created": batch.create_time.unwrap_or_default().to_string(),
    })
}

pub async fn get(api: &Api, id: i64, diagnosis: bool) -> Result<Batch, tonic::Status> {
    let request = GetBatchRequest { id, read_mask: mask([("progress", true), ("diagnosis", diagnosis)]) };
    Ok(api.batches().get_batch(request).await?.into_inner().batch.unwrap_or_default())
}

/// Waits for a batch, saves its outputs if `out` is given, and fails unless every job is done.
pub async fn finish(api: &Api, id: i64, out: Option<&Path>, output: Output) -> anyhow::Result<()> {
    let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} jobs {msg}")?);
    let mut batch = get(api, id, true).await?;
    let mut told = HashSet::new();
    for poll in 1.. {
        if !matches!(batch.state(), BatchState::Waiting | BatchState::Initializing | BatchState::Running) {
            break;
        }
        let progress = batch.progress.unwrap_or_default();
        bar.set_length(progress.total);
        bar.set_position(progress.done + progress.failed);
        if let Some(diagnosis) = &batch.diagnosis {
            let left = report::time_left(&batch).map(|left| format!(", about {left} left")).unwrap_or_default();
            bar.set_message(format!("({} copies running{left})", progress.running_copies));
            let failures = diagnosis.failures.iter().map(|group| (&group.cause, report::failure_text(group)));
            let obstacles = diagnosis.obstacles.iter().map(|obstacle| (obstacle, format!("Held up: {obstacle}")));
            for (_, news) in failures.chain(obstacles).filter(|(subject, _)| told.insert(subject.to_string())) {
                bar.suspend(|| eprintln!("{}", inert(&news)));
            }
        }
        tokio::time::sleep(POLL_INTERVAL).await;
        match get(api, id, poll % POLLS_PER_DIAGNOSIS == 0).await {
            // A batch can take days, and the server may be restarted meanwhile.
            Err(status) if matches!(status.code(), Code::Unavailable | Code::Unknown | Code::Cancelled) => {
                bar.set_message("(no answer)")
            }
            polled => batch = polled?,
        }
    }
    bar.finish_and_clear();
    if let Some(folder) = out {
        eprintln!("{}", fetch::fetch(api, id, folder, false).await?.describe(folder));
    }
    report::show(&get(api, id, true).await?, output)?;
    let Progress { failed, cancelled, total, .. } = batch.progress.unwrap_or_default();
    ensure!(cancelled == 0, "the batch was cancelled");
    ensure!(failed == 0, "{failed} of {total} jobs failed: see `muster batch logs {id} --failed`");
    Ok(())
}

/// Under `--json`, one object a line.
async fn logs(api: &Api, batch_id: i64, job: String, failed_only: bool, output: Output) -> anyhow::Result<()> {
    let mut request = ListCopiesRequest { batch_id, job, failed_only, ..Default::default() };
    loop {
        let page = api.jobs().list_copies(request.clone()).await?.into_inner();
        for copy in &page.copies {
            output.show(copy_json(copy), || copy_text(copy))?;
        }
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            return Ok(());
        }
    }
}

pub fn copy_json(
    JobCopy { job, host_id, outcome, cpu_seconds, stderr, result_id, remark, .. }: &JobCopy,
) -> serde_json::Value {
    json!({
        "job": job, "result": result_id, "host": host_id, "outcome": outcome, "cpu_seconds": cpu_seconds,
        "stderr": stderr, "remark": remark,
    })
}

pub fn copy_text(JobCopy { job, host_id, outcome, stderr, result_id, remark, .. }: &JobCopy) -> String {
    let lines = remark
        .lines()
        .map(|line| format!("\n    validator: {line}"))
        .chain(stderr.lines().map(|line| format!("\n    | {line}")));
    format!("job {job} on host {host_id}: {outcome} (result {result_id}){}", String::from_iter(lines))
}
