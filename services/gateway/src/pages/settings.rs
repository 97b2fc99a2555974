//! A volunteer's name and consent, their password and keys, and the end of their account.

use askama::Template;
use axum::Form;
use muster_proto::{EditProfileRequest, Profile, SecureAccountRequest, site_service_client::SiteServiceClient};
use muster_runtime::call;

use super::visitor::{Page, Visitor, see};
use crate::attach::within;

#[derive(Template)]
#[template(path = "settings.html")]
struct Settings<'a> {
    profile: Profile,
    terms: &'a str,
}

pub async fn show(visitor: Visitor) -> Page {
    let (profile, _) = visitor.account(false).await?;
    visitor.page("settings", "Settings", Settings { profile, terms: &visitor.project.terms })
}

/// A box that is ticked, or a button that is pressed, is not empty.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct Fields {
    name: String,
    country: String,
    public: String,
    terms: String,
    password: String,
    new_email: String,
    new_password: String,
    replace_keys: String,
    delete: String,
}

pub async fn save(visitor: Visitor, Form(fields): Form<Fields>) -> Page {
    let changes = EditProfileRequest {
        name: Some(fields.name),
        country: Some(fields.country),
        is_public: Some(!fields.public.is_empty()),
        accepts_terms: !fields.terms.is_empty(),
        ..Default::default()
    };
    match visitor.edit(changes).await {
        Ok(()) => see("settings?saved"),
        Err(status) => show(visitor.refused(status)).await,
    }
}

pub async fn secure(visitor: Visitor, Form(fields): Form<Fields>) -> Page {
    within(&visitor.gateway.log_ins, visitor.origin)?;
    let (replace_keys, delete) = (!fields.replace_keys.is_empty(), !fields.delete.is_empty());
    let Fields { password, new_email, new_password, .. } = fields;
    let request = SecureAccountRequest {
        session: visitor.session.clone(),
        password,
        new_email,
        new_password,
        replace_keys,
        delete,
    };
    match call!(visitor.gateway.api, SiteServiceClient::secure_account, request).await {
        Ok(_) if delete => visitor.switch_session("", "./"),
        Ok(_) => see("settings?saved"),
        Err(status) => show(visitor.refused(status)).await,
    }
}
