//! The scheduler request, and who is served when not all can be.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, BodyDataStream},
    extract::State,
    response::Response,
};
use futures::StreamExt;
use muster_boinc::{reply, request};
use muster_proto::scheduler_service_client::SchedulerServiceClient;
use muster_runtime::{
    Holding, Memory, call,
    metrics::{self, CONTACTS_WAITING},
};

use tonic::Code;

use crate::{Gateway, drain, links::SignedLinks, xml};

/// Of a longer request only the reports in this much are taken. The client repeats the others.
const READ_BYTES: usize = 16 << 20;
const MAX_REQUEST_BYTES: u64 = 2 << 30;
const READ_TIME: Duration = Duration::from_secs(600);
const MALFORMED_DELAY_SECONDS: u32 = 600;
const BAD_KEY_DELAY_SECONDS: u32 = 3600;

pub struct Contacts {
    memory: Memory,
    /// Of contacts that wait for a scheduler. The last three quarters are for those with reports, and the last half are
    /// sent no new work.
    places: i64,
}

/// A contact that waits for a scheduler.
struct Waiting;

impl Drop for Waiting {
    fn drop(&mut self) {
        CONTACTS_WAITING.dec();
    }
}

impl Contacts {
    pub fn new(max_requests: usize) -> Self {
        Self { memory: Memory::new(3 * READ_BYTES), places: max_requests.div_ceil(4).max(4) as i64 }
    }
}

/// Spread out, so that the fleet does not come back all at once.
pub fn come_back_later() -> Response {
    xml(reply::project_is_down(rand::random_range(30..120)))
}

fn shed(kind: &str) -> Response {
    metrics::SHED.with_label_values(&[kind]).inc();
    come_back_later()
}

fn malformed(why: impl std::fmt::Display) -> Response {
    xml(reply::refusal(&format!("The request cannot be read: {why}."), MALFORMED_DELAY_SECONDS))
}

pub async fn contact(State(gateway): State<Arc<Gateway>>, body: Body) -> Response {
    if axum::body::HttpBody::size_hint(&body).lower() > MAX_REQUEST_BYTES {
        return malformed("it is larger than 2 GiB");
    }
    let mut body = body.into_data_stream();
    let (response, is_wanted) = answer(&gateway, &mut body).await;
    drain(body, if is_wanted { MAX_REQUEST_BYTES } else { 0 }).await;
    response
}

/// `None` if there is no room for it.
async fn read(body: &mut BodyDataStream, holding: &mut Holding<'_>) -> Option<Vec<u8>> {
    let mut start = Vec::new();
    while start.len() <= READ_BYTES
        && let Some(Ok(data)) = body.next().await
    {
        holding.grow_to(start.len() + data.len()).then(|| start.extend_from_slice(&data))?;
    }
    Some(start)
}

/// Also says whether reports were taken, so that the client must get to read the answer.
async fn answer(gateway: &Gateway, body: &mut BodyDataStream) -> (Response, bool) {
    let Contacts { memory, places } = &gateway.contacts;
    let mut holding = memory.holding();
    let Ok(Some(start)) = tokio::time::timeout(READ_TIME, read(body, &mut holding)).await else {
        return (shed("memory"), false);
    };
    let ahead = CONTACTS_WAITING.get();
    if ahead >= places / 4 && (ahead >= *places || !request::has_reports(&start)) {
        return (shed("contact"), false);
    }
    CONTACTS_WAITING.inc();
    let _waiting = Waiting;
    let parsed = match start.len() {
        ..=READ_BYTES => request::parse(&start).map_err(|why| why.to_string()),
        _ => request::parse_start(&start).map_err(|why| format!("in its first {} MiB {why}", READ_BYTES >> 20)),
    };
    drop(start);
    let mut request = match parsed {
        Ok(request) => request,
        Err(why) => return (malformed(why), false),
    };
    let is_put_off = ahead >= places / 2 && !std::mem::take(&mut request.work).is_empty();

    match call!(gateway.scheduler, SchedulerServiceClient::contact, request).await {
        Ok(mut response) => {
            if is_put_off {
                metrics::SHED.with_label_values(&["work"]).inc();
                response.messages.push("The project is busy, so it has taken the reports and sent no work.".into());
                response.delay_seconds = response.delay_seconds.max(rand::random_range(30..120));
                response.call_back_seconds = response.delay_seconds;
            }
            (
                xml(reply::render(&response, &SignedLinks { base: &response.master_url, keys: &gateway.upload_keys })),
                true,
            )
        }
        Err(status) if status.code() == Code::Unauthenticated => {
            (xml(reply::refusal(status.message(), BAD_KEY_DELAY_SECONDS)), false)
        }
        Err(status) => {
            tracing::debug!("the scheduler did not answer: {}", status.message());
            metrics::CONTACTS_FAILED.inc();
            (come_back_later(), false)
        }
    }
}
