//! Whoever is looking at a page, and the calls that are made for them.

use askama::Template;
use axum::{
    extract::FromRequestParts,
    http::request::Parts,
    response::{IntoResponse, Redirect, Response},
};
use muster_proto::{GetCallerRequest, GetCallerResponse, Scope, access_service_client::AccessServiceClient};
use muster_web::{Frame, SessionCookie};
use tonic::{Code, Status, service::Routes};

pub const COOKIE: SessionCookie = SessionCookie::CONSOLE;
pub const SITE: &str = "Muster console";
pub const PAGE_SIZE: u32 = 50;
/// A submitter has the first three.
const LINKS: [(&str, &str); 5] =
    [("batches", "Batches"), ("queues", "Queues"), ("apps", "Apps"), ("hosts", "Hosts"), ("./", "Overview")];

pub struct Visitor {
    pub api: Routes,
    pub secret: String,
    caller: GetCallerResponse,
}

pub struct Failure(Status);

pub type Page = Result<Response, Failure>;

/// Calls a method of the public API as this visitor.
macro_rules! call {
    ($visitor:expr, $client:ident :: $method:ident, $message:expr) => {
        async {
            $client::new($visitor.api.clone())
                .max_decoding_message_size(usize::MAX)
                .$method(muster_proto::with_token(&$visitor.secret, $message))
                .await
                .map(tonic::Response::into_inner)
        }
    };
}
pub(crate) use call;

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        match self.0.code() {
            Code::Unauthenticated => Redirect::to("login").into_response(),
            _ => Frame { site: SITE, links: &LINKS[..3], ..Frame::default() }.failure(&self.0),
        }
    }
}

impl FromRequestParts<Routes> for Visitor {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, api: &Routes) -> Result<Self, Failure> {
        let mut visitor = Self::holding(api, COOKIE.read(&parts.headers).unwrap_or_default());
        visitor.caller = call!(visitor, AccessServiceClient::get_caller, GetCallerRequest {}).await?;
        Ok(visitor)
    }
}

impl Visitor {
    pub fn holding(api: &Routes, secret: String) -> Self {
        Self { api: api.clone(), secret, caller: GetCallerResponse::default() }
    }

    /// Only says which buttons to show. The API decides.
    pub fn has(&self, scope: Scope) -> bool {
        self.caller.scopes().any(|own| own == scope)
    }

    pub fn page(&self, section: &str, title: &str, body: impl Template) -> Page {
        let mut links = Vec::from(&LINKS[..if self.has(Scope::Admin) { LINKS.len() } else { 3 }]);
        links.sort_by_key(|(href, _)| *href != "./");
        Ok(Frame { site: SITE, title, section, links: &links, is_logged_in: true, ..Frame::default() }.around(body))
    }
}

pub fn see(page: impl AsRef<str>) -> Page {
    Ok(Redirect::to(page.as_ref()).into_response())
}

/// Where a list goes on.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct Place {
    pub after: String,
}

/// For the width of a bar.
pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.2}%", 100.0 * part as f64 / whole.max(1) as f64)
}
