//! What services are told, by flag or environment. Each role needs only some of it.

use std::{
    net::{IpAddr, SocketAddr},
    num::{NonZeroU32, NonZeroUsize},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use ipnet::IpNet;
use muster_runtime::{
    Address, Secret,
    telemetry::{self, Targets, Telemetry},
};
use tonic::transport::{Identity, Server, ServerTlsConfig};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Role {
    Gateway,
    Api,
    Feeder,
    Scheduler,
    Transitioner,
    Validator,
    Credit,
    Assimilator,
    Janitor,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gateway => "gateway",
            Self::Api => "api",
            Self::Feeder => "feeder",
            Self::Scheduler => "scheduler",
            Self::Transitioner => "transitioner",
            Self::Validator => "validator",
            Self::Credit => "credit",
            Self::Assimilator => "assimilator",
            Self::Janitor => "janitor",
        }
    }
}

#[derive(clap::Args)]
pub struct Tuning {
    /// Log levels, such as "info" or "warn,muster_scheduler=debug"
    #[arg(long, env = "MUSTER_LOG", default_value = "warn,muster=info")]
    log: Targets,
    /// How log lines are written
    #[arg(long, env = "MUSTER_LOG_FORMAT", default_value = "text", value_parser = ["text", "json"])]
    log_format: String,
    /// Where to serve /metrics and gRPC health checks, with no TLS or token [default: nowhere]
    #[arg(long, env = "MUSTER_STATUS_LISTEN", value_name = "ADDRESS")]
    pub status_listen: Option<SocketAddr>,
    /// The most requests of one kind under way at once. More are told to come back
    #[arg(long, env = "MUSTER_MAX_REQUESTS", default_value_t = 4096, value_parser = clap::value_parser!(u32).range(1..1_000_000))]
    pub max_requests: u32,
    /// The most log-ins that one gateway takes from one address in an hour, all at once if need be
    #[arg(long, env = "MUSTER_LOG_INS_PER_HOUR", default_value = "3000", value_name = "N")]
    pub log_ins_per_hour: NonZeroU32,
    /// The same for new accounts
    #[arg(long, env = "MUSTER_SIGN_UPS_PER_HOUR", default_value = "500", value_name = "N")]
    pub sign_ups_per_hour: NonZeroU32,
    /// The addresses or networks of the proxies in front of the gateway, whose X-Forwarded-For is believed
    #[arg(long, env = "MUSTER_TRUSTED_PROXIES", value_name = "NETWORK", value_delimiter = ',', value_parser = network)]
    pub trusted_proxies: Vec<IpNet>,
    /// Threads that serve requests [default: one for every four cores]
    #[arg(long, env = "MUSTER_THREADS")]
    threads: Option<NonZeroUsize>,
    /// The most connections that this process opens to Postgres
    #[arg(long, env = "MUSTER_DATABASE_CONNECTIONS", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    pub database_connections: u32,
    /// How soon a host that got no work is asked to call again
    #[arg(long, env = "MUSTER_IDLE_POLL", default_value = "1m", value_parser = humantime::parse_duration)]
    pub idle_poll: Duration,
    /// The mail server for password resets, as smtps://USER:PASSWORD@HOST or smtp://HOST:587?tls=required
    #[arg(long, env = "MUSTER_SMTP_URL", value_name = "URL", hide_env_values = true, requires = "mail_from")]
    smtp_url: Option<Secret>,
    /// The sender of that mail
    #[arg(long, env = "MUSTER_MAIL_FROM", value_name = "ADDRESS", requires = "smtp_url")]
    mail_from: Option<String>,
    /// Serve the gRPC API over TLS, with this certificate chain in PEM
    #[arg(long, env = "MUSTER_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, env = "MUSTER_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

fn network(text: &str) -> Result<IpNet, &'static str> {
    text.trim()
        .parse()
        .or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from))
        .map_err(|_| "expected an address, or a network such as 10.0.0.0/8")
}

pub(super) fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

pub(super) fn usable(config: ServerTlsConfig) -> anyhow::Result<ServerTlsConfig> {
    Server::builder().tls_config(config.clone()).context("the TLS certificate or key cannot be used")?;
    Ok(config)
}

impl Tuning {
    pub fn telemetry(&self, service: &str) -> anyhow::Result<Telemetry> {
        telemetry::init(service, self.log.clone(), self.log_format == "json")
    }

    pub fn tls(&self) -> anyhow::Result<Option<ServerTlsConfig>> {
        let (Some(cert), Some(key)) = (&self.tls_cert, &self.tls_key) else { return Ok(None) };
        usable(ServerTlsConfig::new().identity(Identity::from_pem(read(cert)?, read(key)?))).map(Some)
    }

    pub fn mailer(&self) -> anyhow::Result<Option<muster_api::Mailer>> {
        let settings = self.smtp_url.as_ref().zip(self.mail_from.as_deref());
        settings.map(|(url, from)| muster_api::Mailer::new(url, from).map_err(anyhow::Error::msg)).transpose()
    }

    /// Threads that wake each other cost CPU, and one serves thousands of contacts a second.
    pub fn threads(&self) -> NonZeroUsize {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        self.threads.or(NonZeroUsize::new(cores / 4)).unwrap_or(NonZeroUsize::MIN)
    }
}

#[derive(clap::Args)]
pub struct Settings {
    /// Postgres, for every role but gateway and validator
    #[arg(long, env = "MUSTER_DATABASE_URL", hide_env_values = true)]
    pub database_url: Option<Secret>,
    /// Redis, for feeder and scheduler
    #[arg(long, env = "MUSTER_REDIS_URL", hide_env_values = true)]
    pub redis_url: Option<Secret>,
    /// The folder or s3://BUCKET/PREFIX for large files, for gateway, api, validator, assimilator and janitor
    #[arg(long, env = "MUSTER_FILES")]
    pub files: Option<String>,
    /// The S3 endpoint as clients see it. With this, the gateway sends them there for large downloads
    #[arg(long, env = "MUSTER_DOWNLOAD_ENDPOINT", value_name = "URL")]
    pub download_endpoint: Option<String>,
    /// The folder of scripts that apps may name, for validator and assimilator
    #[arg(long, env = "MUSTER_SCRIPTS")]
    pub scripts: Option<PathBuf>,
    /// What services show one another, for every role. The first is sent, and all are accepted
    #[arg(long, env = "MUSTER_SERVICE_TOKEN", hide_env_values = true, value_delimiter = ',')]
    pub service_token: Vec<Secret>,
    /// A folder with tls.crt, tls.key and ca.crt, for mutual TLS between services
    #[arg(long, env = "MUSTER_PEER_TLS", value_name = "DIR")]
    pub peer_tls: Option<PathBuf>,
    /// The token that may do everything, for the api
    #[arg(long, env = "MUSTER_OPERATOR_TOKEN", hide_env_values = true)]
    pub operator_token: Option<Secret>,
    /// Keys for upload URLs, for the gateway. The first signs, and all verify
    #[arg(long, env = "MUSTER_UPLOAD_KEYS", hide_env_values = true, value_delimiter = ',')]
    pub upload_keys: Vec<Secret>,
    /// Where other services are, as ROLE=HOST:PORT. A role may be given many times, and a host may have many addresses.
    /// One that this process runs needs none
    #[arg(long = "peer", env = "MUSTER_PEERS", value_delimiter = ',', value_parser = peer)]
    pub peers: Vec<(Role, Address)>,
}

fn peer(text: &str) -> Result<(Role, Address), String> {
    let (role, address) = text.split_once('=').ok_or("expected ROLE=HOST:PORT")?;
    Ok((clap::ValueEnum::from_str(role.trim(), true)?, address.parse()?))
}
