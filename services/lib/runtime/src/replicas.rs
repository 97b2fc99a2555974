//! The replicas of a service: where they are now, and which to try first.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    str::FromStr,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use tokio::sync::{Notify, watch};
use tonic::transport::{ClientTlsConfig, Endpoint};

use crate::line::{Line, Local};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RESOLVE_INTERVAL: Duration = Duration::from_secs(5);
/// After a failed call the names are looked up sooner, but no more often than this.
const MIN_RESOLVE_INTERVAL: Duration = Duration::from_millis(250);
/// A replica that could not be reached is tried last for this long.
const SUSPICION: Duration = Duration::from_secs(3);
/// A machine that vanishes closes no connection, so a silent one is asked.
const PING_INTERVAL: Duration = Duration::from_secs(2);

/// A `host:port`. The host may resolve to many replicas.
#[derive(Debug, Clone)]
pub struct Address(String);

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().rsplit_once(':') {
            Some((host, port)) if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() => {
                Ok(Self(text.trim().to_owned()))
            }
            _ => Err("expected HOST:PORT"),
        }
    }
}

pub(crate) struct Replica {
    pub line: Line,
    failed_at: Mutex<Option<Instant>>,
}

impl Replica {
    fn new(line: Line) -> Arc<Self> {
        Arc::new(Self { line, failed_at: Mutex::default() })
    }

    pub fn suspect(&self) {
        *self.failed_at.lock().expect("no holder panics") = Some(Instant::now());
    }

    fn is_sound(&self) -> bool {
        self.failed_at.lock().expect("no holder panics").is_none_or(|at| at.elapsed() > SUSPICION)
    }
}

#[derive(Default)]
pub(crate) struct Replicas {
    /// Unset until the names have been resolved once.
    known: watch::Sender<Option<Vec<Arc<Replica>>>>,
    turn: AtomicUsize,
    stale: Arc<Notify>,
}

impl Replicas {
    pub fn at(addresses: &[Address], tls: Option<ClientTlsConfig>) -> Result<Arc<Self>, tonic::transport::Error> {
        // Settings that cannot be used are refused now, and not at the first call.
        endpoint(([127, 0, 0, 1], 0).into(), &tls)?;
        let replicas = Arc::default();
        tokio::spawn(follow(addresses.to_vec(), tls, Arc::downgrade(&replicas)));
        Ok(replicas)
    }

    pub fn local(local: Local) -> Arc<Self> {
        Arc::new(Self { known: watch::Sender::new(Some(vec![Replica::new(Line::Local(local))])), ..Self::default() })
    }

    /// Each caller begins with the next one. Those that have lately failed come last.
    pub async fn in_order(&self) -> Vec<Arc<Replica>> {
        let mut resolved = self.known.subscribe();
        let mut all = resolved.wait_for(Option::is_some).await.ok().and_then(|known| known.clone()).unwrap_or_default();
        let suspects = Vec::from_iter(all.extract_if(.., |replica| !replica.is_sound()));
        let first = self.turn.fetch_add(1, Ordering::Relaxed) % all.len().max(1);
        all.rotate_left(first);
        all.extend(suspects);
        all
    }

    pub fn look_up_again(&self) {
        self.stale.notify_one();
    }
}

/// Keeps one channel for each address that the names resolve to. One channel to a name would pin to one replica.
async fn follow(names: Vec<Address>, tls: Option<ClientTlsConfig>, replicas: Weak<Replicas>) {
    let mut channels = BTreeMap::new();
    loop {
        let mut addresses = BTreeSet::new();
        for name in &names {
            addresses.extend(tokio::net::lookup_host(&name.0).await.into_iter().flatten());
        }
        // When the resolver fails, the replicas that were known are the best guess.
        if !addresses.is_empty() {
            channels.retain(|address, _| addresses.contains(address));
        }
        for address in addresses {
            channels.entry(address).or_insert_with(|| {
                let channel = endpoint(address, &tls).expect("these settings have been tried").connect_lazy();
                Replica::new(Line::Remote(channel))
            });
        }
        let Some(replicas) = replicas.upgrade() else { return };
        replicas.known.send_replace(Some(channels.values().cloned().collect()));
        let stale = replicas.stale.clone();
        drop(replicas);
        tokio::time::sleep(MIN_RESOLVE_INTERVAL).await;
        let _ = tokio::time::timeout(RESOLVE_INTERVAL, stale.notified()).await;
    }
}

fn endpoint(address: SocketAddr, tls: &Option<ClientTlsConfig>) -> Result<Endpoint, tonic::transport::Error> {
    let endpoint = match tls {
        Some(tls) => {
            Endpoint::from_shared(format!("https://{address}"))?.tls_config(tls.clone().timeout(CONNECT_TIMEOUT))?
        }
        None => Endpoint::from_shared(format!("http://{address}"))?,
    };
    Ok(endpoint
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(2 * PING_INTERVAL))
}
