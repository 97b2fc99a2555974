//! Calls to another service: balanced over its replicas, authenticated, traced, and with a deadline.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    str::FromStr,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use tokio::sync::watch;
use tonic::{
    Code, Request, Response, Status,
    metadata::{Ascii, MetadataValue},
    transport::{Channel, Endpoint},
};

use crate::{Secret, telemetry};

const DEADLINE: Duration = Duration::from_secs(20);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RESOLVE_INTERVAL: Duration = Duration::from_secs(10);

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

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self(address.to_string())
    }
}

#[derive(Clone)]
pub struct Peer(Arc<Replicas>, Duration);

struct Replicas {
    /// Unset until the names have been resolved once.
    channels: watch::Sender<Option<Arc<[Channel]>>>,
    turn: AtomicUsize,
    authorization: MetadataValue<Ascii>,
}

impl Peer {
    pub fn new(addresses: &[Address], token: &Secret) -> anyhow::Result<Self> {
        let mut authorization = MetadataValue::try_from(format!("Bearer {}", token.expose()))?;
        authorization.set_sensitive(true);
        let replicas = Arc::new(Replicas { channels: watch::Sender::new(None), turn: 0.into(), authorization });
        tokio::spawn(follow(addresses.to_vec(), Arc::downgrade(&replicas)));
        Ok(Self(replicas, DEADLINE))
    }

    /// The same service, for calls that may take `more` time than usual.
    pub fn with_more_time(&self, more: Duration) -> Self {
        Self(self.0.clone(), DEADLINE + more)
    }

    /// Sends `message` to the next replica in turn, and to the others if that one cannot be reached.
    /// Every internal call is safe to repeat.
    pub async fn call<M: Clone, R, Fut>(
        &self,
        message: M,
        rpc: impl Fn(Channel, Request<M>) -> Fut,
    ) -> Result<R, Status>
    where
        Fut: Future<Output = Result<Response<R>, Status>>,
    {
        let channels = self.channels().await;
        let first = self.0.turn.fetch_add(1, Ordering::Relaxed);
        let mut failure = None;
        for (attempt, message) in std::iter::repeat_n(message, channels.len()).enumerate() {
            let mut request = Request::new(message);
            request.set_timeout(self.1);
            request.metadata_mut().insert("authorization", self.0.authorization.clone());
            telemetry::inject(request.metadata_mut());
            match rpc(channels[first.wrapping_add(attempt) % channels.len()].clone(), request).await {
                Ok(response) => return Ok(response.into_inner()),
                // A connection that breaks during a call shows as one of the last two.
                Err(status) if matches!(status.code(), Code::Unavailable | Code::Unknown | Code::Cancelled) => {
                    failure = Some(Status::unavailable(status.message()));
                }
                Err(status) => return Err(status),
            }
        }
        Err(failure.unwrap_or_else(|| Status::unavailable("the service's name has no address")))
    }

    async fn channels(&self) -> Arc<[Channel]> {
        if let Some(channels) = &*self.0.channels.borrow() {
            return channels.clone();
        }
        let mut resolved = self.0.channels.subscribe();
        resolved.wait_for(Option::is_some).await.ok().and_then(|channels| channels.clone()).unwrap_or_default()
    }
}

/// Keeps one channel for each address that the names resolve to. One channel to a name would pin to one replica.
async fn follow(names: Vec<Address>, replicas: Weak<Replicas>) {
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
            channels.entry(address).or_insert_with(|| connect(address));
        }
        let Some(replicas) = replicas.upgrade() else { return };
        replicas.channels.send_replace(Some(channels.values().cloned().collect()));
        drop(replicas);
        tokio::time::sleep(if channels.is_empty() { CONNECT_TIMEOUT } else { RESOLVE_INTERVAL }).await;
    }
}

fn connect(address: SocketAddr) -> Channel {
    let endpoint = Endpoint::from_shared(format!("http://{address}")).expect("a socket address makes a valid URI");
    endpoint.connect_timeout(CONNECT_TIMEOUT).connect_lazy()
}

/// Calls `$method` of the generated `$client` on a [`Peer`].
#[macro_export]
macro_rules! call {
    ($peer:expr, $client:ident :: $method:ident, $message:expr) => {
        $peer.call(
            $message,
            |channel, request| async move { muster_proto::stub!($client, channel).$method(request).await },
        )
    };
}
