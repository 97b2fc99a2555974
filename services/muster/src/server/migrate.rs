//! Prepares a database: its tables, and the project's name and master URL.

use anyhow::{Context, ensure};
use muster_runtime::Secret;
use muster_store::Store;
use serde_json::json;

use crate::cli::Output;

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
        self.project.prepare(&self.database_url, &self.url).await?;
        output.show(json!({"master_url": self.url}), || format!("The database is ready for {}", self.url))
    }
}

impl Project {
    pub async fn prepare(&self, database_url: &Secret, url: &str) -> anyhow::Result<()> {
        let store = Store::new(database_url.expose(), 1)?;
        store.migrate().await.context("cannot migrate the database")?;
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
