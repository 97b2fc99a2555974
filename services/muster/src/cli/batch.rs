//! `muster batch`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::ensure;
use indicatif::{ProgressBar, ProgressStyle};
use muster_proto::{Batch, BatchState, GetBatchRequest, Progress};
use serde_json::{Value, json};
use tonic::Code;

use super::{Api, Output, fetch};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show how far a batch has come
    Show { id: i64 },
    /// Wait until every job of a batch has ended. Fails if any job did
    Wait { id: i64 },
    /// Save the validated outputs of a batch, as DIR/JOB/OUTPUT
    Fetch {
        id: i64,
        /// The folder to save them in [default: batch-ID]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
}

impl Command {
    pub async fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Show { id } => show(&get(api, id).await?, output),
            Self::Wait { id } => finish(api, id, None, output).await,
            Self::Fetch { id, out } => {
                let folder = out.unwrap_or_else(|| format!("batch-{id}").into());
                let files = fetch::fetch(api, id, &folder).await?;
                output.show(json!({"files": files, "folder": folder}), || {
                    format!("Saved {files} files in {}", folder.display())
                })
            }
        }
    }
}

async fn get(api: &Api, id: i64) -> Result<Batch, tonic::Status> {
    Ok(api.batches().get_batch(GetBatchRequest { id }).await?.into_inner().batch.unwrap_or_default())
}

/// Waits for a batch, saves its outputs if `out` is given, and fails if any job did.
pub async fn finish(api: &Api, id: i64, out: Option<&Path>, output: Output) -> anyhow::Result<()> {
    let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} jobs {msg}")?);
    let mut batch = get(api, id).await?;
    while batch.state() == BatchState::Running {
        let progress = batch.progress.unwrap_or_default();
        bar.set_length(progress.total);
        bar.set_position(progress.done + progress.failed);
        bar.set_message(format!("({} copies running)", progress.running_copies));
        tokio::time::sleep(POLL_INTERVAL).await;
        match get(api, id).await {
            // A batch can take days, and the server may be restarted meanwhile.
            Err(status) if matches!(status.code(), Code::Unavailable | Code::Unknown) => {}
            polled => batch = polled?,
        }
    }
    bar.finish_and_clear();
    if let Some(folder) = out {
        eprintln!("Saved {} files in {}.", fetch::fetch(api, id, folder).await?, folder.display());
    }
    show(&batch, output)?;
    let Progress { failed, total, .. } = batch.progress.unwrap_or_default();
    ensure!(failed == 0, "{failed} of {total} jobs failed");
    Ok(())
}

pub fn workunits_json(progress: &Progress) -> Value {
    json!({"total": progress.total, "done": progress.done, "failed": progress.failed})
}

pub fn progress_text(progress: &Progress) -> String {
    let Progress { total, done, failed, running_copies, credit } = progress;
    format!("jobs     {done} of {total} done, {failed} failed\nrunning  {running_copies} copies\ncredit   {credit:.2}")
}

pub fn show(batch: &Batch, output: Output) -> anyhow::Result<()> {
    let progress = batch.progress.unwrap_or_default();
    let state = batch.state().as_str_name().trim_start_matches("BATCH_STATE_").to_lowercase();
    let json = json!({
        "id": batch.id, "name": batch.name, "app": batch.app, "queue": batch.queue, "state": state,
        "created": batch.create_time.unwrap_or_default().to_string(), "workunits": workunits_json(&progress),
        "running_copies": progress.running_copies, "credit": {"total": progress.credit},
    });
    output.show(json, || {
        let Batch { id, name, app, queue, .. } = batch;
        format!("batch    {id} {name}\napp      {app} in {queue}\nstate    {state}\n{}", progress_text(&progress))
    })
}
