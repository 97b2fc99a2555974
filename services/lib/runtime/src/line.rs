//! What carries a gRPC call: a connection to a replica, or nothing at all if the service runs in this process.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use futures::{FutureExt, future::BoxFuture};
use tokio::sync::SetOnce;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Status, body::Body, transport::Channel};
use tower::{Service, ServiceExt};
use tracing::Instrument;

use crate::telemetry;

/// The services of this process. They call each other as they start, so a call waits until all of them are there.
#[derive(Clone, Default)]
pub struct Local(pub(crate) Arc<SetOnce<axum::Router>>);

#[derive(Clone)]
pub enum Line {
    Remote(Channel),
    Local(Local),
}

impl Local {
    async fn answer(self, request: http::Request<Body>) -> http::Response<Body> {
        let span = telemetry::span_of_call(&request);
        let call = async move { self.0.wait().await.clone().oneshot(request).await };
        // As over a network, the call ends when its caller gives up, and a panic in it spares the caller.
        match AbortOnDropHandle::new(tokio::spawn(call.instrument(span))).await {
            Ok(Ok(response)) => response.map(Body::new),
            Err(_) => Status::unavailable("the call ended without an answer").into_http(),
        }
    }
}

impl Service<http::Request<Body>> for Line {
    type Response = http::Response<Body>;
    type Error = tonic::transport::Error;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        match self {
            Self::Remote(channel) => channel.poll_ready(context),
            Self::Local(_) => Poll::Ready(Ok(())),
        }
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        match self {
            Self::Remote(channel) => channel.call(request).boxed(),
            Self::Local(local) => local.clone().answer(request).map(Ok).boxed(),
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::routing::get;

    use super::*;

    #[tokio::test]
    async fn a_local_call_waits_for_the_services_and_outlives_their_panic() {
        async fn broken() {
            panic!("as the test means it to")
        }
        let local = Local::default();
        let call = |path| Line::Local(local.clone()).oneshot(http::Request::get(path).body(Body::empty()).unwrap());
        let start = async {
            tokio::task::yield_now().await;
            local.0.set(axum::Router::new().route("/sound", get("")).route("/broken", get(broken))).unwrap();
        };
        let (sound, broken, ()) = tokio::join!(call("/sound"), call("/broken"), start);
        let code = |reply: http::Response<Body>| Status::from_header_map(reply.headers()).map(|status| status.code());
        assert_eq!([code(sound.unwrap()), code(broken.unwrap())], [None, Some(tonic::Code::Unavailable)]);
    }
}
