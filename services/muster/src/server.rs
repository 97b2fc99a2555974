//! Runs services: `muster serve`, `muster up`, and their upkeep.

pub mod backends;
pub mod backup;
pub mod health;
mod migrate;
mod parts;
mod settings;
pub mod up;

use std::{collections::BTreeSet, net::SocketAddr, time::Duration};

use anyhow::Context;
use clap::ValueEnum;
pub use migrate::Migrate;
use muster_runtime::{
    server::{Services, stop_on_signal},
    status,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
pub use settings::{Role, Settings, Tuning};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::sync::CancellationToken;

/// How long requests under way get to finish after a stop signal.
const DRAIN_TIME: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Serve {
    /// The services to run
    #[arg(required = true)]
    roles: Vec<Role>,
    /// Where to answer other services, and health checks
    #[arg(long, env = "MUSTER_GRPC_LISTEN", default_value = "127.0.0.1:8402")]
    grpc_listen: SocketAddr,
    /// Where the gateway answers BOINC clients
    #[arg(long, env = "MUSTER_HTTP_LISTEN", default_value = "127.0.0.1:8400")]
    http_listen: SocketAddr,
    /// Where the api answers submitters and operators
    #[arg(long, env = "MUSTER_API_LISTEN", default_value = "127.0.0.1:8401")]
    api_listen: SocketAddr,
    /// How long to go on serving after a stop signal, while callers learn to go elsewhere
    #[arg(long, env = "MUSTER_DRAIN_DELAY", default_value = "0s", value_parser = humantime::parse_duration)]
    drain_delay: Duration,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    pub tuning: Tuning,
}

struct Listeners {
    /// Unset if no other process has a part in the project.
    grpc: Option<TcpListener>,
    http: Option<TcpListener>,
    api: Option<TcpListener>,
}

async fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

impl Serve {
    pub async fn run(self) -> anyhow::Result<()> {
        let roles = BTreeSet::from_iter(self.roles);
        let names: Vec<&str> = roles.iter().map(|role| role.name()).collect();
        let telemetry = self.tuning.telemetry(&format!("muster-{}", names.join("-")))?;
        let stop = stop_on_signal()?;
        let listen_for =
            async |role, address| if roles.contains(&role) { listen(address).await.map(Some) } else { Ok(None) };
        let listeners = Listeners {
            http: listen_for(Role::Gateway, self.http_listen).await?,
            api: listen_for(Role::Api, self.api_listen).await?,
            grpc: Some(listen(self.grpc_listen).await?),
        };
        let running = start(&roles, &self.settings, &self.tuning, listeners).await?;
        tracing::info!("serving {}", names.join(", "));
        let outcome = running.until(stop, self.drain_delay).await;
        telemetry.flush().await;
        outcome
    }
}

struct Running {
    /// Volunteers' and submitters' servers, which drain first: their requests need the other services.
    outer: (JoinSet<anyhow::Result<()>>, CancellationToken),
    inner: (JoinSet<anyhow::Result<()>>, CancellationToken),
    readiness: Option<status::Readiness>,
    store: Option<muster_store::Store>,
}

async fn start(
    roles: &BTreeSet<Role>,
    settings: &Settings,
    tuning: &Tuning,
    listeners: Listeners,
) -> anyhow::Result<Running> {
    // The usual soft limit of 1,024 open files is far below the connections that a gateway allows.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let Listeners { grpc, mut http, mut api } = listeners;
    let mut running = Running { outer: Default::default(), inner: Default::default(), readiness: None, store: None };
    let (outer, stop) = &mut running.outer;
    let local_roles = if grpc.is_some() { roles.clone() } else { Role::value_variants().iter().copied().collect() };
    let mut parts = settings.parts(tuning, local_roles)?;
    let (mut internal, token, max_requests) =
        (Services::default(), &settings.service_token, tuning.max_requests as usize);
    internal.tls = parts.inner_tls.take();
    for &role in roles {
        let mut add = || -> anyhow::Result<()> {
            match role {
                Role::Gateway => {
                    let gateway = muster_gateway::Settings {
                        scheduler: parts.peer(Role::Scheduler)?,
                        api: parts.peer(Role::Api)?,
                        files: parts.files()?,
                        upload_keys: parts.upload_keys()?,
                        presigner: parts.presigner()?,
                        trusted_proxies: tuning.trusted_proxies.clone(),
                        max_requests,
                        log_ins_per_hour: tuning.log_ins_per_hour,
                        sign_ups_per_hour: tuning.sign_ups_per_hour,
                    };
                    let serving = muster_gateway::serve(gateway, http.take().context("no listener")?, stop.clone());
                    outer.spawn(async {
                        serving.await;
                        Ok(())
                    });
                }
                Role::Api => {
                    let settings = muster_api::Settings {
                        mailer: tuning.mailer()?,
                        store: parts.store()?,
                        files: parts.files()?,
                        feeder: parts.peer(Role::Feeder)?,
                        operator_token: parts.operator_token()?,
                        is_watched: tuning.status_listen.is_some(),
                    };
                    let mut public = muster_api::start(settings, &mut internal, token);
                    public.tls = tuning.tls()?;

                    outer.spawn(public.serve(api.take().context("no listener")?, max_requests, stop.clone()));
                }
                Role::Feeder => internal.add_internal(muster_feeder::start(parts.store()?, parts.cache()?), token),
                Role::Scheduler => {
                    let scheduler = muster_scheduler::start(muster_scheduler::Settings {
                        store: parts.store()?,
                        cache: parts.cache()?,
                        feeder: parts.peer(Role::Feeder)?,
                        transitioner: parts.peer(Role::Transitioner)?,
                        idle_poll: tuning.idle_poll,
                    });
                    internal.add_internal(scheduler, token);
                }
                Role::Transitioner => {
                    let transitioner = muster_transitioner::start(muster_transitioner::Settings {
                        store: parts.store()?,
                        validator: parts.peer(Role::Validator)?,
                        credit: parts.peer(Role::Credit)?,
                        assimilator: parts.peer(Role::Assimilator)?,
                        feeder: parts.peer(Role::Feeder)?,
                    });
                    internal.add_internal(transitioner, token);
                }
                Role::Validator => {
                    internal.add_internal(muster_validator::start(parts.files()?, parts.scripts()), token)
                }
                Role::Assimilator => internal
                    .add_internal(muster_assimilator::start(parts.store()?, parts.files()?, parts.scripts()), token),
                Role::Credit => internal.add_internal(muster_credit::start(parts.store()?), token),
                Role::Janitor => muster_janitor::start(parts.store()?, parts.files()?),
            }
            Ok(())
        };
        muster_runtime::metrics::ROLE.with_label_values(&[role.name()]).set(1.0);
        add().with_context(|| format!("cannot start the {}", role.name()))?;
    }
    internal.serve_locally(&parts.local, max_requests);
    if let Some(grpc) = grpc {
        running.inner.0.spawn(internal.serve(grpc, max_requests, running.inner.1.clone()));
    }
    running.store = parts.store;
    if let Some(address) = tuning.status_listen {
        running.readiness = Some(status::serve(listen(address).await?).await);
    }
    Ok(running)
}

impl Running {
    /// Serves until `delay` after `stop`, or until a server fails.
    async fn until(mut self, stop: CancellationToken, delay: Duration) -> anyhow::Result<()> {
        let set_ready = async |ready| {
            if let Some(readiness) = &self.readiness {
                readiness.set(ready).await;
            }
        };
        // A later outage does not count: a replica that can say "come back later" is better than none.
        let starting = async {
            if let Some(store) = &self.store {
                migrate::wait_for_tables(store, Duration::MAX, muster_store::Tables::are_usable).await?;
            }
            set_ready(true).await;
            anyhow::Ok(())
        };
        let serving = async {
            stop.run_until_cancelled(starting).await.transpose()?;
            stop.cancelled().await;
            set_ready(false).await;
            tokio::time::sleep(delay).await;
            anyhow::Ok(())
        };
        tokio::select! {
            served = serving => served?,
            Some(ended) = self.outer.0.join_next() => ended??,
            Some(ended) = self.inner.0.join_next() => ended??,
        }
        let drain = async {
            for (servers, stop) in [self.outer, self.inner] {
                stop.cancel();
                servers.join_all().await;
            }
        };
        if tokio::time::timeout(DRAIN_TIME, drain).await.is_err() {
            tracing::warn!("stopping with requests still under way");
        }
        Ok(())
    }
}
