//! The gateway: all that volunteers touch. It translates BOINC's HTTP-XML to gRPC and moves files, and has no
//! database credentials.
//!
//! A client takes any 4xx as final and never reads the body of an error. So a refusal goes in a 200, in the protocol's
//! own terms, and an outage is `project_is_down` or a 503.

mod attach;
mod contact;
mod door;
mod download;
mod links;
mod upload;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    middleware::from_fn_with_state,
    response::{IntoResponse, Response},
    routing::{get, post},
};
pub use links::UploadKeys;
use muster_files::{Files, Presigner};
use muster_runtime::{Peer, shed};
use tower_http::timeout::RequestBodyTimeoutLayer;

/// A request whose body stops for this long gives its place up.
const SILENCE: Duration = Duration::from_secs(120);

pub struct Settings {
    pub scheduler: Peer,
    pub api: Peer,
    pub files: Files,
    pub upload_keys: UploadKeys,
    /// Large downloads are redirected, if there is one.
    pub presigner: Option<Presigner>,
    /// Whose `X-Forwarded-For` is believed.
    pub trusted_proxies: Vec<ipnet::IpNet>,
    /// Contacts under way at once; and as many other requests.
    pub max_requests: usize,
}

struct Gateway {
    scheduler: Peer,
    api: Peer,
    files: Files,
    upload_keys: UploadKeys,
    presigner: Option<Presigner>,
    small_files: download::SmallFiles,
    freezer: upload::Freezer,
}

/// It must be served with each connection's `SocketAddr`.
pub fn router(
    Settings { scheduler, api, files, upload_keys, presigner, trusted_proxies, max_requests }: Settings,
) -> Router {
    let (small_files, freezer) = (download::SmallFiles::new(api.clone()), upload::freezer(scheduler.clone()));
    let guarded = |routes, kind, refusal| {
        shed(routes, kind, max_requests, refusal)
            .route_layer(from_fn_with_state(door::Door::new(&trusted_proxies, max_requests, refusal), door::pass))
    };
    let others = Router::new()
        .route("/", get(attach::master_page))
        .route("/get_project_config.php", get(attach::project_config))
        .route("/create_account.php", get(attach::create_account))
        .route("/lookup_account.php", get(attach::look_up_account))
        .route("/download/{sha256}", get(download::download))
        .route("/file_upload_handler", post(upload::upload));
    // Slow transfers have their own places, and so cannot crowd out contacts.
    guarded(Router::new().route("/scheduler", post(contact::contact)), "contact", contact::come_back_later)
        .merge(guarded(others, "transfer", || StatusCode::SERVICE_UNAVAILABLE.into_response()))
        .layer(RequestBodyTimeoutLayer::new(SILENCE))
        .with_state(Arc::new(Gateway { scheduler, api, files, upload_keys, presigner, small_files, freezer }))
}

fn xml(document: String) -> Response {
    ([(CONTENT_TYPE, "text/xml; charset=utf-8")], document).into_response()
}
