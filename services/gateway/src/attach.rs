//! What a client asks for while it attaches: the project, an account, and the scheduler's address.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{Query, State, rejection::QueryRejection},
    http::StatusCode,
    response::{Html, Response},
};
use muster_boinc::web::{self, ErrorNumber};
use muster_proto::{
    CreateAccountRequest, DescribeProjectRequest, DescribeProjectResponse, Login, LookUpAccountRequest,
    portal_service_client::PortalServiceClient,
};
use muster_runtime::{RateLimit, call};
use tonic::{Code, Status};

use crate::{Gateway, shares::Origin, xml};

#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct AccountQuery {
    email_addr: String,
    passwd_hash: String,
    user_name: String,
}

/// The log-in and the volunteer's name.
fn credentials(query: Result<Query<AccountQuery>, QueryRejection>) -> (Option<Login>, String) {
    // A query that cannot be read lacks an address, and the answer says so.
    let query = query.unwrap_or_default().0;
    (Some(Login { email: query.email_addr, password_hash: query.passwd_hash }), query.user_name)
}

async fn project(gateway: &Gateway) -> Result<DescribeProjectResponse, Status> {
    call!(gateway.api, PortalServiceClient::describe_project, DescribeProjectRequest {}).await
}

pub async fn master_page(State(gateway): State<Arc<Gateway>>) -> Result<Html<String>, StatusCode> {
    let project = project(&gateway).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    Ok(Html(web::master_page(&project, &format!("{}scheduler", project.master_url))))
}

pub async fn project_config(State(gateway): State<Arc<Gateway>>) -> Response {
    answer(project(&gateway).await.map(|project| web::project_config(&project)))
}

pub async fn create_account(
    State(gateway): State<Arc<Gateway>>,
    Extension(origin): Extension<Origin>,
    query: Result<Query<AccountQuery>, QueryRejection>,
) -> Response {
    let (login, name) = credentials(query);
    let created = async {
        within(&gateway.sign_ups, origin)?;
        call!(gateway.api, PortalServiceClient::create_account, CreateAccountRequest { login, name }).await
    }
    .await;
    answer(created.map(|account| web::account(&account.account_key)))
}

pub async fn look_up_account(
    State(gateway): State<Arc<Gateway>>,
    Extension(origin): Extension<Origin>,
    query: Result<Query<AccountQuery>, QueryRejection>,
) -> Response {
    let (login, _) = credentials(query);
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

fn answer(outcome: Result<String, Status>) -> Response {
    xml(outcome.unwrap_or_else(|status| match status.code() {
        Code::InvalidArgument | Code::ResourceExhausted => web::error(ErrorNumber::General, status.message()),
        Code::AlreadyExists => web::error(ErrorNumber::NotUnique, status.message()),
        Code::Unauthenticated => web::error(ErrorNumber::BadPassword, status.message()),
        _ => web::error(ErrorNumber::ProjectDown, "The project is busy or down for maintenance."),
    }))
}
