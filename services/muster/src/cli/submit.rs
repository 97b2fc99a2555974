//! `muster submit`.

use std::path::{Path, PathBuf};

use anyhow::Context;
use muster_proto::{BatchHeader, Job, SubmitBatchRequest};

use super::{
    Api, Output, batch,
    files::{LocalFile, upload_missing},
};

const JOBS_PER_MESSAGE: usize = 2000;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true))]
pub struct Submit {
    /// The app's name
    app: String,
    /// Make this many jobs. Each gets its number, from 0, as its argument
    #[arg(long, group = "source")]
    count: Option<u64>,
    /// Make a job of each file in this folder
    #[arg(long, group = "source")]
    from: Option<PathBuf>,
    /// A label for the batch
    #[arg(long, default_value = "")]
    name: String,
    /// The queue [default: root.default]
    #[arg(long)]
    queue: Option<String>,
    /// Wait until every job has ended
    #[arg(long)]
    wait: bool,
    /// Wait, then put the outputs in this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Submit {
    pub async fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        let mut jobs: Box<dyn Iterator<Item = Job> + Send> = match &self.from {
            Some(folder) => Box::new(jobs_of_folder(api, folder).await?.into_iter()),
            None => Box::new((0..self.count.unwrap_or(0)).map(|n| Job { args: vec![n.to_string()], ..Job::default() })),
        };
        let header =
            BatchHeader { app: self.app, name: self.name, queue: self.queue.unwrap_or_default(), ..Default::default() };
        let (mut header, mut ended) = (Some(header), false);
        let messages = std::iter::from_fn(move || {
            let jobs: Vec<Job> = jobs.by_ref().take(JOBS_PER_MESSAGE).collect();
            let last = jobs.len() < JOBS_PER_MESSAGE;
            (!std::mem::replace(&mut ended, last)).then(|| SubmitBatchRequest { header: header.take(), jobs, last })
        });
        let submitted =
            api.batches().submit_batch(tokio_stream::iter(messages)).await?.into_inner().batch.unwrap_or_default();
        if self.wait || self.out.is_some() {
            eprintln!("Submitted batch {}.", submitted.id);
            batch::finish(api, submitted.id, self.out.as_deref(), output).await
        } else {
            batch::show(&submitted, output)
        }
    }
}

async fn jobs_of_folder(api: &Api, folder: &Path) -> anyhow::Result<Vec<Job>> {
    let entries = std::fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<anyhow::Result<Vec<_>>>()?;
    paths.sort();
    let files: Vec<LocalFile> = paths.into_iter().map(LocalFile::measure).collect::<Result<_, _>>()?;
    upload_missing(api, &files).await?;
    let name = |file: &LocalFile| file.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    Ok(files.iter().map(|file| Job { name: name(file), inputs: vec![file.sha256()], ..Job::default() }).collect())
}
