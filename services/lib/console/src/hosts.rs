//! Hosts, and why each gets what it gets.

use askama::Template;
use axum::{Form, extract::Query};
use muster_proto::{fleet_service_client::FleetServiceClient, *};
use muster_web::{Figure, Moment};
use prost_types::FieldMask;

use crate::visitor::{PAGE_SIZE, Page, Place, Visitor, call, see};

#[derive(Template)]
#[template(path = "hosts.html")]
struct List {
    page: ListHostsResponse,
}

pub async fn list(visitor: Visitor, Query(place): Query<Place>) -> Page {
    let page = call!(
        visitor,
        FleetServiceClient::list_hosts,
        ListHostsRequest { page_size: PAGE_SIZE, page_token: place.after }
    )
    .await?;
    visitor.page("hosts", "Hosts", List { page })
}

#[derive(Template)]
#[template(path = "host.html")]
struct One {
    host: Host,
    why: ExplainHostResponse,
}

#[derive(serde::Deserialize)]
pub struct Which {
    id: i32,
}

pub async fn show(visitor: Visitor, Query(Which { id }): Query<Which>) -> Page {
    let (found, why) = futures::try_join!(
        call!(visitor, FleetServiceClient::get_host, GetHostRequest { id }),
        call!(visitor, FleetServiceClient::explain_host, ExplainHostRequest { id })
    )?;
    visitor.page("hosts", &format!("Host {id}"), One { host: found.host.unwrap_or_default(), why })
}

#[derive(serde::Deserialize)]
pub struct Order {
    banned: bool,
}

pub async fn change(visitor: Visitor, Query(Which { id }): Query<Which>, Form(Order { banned }): Form<Order>) -> Page {
    let host = Some(Host { id, banned, ..Host::default() });
    let update_mask = Some(FieldMask { paths: vec!["banned".into()] });
    call!(visitor, FleetServiceClient::update_host, UpdateHostRequest { host, update_mask }).await?;
    see(format!("host?id={id}"))
}
