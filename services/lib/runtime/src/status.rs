//! The status port: gRPC health and `/metrics`. It has no TLS and takes no token, since a kubelet's probe has neither.

use axum::routing::get;
use tokio::net::TcpListener;
use tonic::{
    service::Routes,
    transport::{Server, server::TcpIncoming},
};
use tonic_health::{ServingStatus, server::HealthReporter};

/// This service is healthy for as long as the process answers. The unnamed one says whether to send it calls.
const LIVE: &str = "live";

#[derive(Clone)]
pub struct Readiness(HealthReporter);

impl Readiness {
    pub async fn set(&self, ready: bool) {
        self.0.set_service_status("", if ready { ServingStatus::Serving } else { ServingStatus::NotServing }).await;
    }
}

/// Serves until the process ends, and is not ready until told so.
pub async fn serve(listener: TcpListener) -> Readiness {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_service_status(LIVE, ServingStatus::Serving).await;
    let readiness = Readiness(reporter);
    readiness.set(false).await;
    let metrics = async || ([(http::header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], crate::metrics::render());
    let routes = Routes::new(health).into_axum_router().route("/metrics", get(metrics));
    let server = Server::builder().accept_http1(true).add_routes(routes.into());
    tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
    readiness
}
