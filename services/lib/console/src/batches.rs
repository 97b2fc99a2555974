//! Batches: how far they are, why they wait, and what can be done about it.

use askama::Template;
use axum::{Form, extract::Query};
use muster_proto::{batch_service_client::BatchServiceClient, job_service_client::JobServiceClient, *};
use muster_web::{Figure, Moment, span};
use prost_types::FieldMask;

use crate::visitor::{PAGE_SIZE, Page, Place, Visitor, call, percent, see};

struct Shown {
    state: String,
    tone: &'static str,
    jobs: Progress,
    done_width: String,
    failed_width: String,
    batch: Batch,
}

impl From<Batch> for Shown {
    fn from(batch: Batch) -> Self {
        let jobs = batch.progress.unwrap_or_default();
        let tone = match batch.state() {
            BatchState::Finished if jobs.failed > 0 => "bad",
            BatchState::Finished => "good",
            BatchState::Waiting | BatchState::Cancelled => "warn",
            _ => "muted",
        };
        Self {
            state: word(batch.state().as_str_name()),
            tone,
            jobs,
            done_width: percent(jobs.done, jobs.total),
            failed_width: percent(jobs.failed, jobs.total),
            batch,
        }
    }
}

impl Shown {
    fn is_live(&self) -> bool {
        matches!(self.batch.state(), BatchState::Running | BatchState::Waiting | BatchState::Initializing)
    }

    fn has_outputs(&self) -> bool {
        self.jobs.done > 0 && !matches!(self.batch.state(), BatchState::Retired | BatchState::Purged)
    }

    fn deadline(&self) -> String {
        span(self.batch.deadline.unwrap_or_default().seconds as f64)
    }
}

#[derive(Template)]
#[template(path = "batches.html")]
struct List {
    rows: Vec<Shown>,
    next: String,
}

pub async fn list(visitor: Visitor, Query(place): Query<Place>) -> Page {
    let page = call!(
        visitor,
        BatchServiceClient::list_batches,
        ListBatchesRequest { page_size: PAGE_SIZE, page_token: place.after }
    )
    .await?;
    visitor.page(
        "batches",
        "Batches",
        List { rows: page.batches.into_iter().map(Shown::from).collect(), next: page.next_page_token },
    )
}

#[derive(Template)]
#[template(path = "batch.html")]
struct One {
    row: Shown,
    diagnosis: Diagnosis,
    why: ExplainBatchResponse,
    page: ListJobsResponse,
    may_change: bool,
}

impl One {
    fn has_parked_jobs(&self) -> bool {
        self.why.obstacles.iter().any(|obstacle| obstacle.contains("muster batch release"))
    }
}

#[derive(serde::Deserialize)]
pub struct Which {
    id: i64,
    /// The number of the first job to list.
    #[serde(default)]
    first: u64,
}

pub async fn show(visitor: Visitor, Query(Which { id, first }): Query<Which>) -> Page {
    let jobs = ListJobsRequest { batch_id: id, page_size: PAGE_SIZE, first_number: first, ..Default::default() };
    let (batch, why, page) = futures::join!(
        call!(visitor, BatchServiceClient::get_batch, GetBatchRequest { id, read_mask: None }),
        call!(visitor, BatchServiceClient::explain_batch, ExplainBatchRequest { id }),
        call!(visitor, JobServiceClient::list_jobs, jobs)
    );
    let mut batch = batch?.batch.unwrap_or_default();
    let page = if batch.state() == BatchState::Purged { ListJobsResponse::default() } else { page? };
    let diagnosis = batch.diagnosis.take().unwrap_or_default();
    visitor.page(
        "batches",
        &format!("Batch {id}"),
        One { row: batch.into(), diagnosis, why: why?, page, may_change: visitor.has(Scope::Submit) },
    )
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Cancel,
    Retry,
    Release,
    Extend,
}

#[derive(serde::Deserialize)]
pub struct Order {
    action: Action,
    #[serde(default)]
    hours: u16,
}

pub async fn change(visitor: Visitor, Query(Which { id, .. }): Query<Which>, Form(order): Form<Order>) -> Page {
    match order.action {
        Action::Cancel => drop(call!(visitor, BatchServiceClient::cancel_batch, CancelBatchRequest { id }).await?),
        Action::Retry => drop(call!(visitor, BatchServiceClient::retry_batch, RetryBatchRequest { id }).await?),
        Action::Release => _ = call!(visitor, BatchServiceClient::release_batch, ReleaseBatchRequest { id }).await?,
        Action::Extend => {
            let old = call!(
                visitor,
                BatchServiceClient::get_batch,
                GetBatchRequest { id, read_mask: Some(FieldMask::default()) }
            )
            .await?;
            let mut batch = old.batch.unwrap_or_default();
            batch.deadline.get_or_insert_default().seconds += 3600 * i64::from(order.hours);
            let update_mask = Some(FieldMask { paths: vec!["deadline".into()] });
            call!(visitor, BatchServiceClient::update_batch, UpdateBatchRequest { batch: Some(batch), update_mask })
                .await?;
        }
    }
    see(format!("batch?id={id}"))
}

pub async fn download(visitor: Visitor, Query(Which { id, .. }): Query<Which>) -> Page {
    let outputs =
        call!(visitor, JobServiceClient::fetch_outputs, FetchOutputsRequest { batch_id: id, outputs: Vec::new() })
            .await?;
    Ok(muster_web::zip::download(id, outputs, |piece| format!("{}/{}", piece.job, piece.output)))
}
