//! The scheduler request.

use std::sync::Arc;

use axum::{body::Body, extract::State, response::Response};
use muster_boinc::{reply, request};
use muster_proto::scheduler_service_client::SchedulerServiceClient;
use muster_runtime::call;
use tonic::Code;

use crate::{Gateway, links::SignedLinks, xml};

const MAX_REQUEST_BYTES: usize = 32 << 20;
const MALFORMED_DELAY_SECONDS: u32 = 600;
const BAD_KEY_DELAY_SECONDS: u32 = 3600;

/// Spread out, so that the fleet does not come back all at once.
pub fn come_back_later() -> Response {
    xml(reply::project_is_down(rand::random_range(30..120)))
}

pub async fn contact(State(gateway): State<Arc<Gateway>>, body: Body) -> Response {
    let malformed =
        |why: String| xml(reply::refusal(&format!("The request cannot be read: {why}."), MALFORMED_DELAY_SECONDS));
    let request = match axum::body::to_bytes(body, MAX_REQUEST_BYTES).await.map(|body| request::parse(&body)) {
        Ok(Ok(request)) => request,
        Ok(Err(why)) => return malformed(why.to_string()),
        Err(_) => return malformed(format!("it is cut short or larger than {} MiB", MAX_REQUEST_BYTES >> 20)),
    };
    xml(match call!(gateway.scheduler, SchedulerServiceClient::contact, request).await {
        Ok(response) => {
            reply::render(&response, &SignedLinks { base: &response.master_url, keys: &gateway.upload_keys })
        }
        Err(status) if status.code() == Code::Unauthenticated => {
            reply::refusal(status.message(), BAD_KEY_DELAY_SECONDS)
        }
        Err(status) => {
            tracing::debug!("the scheduler did not answer: {}", status.message());
            muster_runtime::metrics::CONTACTS_FAILED.inc();
            return come_back_later();
        }
    })
}
