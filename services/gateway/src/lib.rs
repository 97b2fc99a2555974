//! The gateway: all that volunteers touch. It translates BOINC's HTTP-XML to gRPC and moves files, and has no
//! database credentials.
//!
//! A client takes any 4xx as final and never reads the body of an error. So a refusal goes in a 200, in the protocol's
//! own terms, and an outage is `project_is_down` or a 503.

mod attach;
mod contact;
mod download;
mod links;
mod upload;

use std::sync::Arc;

use axum::{
    Router,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
    routing::{get, post},
};
pub use links::UploadKeys;
use muster_files::Files;
use muster_runtime::Peer;

pub struct Settings {
    pub scheduler: Peer,
    pub api: Peer,
    pub files: Files,
    pub upload_keys: UploadKeys,
}

struct Gateway {
    scheduler: Peer,
    api: Peer,
    files: Files,
    upload_keys: UploadKeys,
    small_files: download::SmallFiles,
    freezer: upload::Freezer,
}

pub fn router(Settings { scheduler, api, files, upload_keys }: Settings) -> Router {
    let (small_files, freezer) = (download::SmallFiles::new(api.clone()), upload::freezer(scheduler.clone()));
    Router::new()
        .route("/", get(attach::master_page))
        .route("/get_project_config.php", get(attach::project_config))
        .route("/create_account.php", get(attach::create_account))
        .route("/lookup_account.php", get(attach::look_up_account))
        .route("/scheduler", post(contact::contact))
        .route("/download/{sha256}", get(download::download))
        .route("/file_upload_handler", post(upload::upload))
        .with_state(Arc::new(Gateway { scheduler, api, files, upload_keys, small_files, freezer }))
}

fn xml(document: String) -> Response {
    ([(CONTENT_TYPE, "text/xml; charset=utf-8")], document).into_response()
}
