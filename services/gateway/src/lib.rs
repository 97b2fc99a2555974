//! The gateway: all that volunteers touch. It translates BOINC's HTTP-XML to gRPC and moves files, and has no
//! database credentials.
//!
//! A client takes any 4xx as final and never reads the body of an error. So a refusal goes in a 200, in the protocol's
//! own terms, and an outage is `project_is_down` or a 503.

mod attach;
mod connections;
mod contact;
mod door;
mod download;
mod links;
mod managers;
mod pages;
mod paths;
mod recent;
mod shares;
mod upload;

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    middleware::from_fn_with_state,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use futures::StreamExt;
pub use links::UploadKeys;
use muster_files::{Files, Presigner};
use muster_proto::{PulseRequest, scheduler_service_client::SchedulerServiceClient};
use muster_runtime::{Pass, Peer, RateLimit, call, shed, sweep};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tower_http::timeout::RequestBodyTimeoutLayer;

/// A request or reply whose body stops for this long gives its place up.
const SILENCE: Duration = Duration::from_secs(120);

/// A client that is still sending when the connection closes never reads the reply, so this much is read and dropped.
const COURTESY_BYTES: u64 = 32 << 20;
const PULSE_INTERVAL: Duration = Duration::from_secs(5);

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
    /// From one address.
    pub log_ins_per_hour: NonZeroU32,
    pub sign_ups_per_hour: NonZeroU32,
}

struct Gateway {
    scheduler: Peer,
    api: Peer,
    files: Files,
    upload_keys: UploadKeys,
    presigner: Option<Presigner>,
    small_files: download::SmallFiles,
    uploads: upload::Uploads,
    public: pages::Public,
    contacts: contact::Contacts,
    log_ins: RateLimit<shares::Origin>,
    sign_ups: RateLimit<shares::Origin>,
}

/// Serves until `stop`, then finishes the requests that are under way.
pub async fn serve(settings: Settings, listener: TcpListener, stop: CancellationToken) {
    sweep("reach a scheduler", PULSE_INTERVAL, settings.scheduler.clone(), |scheduler| async move {
        call!(scheduler, SchedulerServiceClient::pulse, PulseRequest {}).await.map(|_| Pass::Finished)
    });
    let proxies = settings.trusted_proxies.clone();
    connections::serve(listener, router(settings), proxies, stop).await;
}

fn router(settings: Settings) -> Router {
    let Settings { scheduler, api, files, upload_keys, presigner, trusted_proxies, max_requests, .. } = settings;
    let gateway = Gateway {
        small_files: download::SmallFiles::new(api.clone()),
        uploads: upload::Uploads::new(scheduler.clone()),
        public: pages::Public::new(),
        contacts: contact::Contacts::new(max_requests),
        log_ins: RateLimit::per_hour(settings.log_ins_per_hour),
        sign_ups: RateLimit::per_hour(settings.sign_ups_per_hour),
        scheduler,
        api,
        files,
        upload_keys,
        presigner,
    };
    let guarded = |routes, kind, refusal| {
        shed(routes, kind, max_requests, refusal)
            .route_layer(from_fn_with_state(door::Door::new(&trusted_proxies, max_requests, refusal), door::pass))
    };
    let others = Router::new()
        .merge(pages::routes())
        .merge(managers::routes())
        .route("/notices.php", get(attach::notices))
        .route("/get_project_config.php", get(attach::project_config))
        .route("/create_account.php", get(attach::create_account))
        .route("/lookup_account.php", get(attach::look_up_account))
        .route("/download/{sha256}", get(download::download))
        .route("/file_upload_handler", post(upload::upload));
    // Slow transfers have their own places, and so cannot crowd out contacts.
    guarded(Router::new().route("/scheduler", post(contact::contact)), "contact", contact::come_back_later)
        .merge(guarded(others, "transfer", || StatusCode::SERVICE_UNAVAILABLE.into_response()))
        .fallback(pages::missing)
        .layer(RequestBodyTimeoutLayer::new(SILENCE))
        .with_state(Arc::new(gateway))
}

/// Reads what is left of a request that has been answered: `expected` bytes, and some more.
async fn drain(mut body: axum::body::BodyDataStream, expected: u64) {
    let mut unread = expected + COURTESY_BYTES;
    while let Some(Ok(data)) = body.next().await
        && let Some(left) = unread.checked_sub(data.len() as u64)
    {
        unread = left;
    }
}

fn xml(document: String) -> Response {
    ([(CONTENT_TYPE, "text/xml; charset=utf-8")], document).into_response()
}
