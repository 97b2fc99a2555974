//! `muster backup` and `muster restore`. A backup is a folder, or a prefix on S3:
//!
//! | Key | Holds |
//! |---|---|
//! | `manifest.json` | the SHA-256 of each other key. It is written last, so a backup without one is unfinished |
//! | `tables/NAME.gz` | a table, in the text format of `COPY` |
//! | `files/KEY` | the large files that those rows need, and the archives |
//! | `scripts/NAME` | the apps' scripts |
//! | `secrets.env`, `signing-key` | the upload keys and the operator's token; the code-signing key |

mod restore;
mod save;

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Context;
use muster_files::Files;
use muster_runtime::Secret;
pub use restore::Restore;
pub use save::Backup;
use serde::{Deserialize, Serialize};

use super::{backends::Backends, up};
use crate::cli::KeyFile;

const FORMAT: u32 = 1;
const MANIFEST: &str = "manifest.json";
const SECRETS: &str = "secrets.env";
const SIGNING_KEY: &str = "signing-key";
const FILES_AT_ONCE: usize = 8;

/// The gateway's and the api's.
type Ports = (Option<u16>, Option<u16>);

#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    #[serde(flatten)]
    outline: muster_store::backup::Outline,
    /// Those of `muster up`, if it made the project.
    ports: Ports,
    sha256: BTreeMap<String, String>,
}

fn table_key(table: &str) -> String {
    format!("tables/{table}.gz")
}

/// Where a project is.
#[derive(clap::Args)]
struct Whereabouts {
    /// The folder of `muster up` [default, without MUSTER_DATABASE_URL: ~/.local/share/muster]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Postgres, for a project that runs as separate services
    #[arg(long, env = "MUSTER_DATABASE_URL", hide_env_values = true)]
    database_url: Option<Secret>,
    /// Its large files
    #[arg(long, env = "MUSTER_FILES")]
    files: Option<String>,
    /// Its scripts
    #[arg(long, env = "MUSTER_SCRIPTS")]
    scripts: Option<PathBuf>,
    /// Its keys for upload URLs
    #[arg(long, env = "MUSTER_UPLOAD_KEYS", hide_env_values = true)]
    upload_keys: Option<Secret>,
    /// Its operator's token
    #[arg(long, env = "MUSTER_OPERATOR_TOKEN", hide_env_values = true)]
    operator_token: Option<Secret>,
    #[command(flatten)]
    signing_key: KeyFile,
}

struct Project {
    database_url: Secret,
    files: Files,
    scripts: Option<PathBuf>,
}

impl Whereabouts {
    /// The folder, if it is a project of `muster up`.
    fn up_folder(&self) -> anyhow::Result<Option<PathBuf>> {
        (self.dir.is_some() || self.database_url.is_none()).then(|| up::folder(self.dir.clone())).transpose()
    }

    /// Does `work` on the project. `start` gives the servers of a folder, which are stopped afterwards.
    async fn with<T>(
        &self,
        start: impl AsyncFnOnce(&std::path::Path) -> anyhow::Result<Backends>,
        work: impl AsyncFnOnce(Project) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let Some(dir) = self.up_folder()? else {
            let (database_url, files) =
                self.database_url.clone().zip(self.files.as_ref()).context("MUSTER_FILES is not set")?;
            return work(Project { database_url, files: open(files)?, scripts: self.scripts.clone() }).await;
        };
        let mut backends = start(&dir.join("data")).await?;
        let (database_url, scripts) =
            (backends.database_url().into(), self.scripts.clone().or(Some(dir.join("scripts"))));
        let outcome = async { work(Project { database_url, files: open(&up::files_in(&dir)?)?, scripts }).await }.await;
        backends.stop().await;
        outcome
    }
}

fn open(place: &str) -> anyhow::Result<Files> {
    Files::open(place).with_context(|| format!("cannot use {place}"))
}
