//! What every request passes first: who is calling, whether they have their share under way already, and the metrics.

use std::{
    collections::{HashMap, hash_map::Entry},
    net::{IpAddr, Ipv6Addr, SocketAddr},
    sync::{Arc, Mutex},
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

/// One address may have this fraction of the limit: enough for a campus, and not enough to shut others out.
const SHARES: usize = 4;

pub struct Door {
    trusted_proxies: Vec<IpNet>,
    share: usize,
    under_way: Mutex<HashMap<IpAddr, usize>>,
    refusal: fn() -> Response,
}

struct Place<'a>(&'a Door, IpAddr);

impl Door {
    pub fn new(trusted_proxies: &[IpNet], limit: usize, refusal: fn() -> Response) -> Arc<Self> {
        Arc::new(Self {
            trusted_proxies: trusted_proxies.into(),
            share: limit.div_ceil(SHARES),
            under_way: Mutex::default(),
            refusal,
        })
    }

    fn enter(&self, client: IpAddr) -> Option<Place<'_>> {
        // Whoever has one IPv6 address has the 64 bits under it.
        let holder = match client {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            IpAddr::V4(_) => client,
        };
        let mut under_way = self.under_way.lock().expect("no holder panics");
        let count = Some(under_way.entry(holder).or_default()).filter(|count| **count < self.share)?;
        *count += 1;
        Some(Place(self, holder))
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        if let Entry::Occupied(mut count) = self.0.under_way.lock().expect("no holder panics").entry(self.1) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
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
    request: Request,
    next: Next,
) -> Response {
    let (started, client, route) =
        (Instant::now(), client_address(peer.ip(), request.headers(), &door.trusted_proxies), route.as_str());
    // Only the route is recorded: queries hold password hashes and permits.
    let span = tracing::info_span!("request", otel.name = route, otel.kind = "server", client.address = %client);
    let response = match door.enter(client) {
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
