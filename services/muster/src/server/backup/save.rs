//! Takes a backup, while the project runs.

use std::{collections::BTreeMap, fs, os::unix::fs::PermissionsExt};

use anyhow::{Context, ensure};
use async_compression::{Level, tokio::bufread::GzipEncoder};
use futures::{StreamExt, TryStreamExt, stream};
use muster_boinc::keys::{PrivateKey, PublicKey};
use muster_files::{Error, Files};
use muster_model::Sha256;
use serde_json::json;
use tokio::io::BufReader;
use tokio_util::io::{ReaderStream, StreamReader};
use walkdir::{DirEntry, WalkDir};

use super::{FILES_AT_ONCE, FORMAT, MANIFEST, Manifest, Project, SECRETS, SIGNING_KEY, Whereabouts, open, table_key};
use crate::{
    cli::Output,
    server::{backends::Backends, migrate, up::Saved},
};

const BUFFER_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
pub struct Backup {
    /// A new or empty folder, or s3://BUCKET/PREFIX
    to: String,
    #[command(flatten)]
    project: Whereabouts,
}

impl Backup {
    pub async fn run(self, output: Output) -> anyhow::Result<()> {
        if let Some(dir) = self.project.up_folder()? {
            ensure!(
                dir.join("up.json").exists(),
                "{} holds no project: pass --dir, or set MUSTER_DATABASE_URL",
                dir.display()
            );
        }
        let (manifest, lost) = self.project.with(Backends::join, async |project| self.save(project).await).await?;
        let files = manifest.sha256.keys().filter(|key| key.starts_with("files/")).count();
        let keys = Vec::from_iter([SECRETS, SIGNING_KEY].into_iter().filter(|key| manifest.sha256.contains_key(*key)));
        output.show(json!({"to": self.to, "files": files, "keys": keys, "lost": lost}), || {
            let key = if keys.contains(&SIGNING_KEY) {
                "and the code-signing key"
            } else {
                "but not the code-signing key, since --signing-key names no file, or another key"
            };
            format!(
                "{} holds the database, {files} large files and the project's secrets, {key}. Keep it private.",
                self.to
            )
        })?;
        ensure!(
            lost.is_empty(),
            "the backup can be restored, but {} files were already missing or damaged, such as {}",
            lost.len(),
            lost[0]
        );
        Ok(())
    }

    /// Also gives the keys of files that the project has lost. Those must not keep all else from being saved.
    async fn save(&self, project: Project) -> anyhow::Result<(Manifest, Vec<String>)> {
        let (ports, mut small_parts) = self.small_parts(&project)?;
        let to = open(&self.to)?;
        ensure!(to.keys("").try_next().await?.is_none(), "{} is not empty", self.to);
        if let Some(folder) = Files::folder(&self.to) {
            fs::set_permissions(folder, fs::Permissions::from_mode(0o700))
                .with_context(|| format!("cannot make {} private", self.to))?;
        }
        let (store, _) = migrate::reach(&project.database_url, Default::default()).await?;
        let (mut dump, mut written) = (store.dump().await?.context("the database holds no project")?, BTreeMap::new());
        if let Some(own) = &dump.code_sign_key {
            // After a rotation the old key is still where it was, and must not pass for the project's.
            small_parts.retain(|key, content| key != SIGNING_KEY || is_private_half(content, own));
        }
        for table in std::mem::take(&mut dump.tables) {
            let rows = BufReader::with_capacity(BUFFER_BYTES, StreamReader::new(dump.rows(&table).await?));
            let packed = ReaderStream::with_capacity(GzipEncoder::with_quality(rows, Level::Fastest), BUFFER_BYTES);
            written
                .insert(table_key(&table), to.write_whole(&table_key(&table), packed.map_err(Error::Storage)).await?);
        }
        dump.end_snapshot().await?;

        let needed = dump
            .large_files
            .drain(..)
            .map(|(digest, output)| Ok((muster_files::key_of(&digest, output), Some(digest.sha256))));
        let copy = async |(key, sha256): (String, Option<Sha256>)| {
            let copied =
                async { to.write_whole(&format!("files/{key}"), project.files.read_whole(&key, sha256).await?).await };
            match copied.await {
                Ok(sha256) => Ok((key, Some(sha256))),
                Err(Error::NotFound | Error::Damaged) => Ok((key, None)),
                Err(error) => Err(error),
            }
        };
        let all = stream::iter(needed).chain(project.files.keys("archive").map_ok(|key| (key, None)));
        let (copied, mut lost): (Vec<_>, _) =
            (all.map_ok(copy).try_buffer_unordered(FILES_AT_ONCE).try_collect().await?, Vec::new());
        for (key, sha256) in copied {
            match sha256 {
                Some(sha256) => _ = written.insert(format!("files/{key}"), sha256),
                None => lost.push(key),
            }
        }
        for (key, content) in small_parts {
            written.insert(key.clone(), to.write_whole(&key, stream::iter([Ok(content.into())])).await?);
        }
        let sha256 = written.into_iter().map(|(key, sha256)| (key, hex::encode(sha256))).collect();
        let manifest = Manifest { format: FORMAT, outline: dump.finish().await?, ports, sha256 };
        to.put(MANIFEST, serde_json::to_vec_pretty(&manifest)?).await?;
        Ok((manifest, lost))
    }

    /// The ports, and the keys and scripts.
    fn small_parts(&self, project: &Project) -> anyhow::Result<(super::Ports, BTreeMap<String, Vec<u8>>)> {
        let (ports, upload_keys, operator_token) = match self.project.up_folder()? {
            Some(dir) => Saved::load(&dir)
                .map(|saved| ((saved.port, saved.api_port), saved.upload_keys.join(","), saved.operator_token))?,
            None => {
                let secrets = self.project.upload_keys.as_ref().zip(self.project.operator_token.as_ref());
                let (keys, token) =
                    secrets.context("set MUSTER_UPLOAD_KEYS and MUSTER_OPERATOR_TOKEN, which a backup must hold")?;
                ((None, None), keys.expose().into(), token.expose().into())
            }
        };
        let secrets = format!("MUSTER_UPLOAD_KEYS={upload_keys}\nMUSTER_OPERATOR_TOKEN={operator_token}\n");
        let mut paths = Vec::from_iter(self.project.signing_key.path().ok().map(|path| (SIGNING_KEY.to_owned(), path)));
        for folder in project.scripts.iter().filter(|folder| folder.exists()) {
            // A mounted ConfigMap has each file again under such names.
            let is_own =
                |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b"..");
            for script in WalkDir::new(folder).into_iter().filter_entry(is_own) {
                let path = script?.into_path();
                paths.push((format!("scripts/{}", path.strip_prefix(folder)?.display()), path));
            }
        }
        let read = |(key, path): (String, std::path::PathBuf)| {
            Ok((key, fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?))
        };
        let parts = paths
            .into_iter()
            .filter(|(_, path)| path.is_file())
            .map(read)
            .chain([Ok((SECRETS.into(), secrets.into()))]);
        Ok((ports, parts.collect::<anyhow::Result<_>>()?))
    }
}

fn is_private_half(file: &[u8], public: &str) -> bool {
    let private = String::from_utf8_lossy(file).parse::<PrivateKey>();
    private.is_ok_and(|private| public.parse().is_ok_and(|public: PublicKey| public == private.public()))
}
