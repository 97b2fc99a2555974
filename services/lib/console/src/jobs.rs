//! One job: each of its copies, with its error output, verdict and credit.

use askama::Template;
use axum::extract::Query;
use muster_proto::{job_service_client::JobServiceClient, *};
use muster_web::{Figure, Moment, span};

use crate::visitor::{Page, Visitor, call};

#[derive(Template)]
#[template(path = "job.html")]
struct Timeline {
    job: Which,
    copies: Vec<(JobCopy, Vec<Payment>)>,
    sees_hosts: bool,
}

#[derive(serde::Deserialize)]
pub struct Which {
    batch: i64,
    name: String,
}

impl Timeline {
    fn cpu(&self, copy: &JobCopy) -> String {
        span(copy.cpu_seconds)
    }
}

pub async fn show(visitor: Visitor, Query(job): Query<Which>) -> Page {
    let request = ListCopiesRequest { batch_id: job.batch, job: job.name.clone(), ..Default::default() };
    let mut copies = Vec::new();
    for copy in call!(visitor, JobServiceClient::list_copies, request).await?.copies {
        let explained =
            call!(visitor, JobServiceClient::explain_result, ExplainResultRequest { result_id: copy.result_id })
                .await?;
        copies.push((copy, explained.payments));
    }
    visitor.page(
        "batches",
        &format!("Job {}", job.name),
        Timeline { job, copies, sees_hosts: visitor.has(Scope::Admin) },
    )
}
