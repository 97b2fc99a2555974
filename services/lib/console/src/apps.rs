//! Apps, and how often their versions go wrong.

use askama::Template;
use axum::{Form, extract::Query};
use muster_proto::{app_service_client::AppServiceClient, *};
use muster_web::{Figure, span};

use crate::visitor::{PAGE_SIZE, Page, Place, Visitor, call, see};

#[derive(Template)]
#[template(path = "apps.html")]
struct List {
    page: ListAppsResponse,
}

fn deadline(app: &App) -> String {
    span(app.deadline.unwrap_or_default().seconds as f64)
}

pub async fn list(visitor: Visitor, Query(place): Query<Place>) -> Page {
    let page =
        call!(visitor, AppServiceClient::list_apps, ListAppsRequest { page_size: PAGE_SIZE, page_token: place.after })
            .await?;
    visitor.page("apps", "Apps", List { page })
}

#[derive(Template)]
#[template(path = "app.html")]
struct One {
    name: String,
    found: GetAppResponse,
    may_change: bool,
}

/// The percentage of a version's copies that failed, were wrong or were late, if any has ended.
fn error_rate(version: &AppVersion) -> Option<f64> {
    let bad = version.failed_copies + version.invalid_copies + version.late_copies;
    (bad + version.valid_copies > 0).then(|| 100.0 * bad as f64 / (bad + version.valid_copies) as f64)
}

#[derive(serde::Deserialize)]
pub struct Which {
    name: String,
}

pub async fn show(visitor: Visitor, Query(Which { name }): Query<Which>) -> Page {
    let mut found = call!(visitor, AppServiceClient::get_app, GetAppRequest { name: name.clone() }).await?;
    found.versions.reverse();
    visitor.page("apps", &name.clone(), One { name, found, may_change: visitor.has(Scope::Apps) })
}

#[derive(serde::Deserialize)]
pub struct Order {
    number: u32,
    platform: String,
    plan_class: String,
    deprecate: bool,
}

pub async fn change(visitor: Visitor, Query(Which { name }): Query<Which>, Form(order): Form<Order>) -> Page {
    let state = if order.deprecate { VersionState::Deprecated } else { VersionState::Active };
    let request = SetVersionStateRequest {
        app: name.clone(),
        number: order.number,
        platform: order.platform,
        plan_class: Some(order.plan_class),
        state: state.into(),
    };
    call!(visitor, AppServiceClient::set_version_state, request).await?;
    see(format!("app?name={name}"))
}
