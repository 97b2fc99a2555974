//! `muster submit`, and appending to an open batch. Jobs are read, staged and sent a stretch at a time.

use std::{
    fs::{self, File},
    io::Write,
    path::PathBuf,
};

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use muster_jobs::{Draft, Source};
use muster_model::Digest;
use muster_proto::{AppendJobsRequest, Batch, BatchHeader, Job, Resources, SubmitBatchRequest};
use serde_json::json;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::{Api, LocalFile, Output, app, batch, report, upload_missing, user_folder};

const JOBS_PER_MESSAGE: usize = 5000;
const BYTES_PER_MESSAGE: usize = 2 << 20;
/// One call adds all of them or none, and this is the most that a call takes.
const MAX_JOBS_PER_APPEND: usize = 10_000;
/// So that a file which many jobs share is read once.
const REMEMBERED_FILES: usize = 10_000;

#[derive(clap::Args)]
pub struct Submit {
    /// The app's name
    app: String,
    #[command(flatten)]
    source: Source,
    /// A label for the batch
    #[arg(long)]
    name: Option<String>,
    /// The queue [default: the one that you are mapped to, or root.default]
    #[arg(long)]
    queue: Option<String>,
    /// Run only on the hosts of this pool [default: the queue's]
    #[arg(long)]
    pool: Option<String>,
    /// Of your batches, those with a higher figure go first
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// Run only this version of the app [default: always the newest]
    #[arg(long, value_name = "N")]
    version: Option<u32>,
    /// Run only on these hosts: host:ID, account:ID or team:ID
    #[arg(long)]
    target: Option<muster_model::Target>,
    /// Run the one job once on every host that can, now and until `batch close`
    #[arg(long)]
    broadcast: bool,
    /// Leave the batch open for `batch append`, until `batch close`
    #[arg(long)]
    open: bool,
    /// If you have submitted a batch with this key, show that one and make no other
    #[arg(long, value_name = "TEXT")]
    key: Option<String>,
    /// Print the jobs, and submit nothing
    #[arg(long)]
    dry_run: bool,
    /// Wait until every job has ended
    #[arg(long)]
    wait: bool,
    /// Wait, then save the outputs in this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

/// Jobs, and the files among their inputs that may be new to the server.
#[derive(Default)]
struct Stretch {
    jobs: Vec<Job>,
    files: Vec<LocalFile>,
}

/// Reads and hashes on a thread of its own, a little ahead of the network.
fn read(source: Source, inputs: Vec<String>, first: u64) -> mpsc::Receiver<anyhow::Result<Stretch>> {
    let (sender, stretches) = mpsc::channel(1);
    let reading = move |send: &dyn Fn(Stretch) -> anyhow::Result<()>| {
        let known = quick_cache::sync::Cache::<PathBuf, Digest>::new(REMEMBERED_FILES);
        let (mut stretch, mut bytes) = (Stretch::default(), 0);
        for draft in source.drafts(&inputs, first)? {
            let Draft { name, args, inputs, resources, traits } = draft?;
            let traits = Some(traits).filter(|traits| *traits != Default::default());
            let mut sha256 = |path: PathBuf| {
                let measure = || LocalFile::measure(path.clone()).map(|file| stretch.files.push_mut(file).digest);
                known.get_or_insert_with(&path, measure).map(|digest| digest.sha256.to_vec().into())
            };
            bytes += name.len()
                + 32 * inputs.len()
                + args.iter().map(String::len).sum::<usize>()
                + traits.as_ref().map_or(0, prost::Message::encoded_len);
            let inputs = inputs.into_iter().map(&mut sha256).collect::<Result<_, _>>()?;
            stretch.jobs.push(Job { name, args, inputs, resources, traits });
            if stretch.jobs.len() == JOBS_PER_MESSAGE || bytes >= BYTES_PER_MESSAGE {
                send(std::mem::take(&mut stretch))?;
                bytes = 0;
            }
        }
        send(stretch)
    };
    tokio::task::spawn_blocking(move || {
        // An empty stretch marks the end, so that a reader that dies cannot pass for one that has finished.
        let send = |stretch| sender.blocking_send(Ok(stretch)).ok().context("the submission has ended");
        if let Err(error) = reading(&send).and_then(|()| send(Stretch::default())) {
            let _ = sender.blocking_send(Err(error));
        }
    });
    stretches
}

/// The next jobs, with their inputs uploaded. None are left when this is empty.
async fn staged(api: &Api, stretches: &mut mpsc::Receiver<anyhow::Result<Stretch>>) -> anyhow::Result<Vec<Job>> {
    let stretch = stretches.recv().await.context("reading the jobs failed")??;
    upload_missing(api, &stretch.files).await?;
    Ok(stretch.jobs)
}

impl Submit {
    pub async fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        ensure!(self.source.is_given() || self.open, "say where the jobs come from, with --count or --from");
        let inputs = app::get(api, &self.app).await?.app.unwrap_or_default().inputs;
        if self.dry_run {
            return print_jobs(self.source, &inputs);
        }

        let pending = PendingKey::for_this_command();
        let header = BatchHeader {
            app: self.app,
            name: self.name.unwrap_or_default(),
            queue: self.queue.unwrap_or_default(),
            idempotency_key: self.key.unwrap_or_else(|| pending.key.clone()),
            priority: self.priority,
            version: self.version.unwrap_or(0),
            open: self.open,
            pool: self.pool.unwrap_or_default(),
            target: self.target.map(Into::into),
            broadcast: self.broadcast,
            ..BatchHeader::default()
        };
        let bar = self.source.count().map_or_else(ProgressBar::no_length, ProgressBar::new);
        bar.set_style(ProgressStyle::with_template("{spinner} {human_pos} jobs sent ({per_sec:0})")?);
        let (sender, messages) = mpsc::channel(1);
        let feeding = async {
            let (mut stretches, mut header, mut last) = (read(self.source, inputs, 0), Some(header), false);
            while !last {
                let jobs = staged(api, &mut stretches).await?;
                bar.inc(jobs.len() as u64);
                last = jobs.is_empty();
                // A send fails only once the call has ended, and then the call says why.
                let _ = sender.send(SubmitBatchRequest { header: header.take(), jobs, last }).await;
            }
            anyhow::Ok(())
        };
        let mut batches = api.batches();
        let submitted = tokio::select! {
            answer = batches.submit_batch(ReceiverStream::new(messages)) => answer?.into_inner(),
            Err(error) = feeding => return Err(error),
        };
        bar.finish_and_clear();
        pending.settle();

        let id = submitted.batch.unwrap_or_default().id;
        if submitted.repeated {
            eprintln!("This was submitted before, as batch {id}. No other has been made.");
        }
        if self.wait || self.out.is_some() {
            eprintln!("Waiting for batch {id}. It goes on if this command is stopped.");
            batch::finish(api, id, self.out.as_deref(), output).await
        } else {
            report::show(&batch::get(api, id, true).await?, output)
        }
    }
}

fn print_jobs(source: Source, inputs: &[String]) -> anyhow::Result<()> {
    let mut out = std::io::BufWriter::new(std::io::stdout());
    for draft in source.drafts(inputs, 0)? {
        let Draft { name, args, inputs, resources, traits } = draft?;
        let needs = resources.map(|Resources { fpops, memory_bytes, disk_bytes }| {
            json!({"fpops": fpops, "memory_bytes": memory_bytes, "disk_bytes": disk_bytes})
        });
        let mut job = json!({"name": name, "args": args, "inputs": inputs, "overrides": needs});
        if traits != Default::default() {
            job["traits"] = json!({
                "size_class": traits.size_class, "labels": traits.labels, "keywords": traits.keywords,
                "target": report::target(traits.target), "credit": traits.credit,
            });
        }
        writeln!(out, "{job}")?;
    }
    Ok(out.flush()?)
}

pub async fn append(api: &Api, batch: &Batch, source: Source) -> anyhow::Result<()> {
    ensure!(source.is_given(), "say where the jobs come from, with --count or --from");
    let inputs = app::get(api, &batch.app).await?.app.unwrap_or_default().inputs;
    let (mut stretches, mut jobs) = (read(source, inputs, batch.progress.unwrap_or_default().total), Vec::new());
    loop {
        let more = staged(api, &mut stretches).await?;
        if more.is_empty() {
            break;
        }
        jobs.extend(more);
        ensure!(jobs.len() <= MAX_JOBS_PER_APPEND, "append at most {MAX_JOBS_PER_APPEND} jobs at a time");
    }
    let pending = PendingKey::for_this_command();
    api.batches().append_jobs(AppendJobsRequest { batch_id: batch.id, jobs, request_id: pending.key.clone() }).await?;
    pending.settle();
    Ok(())
}

/// An idempotency key that is kept on disk until the server's answer has come. The same command run again after a cut
/// then finds its batch if the server made it, while one run again on purpose makes another.
struct PendingKey {
    key: String,
    /// Locked. Unset if it cannot be written, or the same command is running beside this one.
    file: Option<(PathBuf, File)>,
}

impl PendingKey {
    fn for_this_command() -> Self {
        let fresh = || hex::encode(rand::random::<[u8; 16]>());
        let kept = || {
            let arguments = Vec::from_iter(std::env::args_os().skip(1));
            // A file or folder that has changed since makes it another command.
            let changed = Vec::from_iter(
                arguments.iter().map(|argument| fs::metadata(argument).and_then(|file| file.modified()).ok()),
            );
            let command =
                format!("{:?}", (std::env::var_os("MUSTER_API"), std::env::current_dir()?, &arguments, changed));
            let folder = user_folder("XDG_STATE_HOME", ".local/state")?.join("pending");
            fs::create_dir_all(&folder)?;
            let path = folder.join(hex::encode(Digest::of(command.as_bytes()).md5));
            let mut file = File::options().read(true).append(true).create(true).open(&path)?;
            file.try_lock()?;
            let mut key = std::io::read_to_string(&file)?;
            if key.is_empty() {
                key = fresh();
                file.write_all(key.as_bytes())?;
                file.sync_all()?;
            }
            anyhow::Ok(Self { key, file: Some((path, file)) })
        };
        kept().unwrap_or_else(|_| Self { key: fresh(), file: None })
    }

    fn settle(self) {
        if let Some((path, _lock)) = self.file {
            let _ = fs::remove_file(path);
        }
    }
}
