//! `muster up`: every service in one process, beside a private Postgres and Redis.

use std::{
    collections::BTreeSet,
    fs,
    io::ErrorKind,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use clap::ValueEnum;
use muster_runtime::{Secret, server::stop_on_signal};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::{
    Listeners, Role, Settings, Tuning,
    backends::Backends,
    listen,
    migrate::{Project, master_url},
};
use crate::cli::{Output, user_folder, write_private};

const FIRST_PORT: u16 = 8400;
const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

#[derive(clap::Args)]
pub struct Up {
    /// Where the project keeps everything [default: ~/.local/share/muster]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// The port for BOINC clients [default: as before, or the first free one from 8400]
    #[arg(long)]
    port: Option<u16>,
    /// The port for the command line and the gRPC API [default: as before, or the next free one]
    #[arg(long)]
    api_port: Option<u16>,
    /// The address on which to answer BOINC clients
    #[arg(long, default_value_t = LOOPBACK)]
    listen: IpAddr,
    /// The address on which to answer the command line and the gRPC API
    #[arg(long, default_value_t = LOOPBACK)]
    api_listen: IpAddr,
    /// Where clients attach, if not at that address and port [default: as before]
    #[arg(long, value_parser = master_url)]
    url: Option<String>,
    /// The folder of scripts that apps may name as validators and assimilators [default: scripts, in --dir]
    #[arg(long, env = "MUSTER_SCRIPTS")]
    scripts: Option<PathBuf>,
    /// Leave these services out, to measure or test the rest
    #[arg(long, value_delimiter = ',')]
    without: Vec<Role>,
    #[command(flatten)]
    project: Project,
    #[command(flatten)]
    pub tuning: Tuning,
}

/// What `up` keeps from one start to the next, in `up.json`.
#[derive(Serialize, Deserialize)]
pub(super) struct Saved {
    pub port: Option<u16>,
    pub api_port: Option<u16>,
    pub url: Option<String>,
    pub operator_token: String,
    /// The first signs, and all verify.
    pub upload_keys: Vec<String>,
}

pub(super) fn folder(given: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    given.map_or_else(|| user_folder("XDG_DATA_HOME", ".local/share"), Ok)
}

pub(super) fn files_in(dir: &Path) -> anyhow::Result<String> {
    Ok(dir.join("data/files").to_str().context("the folder's name must be UTF-8")?.to_owned())
}

fn new_secret() -> String {
    hex::encode(rand::random::<[u8; 24]>())
}

impl Saved {
    pub fn save(&self, dir: &Path) -> anyhow::Result<()> {
        write_private(&dir.join("up.json"), &serde_json::to_string_pretty(self)?)
    }

    pub fn load(dir: &Path) -> anyhow::Result<Self> {
        let path = dir.join("up.json");
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self {
                port: None,
                api_port: None,
                url: None,
                operator_token: new_secret(),
                upload_keys: vec![new_secret()],
            }),
            read => serde_json::from_slice(&read?).with_context(|| format!("cannot read {}", path.display())),
        }
    }
}

impl Up {
    pub async fn run(self, output: Output) -> anyhow::Result<()> {
        let telemetry = self.tuning.telemetry("muster")?;
        let stop = stop_on_signal()?;
        let dir = folder(self.dir.clone())?;
        let mut backends = Backends::start(&dir.join("data")).await?;
        // The file says that the project is ready, so an old one must go.
        let _ = fs::remove_file(dir.join("env"));
        let outcome = self.serve(&dir, &mut backends, stop, output).await;
        let _ = fs::remove_file(dir.join("env"));
        telemetry.flush().await;
        backends.stop().await;
        outcome
    }

    async fn serve(
        &self,
        dir: &Path,
        backends: &mut Backends,
        stop: CancellationToken,
        output: Output,
    ) -> anyhow::Result<()> {
        let mut saved = Saved::load(dir)?;
        let http = listen_at(self.listen, self.port.or(saved.port), FIRST_PORT).await?;
        let port = http.local_addr()?.port();
        let api = listen_at(self.api_listen, self.api_port.or(saved.api_port), port.saturating_add(1)).await?;
        let api_address = api.local_addr()?;

        saved.url = self.url.clone().or(saved.url);
        ensure!(
            saved.url.is_some() || !self.listen.is_unspecified(),
            "with --listen {}, --url must say where clients attach",
            self.listen
        );
        let url =
            saved.url.clone().map_or_else(|| master_url(&format!("http://{}", SocketAddr::new(self.listen, port))), Ok);
        let url = url.map_err(|why| anyhow::anyhow!("pass --url: {why}"))?;
        let database_url = Secret::from(backends.database_url());
        let (store, tables) = super::migrate::reach(&database_url, Duration::ZERO).await?;
        self.project.prepare(&store, tables, &url).await?;
        let link = muster_api::console_link(&store, &saved.operator_token).await?;
        drop(store);
        (saved.port, saved.api_port) = (Some(port), Some(api_address.port()));
        saved.save(dir)?;

        let scripts = self.scripts.clone().unwrap_or_else(|| dir.join("scripts"));
        fs::create_dir_all(&scripts).with_context(|| format!("cannot use {}", scripts.display()))?;
        let settings = Settings {
            database_url: Some(database_url),
            redis_url: Some(backends.redis_url().into()),
            files: Some(files_in(dir)?),
            download_endpoint: None,
            peer_tls: None,
            scripts: Some(scripts),
            service_token: vec![new_secret().into()],
            operator_token: Some(saved.operator_token.clone().into()),
            upload_keys: saved.upload_keys.into_iter().map(Secret::from).collect(),
            peers: Vec::new(),
        };
        let roles: BTreeSet<Role> =
            Role::value_variants().iter().copied().filter(|role| !self.without.contains(role)).collect();
        let running =
            super::start(&roles, &settings, &self.tuning, Listeners { grpc: None, http: Some(http), api: Some(api) })
                .await?;

        let api_host = if self.api_listen.is_unspecified() { LOOPBACK } else { self.api_listen };
        let scheme = if self.tuning.tls_cert.is_some() { "https" } else { "http" };
        if scheme == "http" && !self.api_listen.is_loopback() {
            tracing::warn!("tokens will cross the network in clear: pass --tls-cert and --tls-key");
        }
        let (api_url, env) = (format!("{scheme}://{}", SocketAddr::new(api_host, api_address.port())), dir.join("env"));
        write_private(
            &env,
            &format!("MUSTER_URL={url}\nMUSTER_API={api_url}\nMUSTER_TOKEN={}\n", saved.operator_token),
        )?;
        output.show(
            json!({"master_url": url, "api": api_url, "console_link": format!("{api_url}{link}"), "env": env}),
            || {
                format!(
                    "Muster is up. Clients attach, and volunteers find their pages, at {url}\n\
                 The console is at {api_url}/console/ and this link logs you in once: {api_url}{link}\n\
                 To use the command line: set -a; . {env:?}; set +a"
                )
            },
        )?;
        tokio::select! {
            outcome = running.until(stop, Duration::ZERO) => outcome,
            error = backends.supervise() => Err(error),
        }
    }
}

async fn listen_at(address: IpAddr, port: Option<u16>, or_first_free_from: u16) -> anyhow::Result<TcpListener> {
    if let Some(port) = port {
        return listen((address, port).into()).await;
    }
    for port in (or_first_free_from..=u16::MAX).take(100) {
        if let Ok(listener) = TcpListener::bind((address, port)).await {
            return Ok(listener);
        }
    }
    listen((address, 0).into()).await
}
