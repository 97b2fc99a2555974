//! Calls to another service: balanced over its replicas, authenticated, traced, and with a deadline.

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use std::{
    collections::{BTreeMap, BTreeSet},
    error::Error,
    net::SocketAddr,
    str::FromStr,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use tokio::sync::{Notify, watch};
use tonic::{
    Code, Request, Response, Status,
    metadata::{Ascii, MetadataValue},
    transport::{Channel, ClientTlsConfig, Endpoint},
};

use crate::{Secret, telemetry};

const DEADLINE: Duration = Duration::from_secs(20);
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

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self(address.to_string())
    }
}

#[derive(Clone)]
pub struct Peer(Arc<Replicas>, Duration);

/// What a caller shows.
#[derive(Clone)]
pub struct Credentials {
    pub token: Secret,
    pub tls: Option<ClientTlsConfig>,
}

struct Replica {
    channel: Channel,
    failed_at: Mutex<Option<Instant>>,
}

struct Replicas {
    /// Unset until the names have been resolved once.
    known: watch::Sender<Option<Vec<Arc<Replica>>>>,
    turn: AtomicUsize,
    authorization: MetadataValue<Ascii>,
    stale: Arc<Notify>,
}

impl Peer {
    pub fn new(addresses: &[Address], Credentials { token, tls }: Credentials) -> anyhow::Result<Self> {
        let mut authorization = MetadataValue::try_from(format!("Bearer {}", token.expose()))?;
        authorization.set_sensitive(true);
        // Settings that cannot be used are refused now, and not at the first call.
        endpoint(([127, 0, 0, 1], 0).into(), &tls)?;
        let replicas = Arc::new(Replicas {
            known: watch::Sender::new(None),
            turn: 0.into(),
            authorization,
            stale: Arc::default(),
        });
        tokio::spawn(follow(addresses.to_vec(), tls, Arc::downgrade(&replicas)));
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
        let (replicas, mut failure) = (self.in_order().await, None);
        let deadline = Instant::now() + self.1;
        for (replica, message) in replicas.iter().zip(std::iter::repeat_n(message, replicas.len())) {
            let mut request = Request::new(message);
            let Some(left) = deadline.checked_duration_since(Instant::now()) else { break };
            request.set_timeout(left);
            request.metadata_mut().insert("authorization", self.0.authorization.clone());
            telemetry::inject(request.metadata_mut());
            match rpc(replica.channel.clone(), request).await {
                Ok(response) => return Ok(response.into_inner()),
                // Only an error that arose on this side has a cause. A connection that breaks can show as any code.
                Err(status)
                    if status.source().is_some()
                        || matches!(
                            status.code(),
                            Code::Unavailable | Code::Unknown | Code::Cancelled | Code::DeadlineExceeded
                        ) =>
                {
                    if status.source().is_some() {
                        *replica.failed_at.lock().expect("no holder panics") = Some(Instant::now());
                    }
                    failure = Some(Status::unavailable(status.message()));
                }
                Err(status) => return Err(status),
            }
        }
        self.0.stale.notify_one();
        Err(failure.unwrap_or_else(|| Status::unavailable("the service's name has no address")))
    }

    /// Passes an HTTP request on to the next replica. Its body is a stream, so it cannot be tried at another.
    pub async fn relay(&self, request: axum::extract::Request) -> Option<axum::response::Response> {
        let (replica, (head, body)) = (self.in_order().await.into_iter().next()?, request.into_parts());
        let mut inner = http::Request::builder()
            .method(head.method)
            .uri(head.uri.path_and_query()?.as_str())
            .header(AUTHORIZATION, self.0.authorization.as_bytes());
        if let Some(kind) = head.headers.get(CONTENT_TYPE) {
            inner = inner.header(CONTENT_TYPE, kind);
        }
        let response =
            tower::ServiceExt::oneshot(replica.channel.clone(), inner.body(tonic::body::Body::new(body)).ok()?).await;
        if response.is_err() {
            *replica.failed_at.lock().expect("no holder panics") = Some(Instant::now());
        }
        Some(response.ok()?.map(axum::body::Body::new))
    }

    async fn in_order(&self) -> Vec<Arc<Replica>> {
        let mut resolved = self.0.known.subscribe();
        let known = resolved.wait_for(Option::is_some).await.ok().and_then(|known| known.clone()).unwrap_or_default();
        let is_sound = |replica: &Arc<Replica>| {
            replica.failed_at.lock().expect("no holder panics").is_none_or(|at| at.elapsed() > SUSPICION)
        };
        let (mut sound, suspect): (Vec<_>, Vec<_>) = known.into_iter().partition(is_sound);
        let first = self.0.turn.fetch_add(1, Ordering::Relaxed) % sound.len().max(1);
        sound.rotate_left(first);
        sound.extend(suspect);
        sound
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
                Arc::new(Replica { channel, failed_at: Mutex::default() })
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
