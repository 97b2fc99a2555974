//! Whoever is looking at a page.

use std::sync::Arc;

use askama::Template;
use axum::{
    extract::FromRequestParts,
    http::request::Parts,
    response::{IntoResponse, Redirect, Response},
};
use muster_proto::{site_service_client::SiteServiceClient, *};
use muster_runtime::call;
use muster_web::{Frame, Notice, SessionCookie, http_code, sentence};
use tonic::{Code, Status};

use crate::{Gateway, shares::Origin};

const COOKIE: SessionCookie = SessionCookie::VOLUNTEER;
const PUBLIC_LINKS: [(&str, &str); 3] = [("leaders", "Leaders"), ("teams", "Teams"), ("status", "Status")];

pub struct Visitor {
    pub gateway: Arc<Gateway>,
    pub project: Arc<DescribeProjectResponse>,
    pub origin: Origin,
    /// Empty if they have no cookie. It may have ended.
    pub session: String,
    /// Why what they have just asked for was refused.
    pub problem: Option<Status>,
    is_saved: bool,
}

pub struct Failure(Status);

pub type Page = Result<Response, Failure>;

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self(status)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        match self.0.code() {
            Code::Unauthenticated => COOKIE.set("", false, "login"),
            _ => Frame { site: "Home", links: &PUBLIC_LINKS, ..Frame::default() }.failure(&self.0),
        }
    }
}

impl FromRequestParts<Arc<Gateway>> for Visitor {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, gateway: &Arc<Gateway>) -> Result<Self, Failure> {
        let origin = *parts.extensions.get().expect("every request has passed the door");
        let session = COOKIE.read(&parts.headers).unwrap_or_default();
        let is_saved = parts.uri.query().is_some_and(|query| query.ends_with("saved"));
        Ok(Self {
            gateway: gateway.clone(),
            project: gateway.project().await?,
            origin,
            session,
            problem: None,
            is_saved,
        })
    }
}

impl Visitor {
    pub fn is_logged_in(&self) -> bool {
        !self.session.is_empty()
    }

    fn credential(&self) -> Option<Credential> {
        Some(Credential { session: self.session.clone(), ..Credential::default() })
    }

    pub async fn account(&self, with_work: bool) -> Result<(Profile, GetProfileResponse), Status> {
        let mut found = call!(
            self.gateway.api,
            SiteServiceClient::get_profile,
            GetProfileRequest { credential: self.credential(), id: 0, with_work }
        )
        .await?;
        Ok((found.profile.take().unwrap_or_default(), found))
    }

    pub async fn edit(&self, changes: EditProfileRequest) -> Result<(), Status> {
        call!(
            self.gateway.api,
            SiteServiceClient::edit_profile,
            EditProfileRequest { credential: self.credential(), ..changes }
        )
        .await
        .map(drop)
    }

    /// Begins a session, or with no `secret` ends one.
    pub fn switch_session(&self, secret: &str, next: &str) -> Page {
        Ok(COOKIE.set(secret, self.project.master_url.starts_with("https:"), next))
    }

    /// For the same form again, with the reason above it.
    pub fn refused(self, status: Status) -> Self {
        Self { problem: Some(status), ..self }
    }

    pub fn page(&self, section: &str, title: &str, body: impl Template) -> Page {
        let own: &[_] = match (self.is_logged_in(), self.project.sign_up()) {
            (true, _) => &[("account", "Account"), ("preferences", "Preferences"), ("settings", "Settings")],
            (false, SignUp::Closed) => &[("login", "Log in")],
            (false, _) => &[("join", "Join"), ("login", "Log in")],
        };
        let head = &if section == "./" {
            muster_boinc::web::scheduler_markers(&format!("{}scheduler", self.project.master_url))
        } else {
            String::new()
        };
        let notice = self
            .problem
            .as_ref()
            .map(sentence)
            .map(Notice::Problem)
            .or(self.is_saved.then(|| Notice::Done("Saved.".into())));
        let (links, is_logged_in) = (&[&PUBLIC_LINKS, own].concat(), self.is_logged_in());
        let page =
            Frame { site: &self.project.name, title, section, links, is_logged_in, head, notice, body: String::new() }
                .around(body);
        Ok((self.problem.as_ref().map_or(page.status(), http_code), page).into_response())
    }
}

pub fn see(page: &str) -> Page {
    Ok(Redirect::to(page).into_response())
}
