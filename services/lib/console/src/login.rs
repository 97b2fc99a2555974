//! Logging in, by a link or with a token, and out.

use askama::Template;
use axum::{
    Form,
    extract::{Query, State},
    http::{HeaderMap, Uri},
    response::{IntoResponse, Response},
};
use muster_proto::{CloseSessionRequest, OpenSessionRequest, access_service_client::AccessServiceClient};
use muster_web::{Frame, Notice, http_code, sentence};
use tonic::{Code, service::Routes};

use crate::visitor::{COOKIE, Page, SITE, Visitor, call};

#[derive(Template)]
#[template(path = "login.html")]
struct Login;

#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct Secret {
    code: String,
}

fn form(notice: Option<Notice>) -> Response {
    Frame { site: SITE, title: "Log in", notice, ..Frame::default() }.around(Login)
}

pub async fn arrive(api: State<Routes>, uri: Uri, headers: HeaderMap, Query(secret): Query<Secret>) -> Response {
    if secret.code.is_empty() { form(None) } else { submit(api, uri, headers, Form(secret)).await }
}

pub async fn submit(
    State(api): State<Routes>,
    uri: Uri,
    headers: HeaderMap,
    Form(Secret { code }): Form<Secret>,
) -> Response {
    let visitor = Visitor::holding(&api, code.trim().into());
    let is_https =
        uri.scheme_str() == Some("https") || headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
    match call!(visitor, AccessServiceClient::open_session, OpenSessionRequest {}).await {
        Ok(session) => COOKIE.set(&session.secret, is_https, "./"),
        Err(status) => {
            let why = if status.code() == Code::Unauthenticated {
                "That link or token is used up, expired or unknown.".into()
            } else {
                sentence(&status)
            };
            (http_code(&status), form(Some(Notice::Problem(why)))).into_response()
        }
    }
}

pub async fn leave(visitor: Visitor) -> Page {
    call!(visitor, AccessServiceClient::close_session, CloseSessionRequest {}).await?;
    Ok(COOKIE.set("", false, "login"))
}
