//! What every request passes first: who is calling, whether they have their share under way already, and the metrics.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Instant,
};

use axum::{
    extract::{ConnectInfo, MatchedPath, Request, State},
    http::HeaderMap,
    middleware::Next,
    response::Response,
};
use ipnet::IpNet;
use muster_runtime::metrics;
use tracing::Instrument;

use crate::shares::{Origin, Shares};

pub struct Door {
    trusted_proxies: Vec<IpNet>,
    shares: Arc<Shares>,
    refusal: fn() -> Response,
}

impl Door {
    pub fn new(trusted_proxies: &[IpNet], limit: usize, refusal: fn() -> Response) -> Arc<Self> {
        Arc::new(Self { trusted_proxies: trusted_proxies.into(), shares: Shares::of(limit), refusal })
    }
}

/// Each proxy appends the address that called it, so the list is believed from its end for as long as proxies are ours.
fn client_address(peer: IpAddr, headers: &HeaderMap, trusted: &[IpNet]) -> IpAddr {
    let mut hops =
        headers.get_all("x-forwarded-for").iter().rev().flat_map(|line| line.to_str().unwrap_or_default().rsplit(','));
    let parse = |hop: &str| hop.parse().or_else(|_| hop.parse().map(|with_port: SocketAddr| with_port.ip())).ok();
    let mut client = peer.to_canonical();
    while trusted.iter().any(|network| network.contains(&client))
        && let Some(before) = hops.next().map(str::trim).and_then(parse)
    {
        client = IpAddr::to_canonical(&before);
    }
    client
}

pub async fn pass(
    State(door): State<Arc<Door>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    route: MatchedPath,
    mut request: Request,
    next: Next,
) -> Response {
    let (started, client, route) =
        (Instant::now(), client_address(peer.ip(), request.headers(), &door.trusted_proxies), route.as_str());
    // Only the route is recorded: queries hold password hashes and permits.
    let span = tracing::info_span!("request", otel.name = route, otel.kind = "server", client.address = %client);
    request.extensions_mut().insert(Origin::from(client));
    let response = match door.shares.enter(client.into()) {
        Some(_place) => next.run(request).instrument(span.clone()).await,
        None => {
            metrics::SHED.with_label_values(&["address"]).inc();
            (door.refusal)()
        }
    };
    metrics::HTTP.with_label_values(&[route, response.status().as_str()]).observe(started.elapsed().as_secs_f64());
    span.in_scope(|| tracing::debug!(%client, %route, status = response.status().as_u16(), "answered"));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forwarded_address_is_believed_only_from_a_trusted_proxy() {
        let trusted = ["10.0.0.0/8".parse().unwrap()];
        for (peer, lines, want) in [
            ("192.0.2.1", &["198.51.100.1"][..], "192.0.2.1"),
            ("10.0.0.1", &[], "10.0.0.1"),
            ("::ffff:10.0.0.1", &["198.51.100.1:4000"], "198.51.100.1"),
            ("10.0.0.1", &["10.9.9.9, 198.51.100.1", "10.0.0.2"], "198.51.100.1"),
            ("10.0.0.1", &["198.51.100.1, unknown"], "10.0.0.1"),
            ("10.0.0.1", &["2001:db8::1"], "2001:db8::1"),
        ] {
            let headers =
                lines.iter().map(|line| ("x-forwarded-for".parse().unwrap(), line.parse().unwrap())).collect();
            assert_eq!(client_address(peer.parse().unwrap(), &headers, &trusted).to_string(), want, "{lines:?}");
        }
    }
}
