//! A volunteer's own hosts, tasks, credit and data.

use askama::Template;
use axum::{
    Form,
    body::Body,
    http::header::{CONTENT_DISPOSITION, CONTENT_TYPE},
    response::IntoResponse,
};
use muster_proto::{site_service_client::SiteServiceClient, *};
use muster_runtime::call;
use muster_web::{Figure, Moment, span};

use super::{
    preferences::venues,
    visitor::{Page, Visitor, see},
};
use crate::attach::within;

#[derive(Template)]
#[template(path = "account.html")]
struct Account<'a> {
    master_url: &'a str,
    venues: Vec<String>,
    profile: Profile,
    work: GetProfileResponse,
}

fn running_time(task: &OwnTask) -> String {
    if task.seconds > 0.0 { span(task.seconds) } else { "–".into() }
}

pub async fn show(visitor: Visitor) -> Page {
    let (profile, work) = visitor.account(true).await?;
    visitor.page(
        "account",
        "Account",
        Account { master_url: &visitor.project.master_url, venues: venues(&profile), profile, work },
    )
}

#[derive(serde::Deserialize)]
pub struct Placing {
    host: i32,
    venue: String,
}

pub async fn place_host(visitor: Visitor, Form(Placing { host, venue }): Form<Placing>) -> Page {
    visitor.edit(EditProfileRequest { host_venues: [(host, venue)].into(), ..Default::default() }).await?;
    see("account?saved")
}

pub async fn export(visitor: Visitor) -> Page {
    within(&visitor.gateway.log_ins, visitor.origin)?;
    visitor.account(false).await?;
    let stretches = futures::stream::try_unfold((visitor, Some(String::new())), async |(visitor, page_token)| {
        let Some(page_token) = page_token else { return Ok::<_, tonic::Status>(None) };
        let stretch = call!(
            visitor.gateway.api,
            SiteServiceClient::export_profile,
            ExportProfileRequest { session: visitor.session.clone(), page_token }
        )
        .await?;
        Ok(Some((stretch.text, (visitor, Some(stretch.next_page_token).filter(|token| !token.is_empty())))))
    });
    Ok((
        [(CONTENT_TYPE, "application/json"), (CONTENT_DISPOSITION, "attachment; filename=\"account.json\"")],
        Body::from_stream(stretches),
    )
        .into_response())
}
