//! The command line: a client of the public gRPC API, and nothing more.

mod access;
mod app;
mod app_rules;
mod app_settings;
mod batch;
mod connection;
mod create_work;
mod explain;
mod fetch;
mod files;
mod fleet;
mod hosts;
mod import;
mod key;
mod news;
mod output;
mod policy;
mod preferences;
mod project;
mod publish;
mod queue;
mod report;
mod submit;
mod validator;

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Context;
pub use connection::Api;
pub use files::{LocalFile, upload_missing};
pub use key::KeyFile;
pub use muster_jobs::read_text;
use muster_runtime::Secret;
pub use output::Output;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection and output")]
pub struct Options {
    /// The api's URL
    #[arg(long, global = true, env = "MUSTER_API")]
    api: Option<String>,
    /// Your token
    #[arg(long, global = true, env = "MUSTER_TOKEN", hide_env_values = true)]
    token: Option<Secret>,
    /// The authority that signed the api's TLS certificate, in PEM [default: the system's]
    #[arg(long, global = true, env = "MUSTER_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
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
    /// Follow and manage batches, and collect their outputs
    #[command(subcommand)]
    Batch(batch::Command),
    /// Manage the capacity queues
    #[command(subcommand)]
    Queue(queue::Command),
    /// Show pools of hosts
    #[command(subcommand)]
    Pool(queue::PoolCommand),
    /// Say what holds something back
    #[command(subcommand)]
    Explain(explain::Command),
    /// Manage dispatch settings, limits, plan classes, rules and retention
    #[command(subcommand)]
    Policy(policy::Command),
    /// Try a validator
    #[command(subcommand)]
    Validator(validator::Command),
    /// Show the project's totals
    Status {
        /// List the lanes in the job cache instead
        #[arg(long)]
        cache: bool,
    },
    /// Check the stored data against Muster's promises
    Audit,
    /// Show who changed what, newest first
    Log(output::Limit),
    /// Manage tokens for the API
    #[command(subcommand)]
    Token(access::TokenCommand),
    /// Manage the people and programs that submit jobs
    #[command(subcommand)]
    Submitter(access::SubmitterCommand),
    /// Manage volunteers' accounts
    #[command(subcommand)]
    Account(fleet::AccountCommand),
    /// Manage hosts
    #[command(subcommand)]
    Host(hosts::Command),
    /// Manage teams of volunteers
    #[command(subcommand)]
    Team(fleet::TeamCommand),
    /// Take over a BOINC project's files and people
    Import(import::Import),
    /// Submit jobs with the flags of BOINC's create_work
    #[command(disable_help_flag = true)]
    CreateWork(create_work::Words),
    /// Manage the news that volunteers see
    #[command(subcommand)]
    News(news::Command),
    /// Print a link that logs a browser in to the console, once
    Console,
    /// Manage the code-signing key
    #[command(subcommand)]
    Key(key::Command),
}

impl Command {
    pub async fn run(self, options: Options) -> anyhow::Result<()> {
        let output = options.output();
        let api = async || options.connect().await;
        match self {
            // These can do without a server.
            Self::Key(command) => command.run(&options).await,
            Self::Validator(command) => command.run(&options).await,
            Self::Import(import) => import.run(&options).await,
            Self::CreateWork(words) => words.run(&options).await,
            Self::Policy(command) => command.run(&api().await?, output).await,
            Self::Team(command) => command.run(&api().await?, output).await,
            Self::App(command) => command.run(&api().await?, output).await,
            Self::Submit(submit) => submit.run(&api().await?, output).await,
            Self::Batch(command) => command.run(&api().await?, output).await,
            Self::Queue(command) => command.run(&api().await?, output).await,
            Self::Pool(command) => command.run(&api().await?, output).await,
            Self::Explain(command) => command.run(&api().await?, output).await,
            Self::Status { cache: true } => project::lanes(&api().await?, output).await,
            Self::Status { cache: false } => project::status(&api().await?, output).await,
            Self::News(command) => command.run(&api().await?, output).await,
            Self::Console => project::console(&api().await?, output).await,
            Self::Audit => project::audit(&api().await?, output).await,
            Self::Log(limit) => project::log(&api().await?, limit, output).await,
            Self::Token(command) => command.run(&api().await?, output).await,
            Self::Submitter(command) => command.run(&api().await?, output).await,
            Self::Account(command) => command.run(&api().await?, output).await,
            Self::Host(command) => command.run(&api().await?, output).await,
        }
    }
}

impl Options {
    pub fn output(&self) -> Output {
        Output { json: self.json }
    }

    async fn connect(&self) -> anyhow::Result<Api> {
        let url = self
            .api
            .as_ref()
            .context("MUSTER_API is not set; `muster up` writes it to the file `env` in its folder")?;
        Api::connect(url, self.token.as_ref().context("MUSTER_TOKEN is not set")?.expose(), self.ca.as_deref()).await
    }
}

/// Names the fields that are to change.
fn mask<'a>(fields: impl IntoIterator<Item = (&'a str, bool)>) -> Option<prost_types::FieldMask> {
    Some(prost_types::FieldMask {
        paths: fields.into_iter().filter(|(_, given)| *given).map(|(path, _)| path.into()).collect(),
    })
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
