//! The command line: a client of the public gRPC API, and nothing more.

mod app;
mod batch;
mod connection;
mod fetch;
mod files;
mod project;
mod signing;
mod submit;

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Context;
pub use connection::Api;
pub use files::{LocalFile, upload_missing};
use muster_runtime::Secret;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection and output")]
pub struct Options {
    /// The api's URL
    #[arg(long, global = true, env = "MUSTER_API")]
    api: Option<String>,
    /// Your token
    #[arg(long, global = true, env = "MUSTER_TOKEN", hide_env_values = true)]
    token: Option<Secret>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Manage apps
    #[command(subcommand)]
    App(app::Command),
    /// Submit a batch of jobs
    Submit(submit::Submit),
    /// Follow a batch and collect its outputs
    #[command(subcommand)]
    Batch(batch::Command),
    /// Show the project's totals
    Status,
    /// Check the stored data against Muster's promises
    Audit,
}

impl Command {
    pub async fn run(self, options: Options) -> anyhow::Result<()> {
        let output = options.output();
        let url =
            options.api.context("MUSTER_API is not set; `muster up` writes it to the file `env` in its folder")?;
        let api = Api::connect(&url, options.token.context("MUSTER_TOKEN is not set")?.expose()).await?;
        match self {
            Self::App(command) => command.run(&api, output).await,
            Self::Submit(submit) => submit.run(&api, output).await,
            Self::Batch(command) => command.run(&api, output).await,
            Self::Status => project::status(&api, output).await,
            Self::Audit => project::audit(&api, output).await,
        }
    }
}

impl Options {
    pub fn output(&self) -> Output {
        Output { json: self.json }
    }
}

/// Standard output carries a command's result alone. Progress and warnings go to standard error.
#[derive(Clone, Copy)]
pub struct Output {
    json: bool,
}

impl Output {
    pub fn show(self, json: serde_json::Value, text: impl FnOnce() -> String) -> anyhow::Result<()> {
        Ok(writeln!(std::io::stdout(), "{}", if self.json { json.to_string() } else { text() })?)
    }
}

/// Muster's folder under an XDG base directory.
pub fn user_folder(variable: &str, under_home: &str) -> anyhow::Result<PathBuf> {
    let base = std::env::var_os(variable).map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(under_home)));
    Ok(base.context("HOME is not set")?.join("muster"))
}

/// A file beside `path` that only its owner can read, written and synced, and ready to be moved there.
fn staged(path: &Path, text: &str) -> std::io::Result<tempfile::NamedTempFile> {
    let folder = std::path::absolute(path)?.with_file_name("");
    std::fs::create_dir_all(&folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file)
}

/// Replaces a file whole, with one that only its owner can read.
pub fn write_private(path: &Path, text: &str) -> anyhow::Result<()> {
    let written = staged(path, text).and_then(|file| Ok(file.persist(path)?));
    written.map(drop).with_context(|| format!("cannot write {}", path.display()))
}
