//! Serves gRPC with health, reflection and tracing, until told to stop.

use std::convert::Infallible;

use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;
use tonic::{
    Request, Status,
    body::Body,
    metadata::MetadataMap,
    server::NamedService,
    service::{RoutesBuilder, interceptor::InterceptedService},
    transport::{Server, ServerTlsConfig, server::TcpIncoming},
};
use tonic_health::ServingStatus;
use tower::Service;

use crate::{Secret, telemetry};

/// A generated tonic server.
pub trait GrpcService:
    Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible, Future: Send + 'static>
    + NamedService
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<S> GrpcService for S where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible, Future: Send + 'static>
        + NamedService
        + Clone
        + Send
        + Sync
        + 'static
{
}

/// The services of one listener.
#[derive(Default)]
pub struct Services {
    routes: RoutesBuilder,
    names: Vec<&'static str>,
    pub tls: Option<ServerTlsConfig>,
}

/// The token that a call carries.
pub fn bearer(metadata: &MetadataMap) -> Option<&str> {
    metadata.get("authorization")?.to_str().ok()?.strip_prefix("Bearer ")
}

impl Services {
    /// Adds a service that checks its callers itself.
    pub fn add_public<S: GrpcService>(&mut self, service: S) {
        self.routes.add_service(service);
        self.names.push(S::NAME);
    }

    /// Adds a service that only other services may call.
    pub fn add_internal<S: GrpcService>(&mut self, service: S, token: &Secret) {
        let token = token.clone();
        let check = move |request: Request<()>| match bearer(request.metadata()) {
            Some(offered) if token.matches(offered) => Ok(request),
            // Not UNAUTHENTICATED, which a gateway would pass on to the volunteer as a bad account key.
            _ => Err(Status::permission_denied("this call needs the service token")),
        };
        self.routes.add_service(InterceptedService::new(service, check));
        self.names.push(S::NAME);
    }

    /// Answers calls until `stop`, then finishes those under way.
    pub async fn serve(mut self, listener: TcpListener, stop: CancellationToken) -> anyhow::Result<()> {
        let (health, health_service) = tonic_health::server::health_reporter();
        let reflection = || {
            let all = tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(muster_proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .with_service_name("grpc.health.v1.Health");
            self.names.iter().fold(all, |builder, name| builder.with_service_name(*name))
        };
        self.routes.add_service(health_service);
        self.routes.add_service(reflection().build_v1()?).add_service(reflection().build_v1alpha()?);
        for name in &self.names {
            health.set_service_status(name, ServingStatus::Serving).await;
        }
        let stopping = async {
            stop.cancelled().await;
            for name in self.names.iter().chain(&[""]) {
                health.set_service_status(name, ServingStatus::NotServing).await;
            }
        };
        self.tls
            .map_or_else(|| Ok(Server::builder()), |tls| Server::builder().tls_config(tls))?
            .trace_fn(telemetry::span_of_call)
            .add_routes(self.routes.routes())
            .serve_with_incoming_shutdown(TcpIncoming::from(listener).with_nodelay(Some(true)), stopping)
            .await?;
        Ok(())
    }
}

/// A token that is cancelled on SIGINT or SIGTERM.
pub fn stop_on_signal() -> std::io::Result<CancellationToken> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let stop = CancellationToken::new();
    let guard = stop.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        drop(guard);
    });
    Ok(stop)
}
