//! What a client asks for while it attaches: the project, an account, and the scheduler's address.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{Query, State, rejection::QueryRejection},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use muster_boinc::web::{self, ErrorNumber};
use muster_proto::{CreateAccountRequest, Login, LookUpAccountRequest, portal_service_client::PortalServiceClient};
use muster_runtime::{RateLimit, call};
use tonic::{Code, Status};

use crate::{Gateway, shares::Origin, xml};

#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct AccountQuery {
    email_addr: String,
    passwd_hash: String,
    user_name: String,
    invite_code: String,
    consent_flag: String,
}

impl AccountQuery {
    fn login(&self) -> Option<Login> {
        Some(Login { email: self.email_addr.clone(), password_hash: self.passwd_hash.clone(), ..Login::default() })
    }
}

pub async fn notices(State(gateway): State<Arc<Gateway>>) -> Response {
    gateway
        .project()
        .await
        .map(|project| xml(web::notices(&project)))
        .map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
        .into_response()
}

pub async fn project_config(State(gateway): State<Arc<Gateway>>) -> Response {
    answer(gateway.project().await.map(|project| web::project_config(&project)))
}

pub async fn create_account(
    State(gateway): State<Arc<Gateway>>,
    Extension(origin): Extension<Origin>,
    query: Result<Query<AccountQuery>, QueryRejection>,
) -> Response {
    // A query that cannot be read lacks an address, and the answer says so.
    let Query(query) = query.unwrap_or_default();
    let request = CreateAccountRequest {
        login: query.login(),
        name: query.user_name,
        invitation: query.invite_code,
        accepts_terms: query.consent_flag == "1",
        is_public: false,
    };
    let created = async {
        within(&gateway.sign_ups, origin)?;
        call!(gateway.api, PortalServiceClient::create_account, request).await
    }
    .await;
    answer(created.map(|account| web::account(&account.account_key)))
}

pub async fn look_up_account(
    State(gateway): State<Arc<Gateway>>,
    Extension(origin): Extension<Origin>,
    query: Result<Query<AccountQuery>, QueryRejection>,
) -> Response {
    let login = query.unwrap_or_default().login();
    let found = async {
        within(&gateway.log_ins, origin)?;
        call!(gateway.api, PortalServiceClient::look_up_account, LookUpAccountRequest { login }).await
    }
    .await;
    answer(found.map(|account| web::account(&account.account_key)))
}

pub fn within(limit: &RateLimit<Origin>, origin: Origin) -> Result<(), Status> {
    if limit.allows(&origin) {
        return Ok(());
    }
    muster_runtime::metrics::SHED.with_label_values(&["rate"]).inc();
    Err(Status::resource_exhausted("There have been too many attempts from your network. Try again in a minute."))
}

pub fn answer(outcome: Result<String, Status>) -> Response {
    xml(outcome.unwrap_or_else(|status| match status.code() {
        Code::InvalidArgument | Code::ResourceExhausted => web::error(ErrorNumber::General, status.message()),
        Code::AlreadyExists => web::error(ErrorNumber::NotUnique, status.message()),
        Code::PermissionDenied => web::error(ErrorNumber::CreationDisabled, status.message()),
        Code::NotFound => web::error(ErrorNumber::NotFound, status.message()),
        Code::Unauthenticated => web::error(ErrorNumber::BadPassword, status.message()),
        _ => web::error(ErrorNumber::ProjectDown, "The project is busy or down for maintenance."),
    }))
}
