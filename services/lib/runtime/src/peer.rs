//! Calls to another service: balanced over its replicas, authenticated, traced, and with a deadline.

use std::{error::Error, sync::Arc, time::Duration};

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use tokio::time::{Instant, timeout_at};
use tonic::{
    Code, Request, Response, Status,
    metadata::{Ascii, MetadataValue},
    transport::ClientTlsConfig,
};
use tower::ServiceExt;

use crate::{
    Address, Secret,
    line::{Line, Local},
    replicas::Replicas,
    telemetry,
};

const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Peer {
    replicas: Arc<Replicas>,
    authorization: MetadataValue<Ascii>,
    deadline: Duration,
}

/// What a caller shows.
#[derive(Clone)]
pub struct Credentials {
    pub token: Secret,
    pub tls: Option<ClientTlsConfig>,
}

impl Peer {
    pub fn new(addresses: &[Address], Credentials { token, tls }: Credentials) -> anyhow::Result<Self> {
        Self::of(Replicas::at(addresses, tls)?, &token)
    }

    pub fn local(local: Local, token: &Secret) -> anyhow::Result<Self> {
        Self::of(Replicas::local(local), token)
    }

    fn of(replicas: Arc<Replicas>, token: &Secret) -> anyhow::Result<Self> {
        let mut authorization = MetadataValue::try_from(format!("Bearer {}", token.expose()))?;
        authorization.set_sensitive(true);
        Ok(Self { replicas, authorization, deadline: DEADLINE })
    }

    /// The same service, for calls that may take `more` time than usual.
    pub fn with_more_time(&self, more: Duration) -> Self {
        Self { deadline: DEADLINE + more, ..self.clone() }
    }

    /// Sends `message` to the next replica in turn, and to the others if that one cannot be reached.
    /// Every internal call is safe to repeat.
    pub async fn call<M: Clone, R, Fut>(&self, message: M, rpc: impl Fn(Line, Request<M>) -> Fut) -> Result<R, Status>
    where
        Fut: Future<Output = Result<Response<R>, Status>>,
    {
        let replicas = self.replicas.in_order().await;
        let deadline = Instant::now() + self.deadline;
        let mut failure = None;
        for (replica, message) in replicas.iter().zip(std::iter::repeat_n(message, replicas.len())) {
            let Some(left) = deadline.checked_duration_since(Instant::now()) else { break };
            let mut request = Request::new(message);
            request.set_timeout(left);
            request.metadata_mut().insert("authorization", self.authorization.clone());
            telemetry::inject(request.metadata_mut());
            let answer = timeout_at(deadline, rpc(replica.line.clone(), request)).await;
            let status = match answer.unwrap_or_else(|late| Err(Status::from_error(late.into()))) {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) => status,
            };
            // Only an error that arose on this side has a cause. A connection that breaks can show as any code.
            if status.source().is_some() {
                replica.suspect();
            } else if !matches!(
                status.code(),
                Code::Unavailable | Code::Unknown | Code::Cancelled | Code::DeadlineExceeded
            ) {
                return Err(status);
            }
            failure = Some(Status::unavailable(status.message()));
        }
        self.replicas.look_up_again();
        Err(failure.unwrap_or_else(|| Status::unavailable("the service's name has no address")))
    }

    /// Passes an HTTP request on to the next replica. Its body is a stream, so it cannot be tried at another.
    pub async fn relay(&self, request: axum::extract::Request) -> Option<axum::response::Response> {
        let replica = self.replicas.in_order().await.into_iter().next()?;
        let (head, body) = request.into_parts();
        let mut inner = http::Request::builder()
            .method(head.method)
            .uri(head.uri.path_and_query()?.as_str())
            .header(AUTHORIZATION, self.authorization.as_bytes());
        if let Some(kind) = head.headers.get(CONTENT_TYPE) {
            inner = inner.header(CONTENT_TYPE, kind);
        }
        let response = replica.line.clone().oneshot(inner.body(tonic::body::Body::new(body)).ok()?).await;
        Some(response.inspect_err(|_| replica.suspect()).ok()?.map(axum::body::Body::new))
    }
}

/// Calls `$method` of the generated `$client` on a [`Peer`].
#[macro_export]
macro_rules! call {
    ($peer:expr, $client:ident :: $method:ident, $message:expr) => {
        $peer.call($message, |line, request| async move { muster_proto::stub!($client, line).$method(request).await })
    };
}
