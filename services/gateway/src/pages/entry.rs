//! Signing up, logging in and out, and new passwords.

use askama::Template;
use axum::{Form, extract::Query};
use muster_proto::{portal_service_client::PortalServiceClient, site_service_client::SiteServiceClient, *};
use muster_runtime::call;
use tonic::Status;

use super::visitor::{Page, Visitor};
use crate::attach::within;

/// The fields of all these forms. A box that is ticked is not empty.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct Fields {
    name: String,
    email: String,
    password: String,
    code: String,
    terms: String,
    public: String,
}

impl Fields {
    fn login(&self) -> Option<Login> {
        Some(Login { email: self.email.clone(), password: self.password.clone(), ..Login::default() })
    }
}

#[derive(Template)]
#[template(path = "join.html")]
struct Join<'a> {
    project: &'a DescribeProjectResponse,
    fields: Fields,
}

pub async fn join_form(visitor: Visitor, Query(fields): Query<Fields>) -> Page {
    visitor.page("join", "Join", Join { project: &visitor.project, fields })
}

pub async fn join(visitor: Visitor, Form(fields): Form<Fields>) -> Page {
    let created = async {
        let (accepts_terms, is_public) = (!fields.terms.is_empty(), !fields.public.is_empty());
        if !accepts_terms && !visitor.project.terms.is_empty() {
            return Err(Status::invalid_argument("To join, you must accept the terms."));
        }
        within(&visitor.gateway.sign_ups, visitor.origin)?;
        let request = CreateAccountRequest {
            login: fields.login(),
            name: fields.name.clone(),
            invitation: fields.code.clone(),
            accepts_terms,
            is_public,
        };
        call!(visitor.gateway.api, PortalServiceClient::create_account, request).await
    };
    match created.await {
        Ok(account) => visitor.switch_session(&account.session, "account"),
        Err(status) => join_form(visitor.refused(status), Query(fields)).await,
    }
}

#[derive(Template)]
#[template(path = "login.html")]
struct LogIn {
    fields: Fields,
}

pub async fn login_form(visitor: Visitor, Query(fields): Query<Fields>) -> Page {
    visitor.page("login", "Log in", LogIn { fields })
}

pub async fn log_in(visitor: Visitor, Form(fields): Form<Fields>) -> Page {
    let found = async {
        within(&visitor.gateway.log_ins, visitor.origin)?;
        call!(visitor.gateway.api, PortalServiceClient::look_up_account, LookUpAccountRequest { login: fields.login() })
            .await
    };
    match found.await {
        Ok(account) => visitor.switch_session(&account.session, "account"),
        Err(status) => login_form(visitor.refused(status), Query(fields)).await,
    }
}

pub async fn log_out(visitor: Visitor) -> Page {
    call!(visitor.gateway.api, SiteServiceClient::log_out, LogOutRequest { session: visitor.session.clone() }).await?;
    visitor.switch_session("", "./")
}

#[derive(Template)]
#[template(path = "reset.html")]
struct Reset {
    code: String,
    sends_mail: bool,
    has_asked: bool,
}

fn reset_page(visitor: &Visitor, code: String, has_asked: bool) -> Page {
    visitor.page("login", "New password", Reset { code, sends_mail: visitor.project.sends_mail, has_asked })
}

pub async fn reset_form(visitor: Visitor, Query(fields): Query<Fields>) -> Page {
    reset_page(&visitor, fields.code, false)
}

/// With a code it sets the password, and without one it asks for a link.
pub async fn reset(visitor: Visitor, Form(Fields { code, email, password, .. }): Form<Fields>) -> Page {
    within(&visitor.gateway.log_ins, visitor.origin)?;
    let api = &visitor.gateway.api;
    let outcome = match code.is_empty() {
        true => call!(api, SiteServiceClient::request_reset, RequestResetRequest { email }).await.map(|_| None),
        false => call!(api, SiteServiceClient::reset_password, ResetPasswordRequest { code: code.clone(), password })
            .await
            .map(Some),
    };
    match outcome {
        Ok(Some(done)) => visitor.switch_session(&done.session, "account?saved"),
        Ok(None) => reset_page(&visitor, code, true),
        Err(status) => reset_page(&visitor.refused(status), code, false),
    }
}
