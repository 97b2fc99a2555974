//! Saves a batch's outputs. Each is checked against its SHA-256, and appears under its name only when whole.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use muster_model::{check_file_name, check_job_name};
use muster_proto::{FetchOutputsRequest, JobState, ListJobsRequest, OutputFile, WantedOutput};
use sha2::{Digest, Sha256};

use super::{Api, batch, files::read_pieces};

#[derive(Default)]
pub struct Tally {
    pub saved: u64,
    /// Were there already, with the right content.
    pub kept: u64,
    pub not_done: u64,
}

impl Tally {
    pub fn describe(&self, folder: &Path) -> String {
        let rest = [(self.kept, "were there already"), (self.not_done, "jobs have no validated output")];
        let rest = rest.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("; {count} {what}"));
        format!("Saved {} files in {}{}.", self.saved, folder.display(), String::from_iter(rest))
    }
}

/// Where one output goes.
struct Target {
    output: OutputFile,
    path: PathBuf,
    /// Named after the content, so that what an earlier run left can only be the start of this very file.
    unfinished: PathBuf,
}

impl Target {
    fn new(folder: &Path, job: &str, output: OutputFile) -> anyhow::Result<Self> {
        // The server checks these too, but it is not trusted with this machine's files.
        check_job_name(job)?;
        check_file_name(&output.name)?;
        let folder = folder.join(job);
        let unfinished = folder.join(format!(".{}.{:.16}", output.name.replace('/', "+"), hex::encode(&output.sha256)));
        Ok(Self { path: folder.join(&output.name), unfinished, output })
    }

    fn is_in_place(&self) -> anyhow::Result<bool> {
        Ok(self.path.metadata()?.len() == self.output.size && hash(&self.path)?.finalize()[..] == self.output.sha256)
    }

    /// The unfinished file, and the hash of what it holds.
    fn open(&self) -> anyhow::Result<(File, Sha256)> {
        fs::create_dir_all(self.path.with_file_name(""))?;
        let file = File::options().create(true).append(true).open(&self.unfinished)?;
        let hasher = if file.metadata()?.len() > 0 { hash(&self.unfinished)? } else { Sha256::new() };
        Ok((file, hasher))
    }

    fn append(&self, open: &mut Option<(File, Sha256)>, data: &[u8], last: bool) -> anyhow::Result<()> {
        let (mut file, mut hasher) = open.take().map_or_else(|| self.open(), Ok)?;
        file.write_all(data)?;
        hasher.update(data);
        if !last {
            *open = Some((file, hasher));
        } else if hasher.finalize()[..] == self.output.sha256 && file.metadata()?.len() == self.output.size {
            fs::rename(&self.unfinished, &self.path)?;
        } else {
            fs::remove_file(&self.unfinished)?;
            bail!("what arrived does not have the output's SHA-256: fetch again");
        }
        Ok(())
    }
}

fn hash(path: &Path) -> anyhow::Result<Sha256> {
    let mut hasher = Sha256::new();
    read_pieces(path, |piece, _| {
        hasher.update(piece);
        Ok(())
    })?;
    Ok(hasher)
}

pub async fn fetch(api: &Api, batch_id: i64, folder: &Path, overwrite: bool) -> anyhow::Result<Tally> {
    let bar = ProgressBar::new(batch::get(api, batch_id, false).await?.progress.unwrap_or_default().total);
    bar.set_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} jobs fetched")?);
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let (mut tally, mut page_token) = (Tally::default(), String::new());
    loop {
        let page = api
            .jobs()
            .list_jobs(ListJobsRequest { first_number: 0, batch_id, page_size: 1000, page_token })
            .await?
            .into_inner();
        let (mut wanted, mut targets) = (Vec::new(), HashMap::new());
        bar.inc(page.jobs.len() as u64);
        for job in page.jobs {
            tally.not_done += u64::from(job.state() != JobState::Done);
            for output in job.outputs {
                let target = Target::new(folder, &job.name, output)?;
                if target.path.exists() {
                    if target.is_in_place()? {
                        tally.kept += 1;
                        continue;
                    }
                    let path = target.path.display();
                    ensure!(
                        overwrite,
                        "{path} has other content. Run `muster batch fetch {batch_id}` with another --out, or with \
                         --overwrite"
                    );
                }
                let name = target.output.name.clone();
                let offset = target.unfinished.metadata().map_or(0, |file| file.len());
                wanted.push(WantedOutput { job_number: job.number, name: name.clone(), offset });
                targets.insert((job.name.clone(), name), target);
            }
        }
        if !wanted.is_empty() {
            tally.saved += wanted.len() as u64;
            save(api, FetchOutputsRequest { batch_id, outputs: wanted }, targets).await?;
        }
        page_token = page.next_page_token;
        if page_token.is_empty() {
            bar.finish_and_clear();
            return Ok(tally);
        }
    }
}

async fn save(
    api: &Api,
    request: FetchOutputsRequest,
    mut targets: HashMap<(String, String), Target>,
) -> anyhow::Result<()> {
    let mut stream = api.jobs().fetch_outputs(request).await?.into_inner();
    let mut open = None;
    while let Some(message) = stream.message().await? {
        for piece in message.pieces {
            let key = (piece.job, piece.output);
            let target = targets.get(&key).context("the server sent a file that was not asked for")?;
            target
                .append(&mut open, &piece.data, piece.last)
                .with_context(|| format!("cannot write {}", target.path.display()))?;
            if piece.last {
                targets.remove(&key);
            }
        }
    }
    ensure!(targets.is_empty(), "the server left out {} files", targets.len());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_from_the_server_leads_out_of_the_folder() {
        let target = |job, name: &str| {
            Target::new(Path::new("out"), job, OutputFile { name: name.into(), ..Default::default() })
        };
        for (job, name) in [
            ("..", "x"),
            ("../up", "x"),
            ("/etc", "x"),
            ("", "x"),
            ("job", "../../x"),
            ("job", "/etc/x"),
            ("job", ".."),
        ] {
            assert!(target(job, name).is_err(), "{job} {name}");
        }
        assert_eq!(target("job", "x").unwrap().path, Path::new("out/job/x"));
    }
}
