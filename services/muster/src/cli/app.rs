//! `muster app`.

use std::{os::unix::fs::PermissionsExt, path::PathBuf, time::Duration};

use anyhow::Context;
use muster_proto::{
    App, AppOutput, AppVersion, Distinct, PublishVersionRequest, PutAppRequest, Replication, Resources, VersionFile,
};
use serde_json::json;

use super::{
    Api, Output,
    files::{LocalFile, upload_missing},
    signing::KeyFile,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create or change an app, and publish a program as its newest version
    Add(Add),
}

#[derive(clap::Args)]
pub struct Add {
    /// The app's name
    name: String,
    /// The program to run
    program: PathBuf,
    /// Another file that the program needs beside it
    #[arg(long = "file", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// The name under which a job reads an input
    #[arg(long = "input", value_name = "NAME")]
    inputs: Vec<String>,
    /// The name of a file that a job writes
    #[arg(long = "output", value_name = "NAME", default_value = "out")]
    outputs: Vec<String>,
    /// The largest size of an output [default: 100MiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_output: Option<u64>,
    /// BOINC's name for the program's platform
    #[arg(long, default_value_t = format!("{}-{}-linux-gnu", std::env::consts::ARCH, if cfg!(target_arch = "x86_64") { "pc" } else { "unknown" }))]
    platform: String,
    /// Successful copies needed before a job's output is believed [default: 2]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    quorum: Option<u32>,
    /// What the holders of two copies may not share
    #[arg(long, value_parser = ["volunteer", "host"], default_value = "volunteer")]
    distinct: String,
    /// A job fails once more copies than this have failed [default: 3]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    max_errors: Option<u32>,
    /// How long a job takes on a core of 1 GFLOPS [default: 1h]
    #[arg(long, value_parser = humantime::parse_duration)]
    runtime: Option<Duration>,
    /// The memory that a job needs [default: 512MiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory: Option<u64>,
    /// The disk space that a job needs [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    disk: Option<u64>,
    /// How long a host has to return a job [default: 7d]
    #[arg(long, value_parser = humantime::parse_duration)]
    deadline: Option<Duration>,
    #[command(flatten)]
    key: KeyFile,
}

fn size(text: &str) -> Result<u64, parse_size::Error> {
    parse_size::parse_size(text)
}

impl Command {
    pub async fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        let Self::Add(add) = self;
        let local: Vec<LocalFile> =
            [&add.program].into_iter().chain(&add.files).cloned().map(LocalFile::measure).collect::<Result<_, _>>()?;
        let key = add.key.load_or_create()?;
        let sign = |file: &LocalFile| {
            anyhow::Ok(VersionFile {
                name: file.path.file_name().context("a file has no name")?.to_string_lossy().into_owned(),
                sha256: file.sha256(),
                signature: key.sign(&file.digest.md5)?.into(),
                executable: file.path.metadata()?.permissions().mode() & 0o100 != 0,
            })
        };
        let version = AppVersion {
            number: 0,
            platform: add.platform.clone(),
            files: local.iter().map(sign).collect::<Result<_, _>>()?,
        };
        upload_missing(api, &local).await?;
        api.apps().put_app(PutAppRequest { app: Some(add.settings()?) }).await?;
        let request = PublishVersionRequest {
            app: add.name.clone(),
            version: Some(version),
            code_sign_key: key.public().to_string(),
        };
        let number = api.apps().publish_version(request).await?.into_inner().version.unwrap_or_default().number;
        output.show(json!({"app": add.name, "version": number, "platform": add.platform}), || {
            format!("{} is at version {number} for {}", add.name, add.platform)
        })
    }
}

impl Add {
    fn settings(&self) -> anyhow::Result<App> {
        let output = |name: &String| AppOutput { name: name.clone(), max_bytes: self.max_output.unwrap_or(0) };
        Ok(App {
            name: self.name.clone(),
            inputs: self.inputs.clone(),
            outputs: self.outputs.iter().map(output).collect(),
            replication: Some(Replication {
                quorum: self.quorum.unwrap_or(0),
                max_errors: self.max_errors.unwrap_or(0),
                distinct: if self.distinct == "host" { Distinct::Host } else { Distinct::Volunteer }.into(),
                ..Default::default()
            }),
            resources: Some(Resources {
                fpops: self.runtime.unwrap_or_default().as_secs_f64() * 1e9,
                memory_bytes: self.memory.unwrap_or(0),
                disk_bytes: self.disk.unwrap_or(0),
            }),
            deadline: self.deadline.map(TryInto::try_into).transpose()?,
        })
    }
}
