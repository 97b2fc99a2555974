//! The volunteers' pages.

mod account;
mod community;
mod entry;
mod preferences;
mod settings;
mod visitor;

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    http::Uri,
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};
pub use community::Public;

use crate::Gateway;

pub fn routes() -> Router<Arc<Gateway>> {
    let pages = Router::new()
        .route("/", get(community::home))
        .route("/status", get(community::status))
        .route("/leaders", get(community::leaders))
        .route("/teams", get(community::teams).post(community::found_team))
        .route("/team", get(community::team).post(community::join_team))
        .route("/join", get(entry::join_form).post(entry::join))
        .route("/login", get(entry::login_form).post(entry::log_in))
        .route("/logout", post(entry::log_out))
        .route("/reset", get(entry::reset_form).post(entry::reset))
        .route("/account", get(account::show).post(account::place_host))
        .route("/export", get(account::export))
        .route("/preferences", get(preferences::show).post(preferences::save))
        .route("/settings", get(settings::show).post(settings::save))
        .route("/security", post(settings::secure));
    muster_web::guarded(pages)
}

/// Leads on from the master URL without its last slash, and from BOINC's commonest pages.
pub async fn missing(State(gateway): State<Arc<Gateway>>, uri: Uri) -> Response {
    let master_url = gateway.project().await.map(|project| project.master_url.clone()).unwrap_or_default();
    let page = match uri.path() {
        "/home.php" | "/results.php" | "/hosts_user.php" => "account",
        "/prefs.php" => "preferences",
        "/login_form.php" => "login",
        "/team.php" | "/team_display.php" => "teams",
        path if path == "/index.php" || master_url.ends_with(&format!("{path}/")) => "",
        _ => return (axum::http::StatusCode::NOT_FOUND, "There is no such page.").into_response(),
    };
    Redirect::to(&format!("{master_url}{page}")).into_response()
}
