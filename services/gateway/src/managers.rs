//! What account managers, statistics sites and remote submitters call.

use std::sync::Arc;

use axum::{
    Extension, Form, Router,
    body::Body,
    extract::{Path, Query, Request, State, rejection::FormRejection},
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Redirect, Response},
    routing::{any, get},
};
use muster_boinc::managers;
use muster_files::{LATEST_EXPORT, export_key};
use muster_proto::{site_service_client::SiteServiceClient, *};
use muster_runtime::{call, unix_time};
use tonic::{Code, Status};

use crate::{Gateway, attach::answer, shares::Origin};

const MAX_TEAM_IDS: usize = 100;

pub fn routes() -> Router<Arc<Gateway>> {
    let calls = Router::new()
        .route("/am_get_info.php", any(get_info))
        .route("/am_set_info.php", any(set_info))
        .route("/am_set_host_info.php", any(set_host_info))
        .route("/show_user.php", get(show_user))
        .route("/team_lookup.php", get(find_teams))
        .route("/server_status.php", any(server_status))
        .route("/stats/{name}", get(statistics))
        .layer(axum::extract::DefaultBodyLimit::max(64 << 10));
    ["/submit_rpc_handler.php", "/job_file.php", "/get_output.php"]
        .into_iter()
        .fold(calls, |routes, path| routes.route(path, any(relay)))
}

/// The parameters of all these calls.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Fields {
    #[serde(alias = "auth")]
    account_key: String,
    name: Option<String>,
    country: Option<String>,
    url: Option<String>,
    teamid: Option<i32>,
    show_hosts: Option<u8>,
    project_prefs: String,
    consent_name: String,
    consent_flag: Option<u8>,
    email_addr: String,
    password_hash: String,
    global_prefs: String,
    hostid: i32,
    venue: String,
    userid: i32,
    team_id: i32,
    team_ids: String,
    team_name: String,
}

type Given = Result<Form<Fields>, FormRejection>;

fn fields(given: Given) -> Result<Fields, Status> {
    given.map(|form| form.0).map_err(|why| Status::invalid_argument(why.body_text()))
}

/// BOINC's tools take a key that is not known for a record that is not found.
async fn reply(outcome: impl Future<Output = Result<String, Status>>) -> Response {
    answer(outcome.await.map_err(|status| {
        if status.code() == Code::Unauthenticated { Status::not_found("No account has this key.") } else { status }
    }))
}

impl Fields {
    fn credential(&self) -> Option<Credential> {
        Some(Credential { account_key: self.account_key.clone(), ..Credential::default() })
    }

    async fn profile(&self, gateway: &Gateway) -> Result<Profile, Status> {
        let found = call!(
            gateway.api,
            SiteServiceClient::get_profile,
            GetProfileRequest { credential: self.credential(), ..Default::default() }
        )
        .await?;
        Ok(found.profile.unwrap_or_default())
    }
}

async fn get_info(State(gateway): State<Arc<Gateway>>, given: Given) -> Response {
    reply(async { Ok(managers::info(&fields(given)?.profile(&gateway).await?)) }).await
}

async fn set_info(State(gateway): State<Arc<Gateway>>, given: Given) -> Response {
    reply(async {
        let given = fields(given)?;
        if !given.email_addr.is_empty() || !given.password_hash.is_empty() {
            return Err(Status::invalid_argument(
                "An account key cannot change the email address or the password. Use the project's pages.",
            ));
        }
        if !given.global_prefs.is_empty() {
            return Err(Status::invalid_argument("This project keeps no computing preferences."));
        }
        let preferences =
            muster_boinc::preferences::read(&given.project_prefs, &given.profile(&gateway).await?.preferences, |_| {
                None
            });
        let preferences = preferences.map_err(|why| Status::invalid_argument(format!("project_prefs, {why}")))?.venues;
        let consent = |name| given.consent_flag.filter(|_| given.consent_name == name).map(|flag| flag > 0);
        let changes = EditProfileRequest {
            credential: given.credential(),
            is_public: consent("STATSEXPORT"),
            accepts_terms: consent("ENROLL") == Some(true),
            shows_hosts: given.show_hosts.map(|flag| flag > 0),
            name: given.name.filter(|name| !name.is_empty()),
            country: given.country,
            url: given.url,
            team_id: given.teamid,
            preferences,
            ..Default::default()
        };
        call!(gateway.api, SiteServiceClient::edit_profile, changes)
            .await
            .map(|_| managers::success("am_set_info_reply"))
    })
    .await
}

async fn set_host_info(State(gateway): State<Arc<Gateway>>, given: Given) -> Response {
    reply(async {
        let given = fields(given)?;
        let changes = EditProfileRequest {
            credential: given.credential(),
            host_venues: [(given.hostid, given.venue)].into(),
            ..Default::default()
        };
        call!(gateway.api, SiteServiceClient::edit_profile, changes)
            .await
            .map(|_| managers::success("am_set_host_info_reply"))
    })
    .await
}

async fn show_user(State(gateway): State<Arc<Gateway>>, given: Given) -> Response {
    reply(async {
        let given = fields(given)?;
        let request = GetProfileRequest {
            credential: given.credential().filter(|_| !given.account_key.is_empty()),
            id: given.userid,
            with_work: true,
        };
        Ok(managers::user(&call!(gateway.api, SiteServiceClient::get_profile, request).await?, unix_time()))
    })
    .await
}

async fn find_teams(
    State(gateway): State<Arc<Gateway>>,
    Extension(origin): Extension<Origin>,
    given: Given,
) -> Response {
    reply(async {
        let given = fields(given)?;
        if given.team_id != 0 {
            let found = gateway.teams(given.team_id, "", origin).await?;
            return Ok(managers::team(
                found.teams.first().ok_or_else(|| Status::not_found("There is no such team."))?,
                unix_time(),
            ));
        }
        let mut ids = Vec::from_iter(
            given.team_ids.split(',').filter_map(|id| id.trim().parse().ok()).filter(|&id| id > 0).take(MAX_TEAM_IDS),
        );
        ids.extend(given.team_ids.is_empty().then_some(0));
        let mut teams = Vec::new();
        for id in ids {
            teams.extend_from_slice(&gateway.teams(id, &given.team_name, origin).await?.teams);
        }
        Ok(managers::teams(&teams, unix_time()))
    })
    .await
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Wanted {
    xml: String,
    counts: String,
}

async fn server_status(State(gateway): State<Arc<Gateway>>, Query(wanted): Query<Wanted>) -> Response {
    let render = match wanted {
        _ if !wanted.counts.is_empty() => managers::job_counts,
        _ if !wanted.xml.is_empty() => managers::server_status,
        _ => return Redirect::to("status").into_response(),
    };
    answer(gateway.server().await.map(|server| render(&server)))
}

async fn statistics(State(gateway): State<Arc<Gateway>>, Path(name): Path<String>) -> Result<Response, StatusCode> {
    muster_model::check_plain_name("name", &name).map_err(|_| StatusCode::NOT_FOUND)?;
    let content = async {
        gateway.files.read_whole(&export_key(&gateway.files.read_text(LATEST_EXPORT).await?, &name), None).await
    };
    let kind = if name.ends_with(".gz") { "application/gzip" } else { "text/xml; charset=utf-8" };
    Ok(([(CONTENT_TYPE, kind)], Body::from_stream(content.await.map_err(crate::download::status_of)?)).into_response())
}

/// Remote job submission is the api's, like all that submitters do.
async fn relay(State(gateway): State<Arc<Gateway>>, request: Request) -> Result<Response, StatusCode> {
    gateway.api.relay(request).await.ok_or(StatusCode::SERVICE_UNAVAILABLE)
}
