//! Takes connections, and ends those that say nothing.

use std::{sync::Arc, time::Duration};
use tokio_io_timeout::TimeoutWriter;

use axum::{Router, extract::ConnectInfo};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use ipnet::IpNet;
use muster_runtime::metrics::SHED;
use tokio::{net::TcpListener, sync::Semaphore};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::ServiceExt;

use crate::shares::Shares;

const MAX_CONNECTIONS: usize = 16_384;
/// For a request's head, and so also between requests. Proxies usually keep a connection for a minute.
const HEAD_TIME: Duration = Duration::from_secs(75);
/// Also the limit on a request's head.
const BUFFER_BYTES: usize = 64 << 10;

/// Serves until `stop`, then finishes the requests that are under way.
pub async fn serve(mut listener: TcpListener, router: Router, proxies: Vec<IpNet>, stop: CancellationToken) {
    let (open, shares, connections) =
        (Arc::new(Semaphore::new(MAX_CONNECTIONS)), Shares::of(MAX_CONNECTIONS), TaskTracker::new());
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(BUFFER_BYTES);
    while let Some((socket, peer)) = stop.run_until_cancelled(axum::serve::Listener::accept(&mut listener)).await {
        let is_proxy = proxies.iter().any(|network| network.contains(&peer.ip().to_canonical()));
        let place = if is_proxy { Some(None) } else { shares.enter(peer.ip().into()).map(Some) };
        let Some(held) = place.zip(open.clone().try_acquire_owned().ok()) else {
            SHED.with_label_values(&["connection"]).inc();
            continue;
        };
        let _ = socket.set_nodelay(true);
        let service = router.clone().map_request(move |mut request: hyper::Request<hyper::body::Incoming>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            if let Some(local) = crate::paths::local(request.uri()) {
                *request.uri_mut() = local;
            }
            request
        });
        let mut writer = TimeoutWriter::new(socket);
        writer.set_timeout(Some(crate::SILENCE));
        let (connection, stop) = (
            http.serve_connection(TokioIo::new(Box::pin(writer)), TowerToHyperService::new(service)),
            stop.child_token(),
        );
        connections.spawn(async move {
            let (_held, mut connection) = (held, std::pin::pin!(connection));
            if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        });
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}
