//! Prepares a database: its tables, and the project's name and master URL.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use muster_runtime::Secret;
use muster_store::{Store, Tables};
use serde_json::json;

use crate::cli::{Output, read_text};

/// The client keeps URLs in 255 bytes, and the scheduler's is this one and a word.
const MAX_URL_BYTES: usize = 200;

#[derive(clap::Args)]
pub struct Migrate {
    /// Postgres
    #[arg(long, env = "MUSTER_DATABASE_URL", hide_env_values = true)]
    database_url: Secret,
    /// Where clients attach: the gateway's address as they see it
    #[arg(long, env = "MUSTER_URL", value_parser = master_url)]
    url: String,
    /// Also apply this queue tree
    #[arg(long, value_name = "FILE")]
    queues: Option<PathBuf>,
    /// Also apply this policy
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// How long Postgres may take to come up
    #[arg(long, default_value = "0s", value_name = "TIME", value_parser = humantime::parse_duration)]
    wait: Duration,
    #[command(flatten)]
    project: Project,
}

#[derive(clap::Args)]
pub struct Project {
    /// The project's name, as volunteers see it [default at first: Muster]
    #[arg(long, value_parser = project_name)]
    name: Option<String>,
    /// Accept a master URL other than the stored one. Attached clients then discard their tasks
    #[arg(long)]
    change_url: bool,
}

impl Migrate {
    pub async fn run(self, output: Output) -> anyhow::Result<()> {
        let read = |file: &Option<PathBuf>| file.as_deref().map(read_text).transpose();
        let (queues, policy) = (read(&self.queues)?, read(&self.policy)?);
        let (store, tables) = reach(&self.database_url, self.wait).await?;
        self.project.prepare(&store, tables, &self.url).await?;
        let changes =
            muster_api::declare(store, queues, policy).await.context("the declared queues or policy are refused")?;
        let ready = format!("The database is ready for {}", self.url);
        output
            .show(json!({"master_url": self.url, "changes": changes}), || [&changes[..], &[ready]].concat().join("\n"))
    }
}

pub async fn reach(database_url: &Secret, patience: Duration) -> anyhow::Result<(Store, Tables)> {
    let store = Store::for_upkeep(database_url.expose()).context("MUSTER_DATABASE_URL is not valid")?;
    let tables = wait_for_tables(&store, patience, |_| true).await?;
    Ok((store, tables))
}

/// Fails at once if a later release has changed them beyond what this one can use.
pub async fn wait_for_tables(store: &Store, patience: Duration, will_do: fn(Tables) -> bool) -> anyhow::Result<Tables> {
    let started = Instant::now();
    loop {
        match store.tables().await {
            Ok(Tables::TooNew { format, known }) => anyhow::bail!(
                "a later release has migrated the database to format {format}, which this one (format {known}) cannot use: \
                 run that release, or restore a backup from before the upgrade"
            ),
            Ok(tables) if will_do(tables) => return Ok(tables),
            Ok(_) => tracing::warn!("waiting for `muster migrate`"),
            Err(error) if started.elapsed() > patience => return Err(error).context("cannot reach Postgres"),
            Err(error) => tracing::warn!("waiting for Postgres: {}", muster_runtime::chain(error)),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

impl Project {
    pub async fn prepare(&self, store: &Store, tables: Tables, url: &str) -> anyhow::Result<()> {
        if tables != Tables::Newer {
            store.migrate().await.context("cannot migrate the database")?;
        }
        let stored = store.set_up_project(self.name.as_deref(), url, self.change_url).await?;
        ensure!(
            stored == url,
            "this project's master URL is {stored}, not {url}. Clients discard their tasks when it changes; \
             if that is meant, pass --change-url"
        );
        Ok(())
    }
}

/// The client saves the name in its state file unescaped.
fn project_name(text: &str) -> Result<String, &'static str> {
    let allowed = (1..=100).contains(&text.len()) && !text.contains(|c: char| c == '<' || c.is_control());
    if allowed { Ok(text.to_owned()) } else { Err("use 1 to 100 bytes, with no '<'") }
}

/// Writes a URL as the client will, since it takes any difference for a new project.
pub fn master_url(text: &str) -> Result<String, String> {
    let (scheme, rest) = text.split_once("://").unwrap_or_default();
    let (scheme, (host, path)) = (scheme.to_ascii_lowercase(), rest.split_once('/').unwrap_or((rest, "")));
    let path: String = path.split('/').filter(|part| !part.is_empty()).map(|part| format!("{part}/")).collect();
    let url = format!("{scheme}://{}/{path}", host.to_ascii_lowercase());
    if !["http", "https"].contains(&&*scheme)
        || !url.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":/._-~".contains(&byte))
    {
        Err("expected a plain http:// or https:// URL".into())
    } else if !host.contains('.') {
        Err("BOINC clients need a dot in the host's name: for this machine use 127.0.0.1".into())
    } else if url.len() > MAX_URL_BYTES {
        Err(format!("it may have at most {MAX_URL_BYTES} characters"))
    } else {
        Ok(url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn master_urls_take_the_form_that_clients_give_them() {
        assert_eq!(master_url("HTTP://Example.org:80").unwrap(), "http://example.org:80/");
        assert_eq!(master_url("https://example.org//Lab").unwrap(), "https://example.org/Lab/");
        for url in ["example.org", "ftp://example.org", "http://localhost:8400/", "http://example.org/?a=<b>"] {
            assert!(master_url(url).is_err(), "{url}");
        }
    }
}
