//! A copy's outputs as local files.

use std::path::{Path, PathBuf};

use futures::TryStreamExt;
use muster_files::Files;
use muster_proto::{Candidate, FinishedCopy};
use tokio::{fs, io::AsyncWriteExt};

use crate::Setback;

const MAX_MESSAGE_BYTES: u64 = 256 << 20;

#[derive(Debug, Clone, Default)]
pub struct LocalCopy {
    pub result_id: i64,
    pub job: String,
    /// Those that it has, with the app's names for them, in the app's order.
    pub outputs: Vec<(String, PathBuf)>,
    pub stderr: String,
    pub seconds: f64,
    pub failed: bool,
}

impl LocalCopy {
    pub async fn to_message(&self) -> Result<FinishedCopy, Setback> {
        let Self { result_id, job, stderr, seconds, failed, .. } = self.clone();
        let mut message = FinishedCopy { result_id, job, stderr, seconds, failed, ..Default::default() };
        let mut bytes = 0;
        for (name, path) in &self.outputs {
            bytes += fs::metadata(path).await?.len();
            if bytes > MAX_MESSAGE_BYTES {
                return Err(Setback::Fault(
                    "its outputs have more than 256 MiB, which only a script can be given".into(),
                ));
            }
            message.outputs.insert(name.clone(), fs::read(path).await?.into());
        }
        Ok(message)
    }
}

/// A temporary folder for the copies of one job.
pub struct Stage(tempfile::TempDir);

impl Stage {
    pub fn new() -> Result<Self, Setback> {
        Ok(Self(tempfile::tempdir()?))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// `names` are the app's outputs. Gives `None` if one of the copy's has been deleted.
    pub async fn add(
        &self,
        files: &Files,
        job: &str,
        names: &[String],
        copy: &Candidate,
    ) -> Result<Option<LocalCopy>, Setback> {
        let (folder, mut outputs) = (self.path().join(copy.result_id.to_string()), Vec::new());
        fs::create_dir(&folder).await?;
        let unread = |error| match error {
            muster_files::Error::NotFound => Setback::Fault("an output is missing from storage".into()),
            other => Setback::Later(other.to_string()),
        };
        for (name, stored) in names.iter().zip(&copy.outputs) {
            let (Some(digest), path) = (&stored.digest, folder.join(name)) else { continue };
            fs::create_dir_all(path.with_file_name("")).await?;
            match (&stored.content, &stored.object) {
                (Some(content), _) => fs::write(&path, content).await?,
                (None, Some(key)) => {
                    let mut pieces = files.read(key, 0..digest.size).await.map_err(unread)?;
                    let mut file = fs::File::create(&path).await?;
                    while let Some(piece) = pieces.try_next().await.map_err(unread)? {
                        file.write_all(&piece).await?;
                    }
                    file.flush().await?;
                }
                (None, None) => return Ok(None),
            }
            outputs.push((name.clone(), path));
        }
        Ok(Some(LocalCopy {
            result_id: copy.result_id,
            job: job.into(),
            outputs,
            stderr: copy.stderr.clone(),
            seconds: copy.seconds,
            failed: copy.failed,
        }))
    }
}
