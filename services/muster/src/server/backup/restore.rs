//! Restores a backup where there is no project. The rows come last and all at once, so a failure can be followed by another try.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Component, Path},
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use async_compression::tokio::bufread::GzipDecoder;
use bytes::Bytes;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use muster_files::Files;
use serde_json::json;
use tokio_util::io::StreamReader;

use super::{FILES_AT_ONCE, FORMAT, MANIFEST, Manifest, Project, SECRETS, SIGNING_KEY, Whereabouts, open, table_key};
use crate::{
    cli::{Output, write_private},
    server::{backends::Backends, migrate, up::Saved},
};

#[derive(clap::Args)]
pub struct Restore {
    /// The backup's folder, or s3://BUCKET/PREFIX
    from: String,
    /// Do nothing, and succeed, if there is a project already
    #[arg(long)]
    if_empty: bool,
    /// How long Postgres may take to come up
    #[arg(long, default_value = "0s", value_name = "TIME", value_parser = humantime::parse_duration)]
    wait: Duration,
    #[command(flatten)]
    project: Whereabouts,
}

struct Source {
    files: Files,
    manifest: Manifest,
}

async fn collect(data: BoxStream<'_, muster_files::Result<Bytes>>) -> muster_files::Result<Vec<u8>> {
    data.map_ok(Vec::from).try_concat().await
}

impl Source {
    async fn open(place: &str) -> anyhow::Result<Self> {
        ensure!(Files::folder(place).is_none_or(Path::exists), "there is no folder {place}");
        let files = open(place)?;
        let text = async { collect(files.read_whole(MANIFEST, None).await?).await }.await;
        let text = text.with_context(|| format!("{place} is not a finished backup: cannot read its {MANIFEST}"))?;
        let manifest: Manifest =
            serde_json::from_slice(&text).with_context(|| format!("the backup's {MANIFEST} is damaged"))?;
        ensure!(
            manifest.format <= FORMAT && !manifest.outline.is_from_a_later_release(),
            "a later release of Muster made this backup"
        );
        Ok(Self { files, manifest })
    }

    async fn read(&self, key: &str) -> anyhow::Result<BoxStream<'static, muster_files::Result<Bytes>>> {
        let sha256 = hex::FromHex::from_hex(self.manifest.sha256.get(key).context("the manifest does not list it")?)?;
        Ok(self.files.read_whole(key, Some(sha256)).await?)
    }

    async fn small(&self, key: &str) -> anyhow::Result<Vec<u8>> {
        async { anyhow::Ok(collect(self.read(key).await?).await?) }
            .await
            .with_context(|| format!("cannot restore {key}"))
    }

    /// Each key in a folder, with its name there.
    fn under(&self, folder: &'static str) -> impl Iterator<Item = (&str, &str)> {
        self.manifest.sha256.keys().filter_map(move |key| Some((&**key, key.strip_prefix(folder)?)))
    }
}

impl Restore {
    pub async fn run(self, output: Output) -> anyhow::Result<()> {
        match self.project.with(Backends::start, async |project| self.restore(project).await).await? {
            Some((url, notes)) => output.show(json!({"restored": true, "master_url": url, "notes": notes}), || {
                [vec![format!("Restored. Clients expect the project at {url}")], notes.clone()].concat().join("\n")
            }),
            None => {
                output.show(json!({"restored": false}), || "There is a project already, and it is left as it is".into())
            }
        }
    }

    async fn restore(&self, project: Project) -> anyhow::Result<Option<(String, Vec<String>)>> {
        let (store, tables) = migrate::reach(&project.database_url, self.wait).await?;
        if tables != muster_store::Tables::Missing {
            ensure!(self.if_empty, "there is a project here already: restore to a new folder or an empty database");
            return Ok(None);
        }
        let source = &Source::open(&self.from).await?;
        let mut notes = self.restore_secrets(source).await?;
        notes.extend(self.restore_signing_key(source).await?);
        notes.extend(restore_scripts(source, project.scripts.as_deref()).await?);
        let copy = async |(key, name): (&str, &str)| {
            let copied = async { anyhow::Ok(project.files.write_whole(name, source.read(key).await?).await?) };
            copied.await.map(drop).with_context(|| format!("cannot restore {key}"))
        };
        stream::iter(source.under("files/")).map(copy).buffer_unordered(FILES_AT_ONCE).try_collect::<()>().await?;

        let mut load = store
            .load(&source.manifest.outline, |table| source.manifest.sha256.contains_key(&table_key(table)))
            .await?;
        for table in std::mem::take(&mut load.tables) {
            let fill = async {
                let packed = StreamReader::new(source.read(&table_key(&table)).await?.map_err(std::io::Error::other));
                let mut rows = GzipDecoder::new(packed);
                // So that it reads to the end, where the digest is checked.
                rows.multiple_members(true);
                anyhow::Ok(load.fill(&table, rows).await?)
            };
            fill.await.with_context(|| format!("cannot restore {}", table_key(&table)))?;
        }
        load.finish().await?;
        store.migrate().await?;
        notes.push(
            "Tokens that were revoked, and accounts that were deleted, since the backup are back: do that again".into(),
        );
        Ok(Some((source.manifest.outline.master_url.clone(), notes)))
    }

    /// Tasks that are out carry the old upload keys' permits, and a client deletes an output that is refused.
    async fn restore_secrets(&self, source: &Source) -> anyhow::Result<Vec<String>> {
        let text = String::from_utf8(source.small(SECRETS).await?)?;
        let value = |name: &str| {
            text.lines()
                .find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
                .with_context(|| format!("{SECRETS} lacks {name}"))
        };
        let upload_keys = Vec::from_iter(value("MUSTER_UPLOAD_KEYS")?.split(',').map(String::from));
        match (self.project.up_folder()?, &self.project.upload_keys) {
            (Some(dir), _) => {
                let Manifest { ports: (port, api_port), outline, .. } = &source.manifest;
                let (url, operator_token) = (Some(outline.master_url.clone()), value("MUSTER_OPERATOR_TOKEN")?.into());
                Saved { port: *port, api_port: *api_port, url, operator_token, upload_keys }.save(&dir)?;
            }
            (None, None) => return Ok(vec![format!("Start the services with the values in the backup's {SECRETS}")]),
            (None, Some(ours)) if upload_keys.iter().all(|key| ours.expose().split(',').any(|own| own == key)) => {}
            (None, Some(_)) => bail!(
                "MUSTER_UPLOAD_KEYS lacks the keys in the backup's {SECRETS}: add them, or the outputs of tasks that are out are lost"
            ),
        }
        Ok(Vec::new())
    }

    async fn restore_signing_key(&self, source: &Source) -> anyhow::Result<Option<String>> {
        if !source.manifest.sha256.contains_key(SIGNING_KEY) {
            return Ok(None);
        }
        let key = String::from_utf8(source.small(SIGNING_KEY).await?)?;
        // Separate services are restored from a server, where the key does not belong.
        Ok(match self.project.up_folder()?.map(|_| self.project.signing_key.path()).transpose()? {
            Some(path) if !path.exists() => write_private(&path, &key).map(|()| None)?,
            Some(path) if fs::read_to_string(&path)? == key => None,
            _ => {
                Some(format!("The project's code-signing key is the backup's {SIGNING_KEY}: pass it as --signing-key"))
            }
        })
    }
}

async fn restore_scripts(source: &Source, folder: Option<&Path>) -> anyhow::Result<Option<String>> {
    for (key, name) in source.under("scripts/") {
        let Some(folder) = folder else {
            return Ok(Some("The backup has scripts: give them to the validator and assimilator".into()));
        };
        let stays_inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(stays_inside, "the backup has a script at {name:?}, outside their folder");
        let (path, content) = (folder.join(name), source.small(key).await?);
        if !path.exists() {
            let written = fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(&path, content));
            written
                .and_then(|()| fs::set_permissions(&path, fs::Permissions::from_mode(0o755)))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    Ok(None)
}
