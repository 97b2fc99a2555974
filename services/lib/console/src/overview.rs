//! The project at a glance.

use askama::Template;
use axum::extract::Query;
use muster_proto::{project_service_client::ProjectServiceClient, *};
use muster_web::{Figure, span};

use crate::visitor::{Page, Visitor, call, see};

/// A stage that is this far behind needs looking at.
const LATE_SECONDS: f64 = 60.0;
/// Each with the minutes of one of its 60 steps.
const RANGES: [(&str, u32); 3] = [("hour", 1), ("day", 24), ("week", 168)];

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    status: GetStatusResponse,
    jobs: Progress,
    slots: String,
    range: &'static str,
    step: String,
    peak: u64,
    columns: Vec<Column>,
    stages: Vec<Stage>,
}

/// Heights are in hundredths of the tallest.
struct Column {
    done: u64,
    failed: u64,
    done_height: f64,
    failed_height: f64,
}

struct Stage {
    name: &'static str,
    waiting: Option<u64>,
    age: String,
    is_late: bool,
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct Choice {
    range: String,
}

pub async fn show(visitor: Visitor, Query(choice): Query<Choice>) -> Page {
    if !visitor.has(Scope::Admin) {
        return see("batches");
    }
    let (range, step_minutes) = RANGES.into_iter().find(|(name, _)| *name == choice.range).unwrap_or(RANGES[0]);
    let (status, throughput) = futures::try_join!(
        call!(visitor, ProjectServiceClient::get_status, GetStatusRequest {}),
        call!(visitor, ProjectServiceClient::get_throughput, GetThroughputRequest { step_minutes })
    )?;
    let counts = || throughput.done.iter().copied().zip(throughput.failed.iter().copied());
    let peak = counts().map(|(done, failed)| done + failed).max().unwrap_or(0);
    let height = |jobs: u64| (1e4 * jobs as f64 / peak.max(1) as f64).round() / 100.0;
    let columns = counts()
        .map(|(done, failed)| Column { done, failed, done_height: height(done), failed_height: height(failed) })
        .collect();
    let stages = [
        ("Admission", "admission", None),
        ("Validation", "transition", Some(status.transitions_due)),
        ("Credit", "credit", Some(status.grants_due)),
        ("Assimilation", "delivery", Some(status.deliveries_due)),
    ];
    let stages = stages.map(|(name, key, waiting)| {
        let seconds = status.backlog_seconds.get(key).copied().unwrap_or(0.0);
        // Batches wait for admission by the operator's own limits.
        Stage {
            name,
            waiting,
            age: if seconds > 0.0 { span(seconds) } else { "–".into() },
            is_late: waiting.is_some() && seconds > LATE_SECONDS,
        }
    });
    let mut slots = Vec::from_iter(status.slots.iter().filter(|(_, count)| **count > 0));
    slots.sort();
    let slots = Vec::from_iter(slots.into_iter().map(|(processor, count)| format!("{} {processor}", count.figure())))
        .join(", ");
    let step = if step_minutes == 1 { "minute".into() } else { format!("{step_minutes} minutes") };
    visitor.page(
        "./",
        "Overview",
        Overview {
            jobs: status.progress.unwrap_or_default(),
            status,
            slots,
            range,
            step,
            peak,
            columns,
            stages: stages.into(),
        },
    )
}

impl Overview {
    fn unfinished(&self) -> u64 {
        self.jobs.total.saturating_sub(self.jobs.done + self.jobs.failed + self.jobs.cancelled)
    }

    fn is_healthy(&self) -> bool {
        self.status.parked == 0 && !self.stages.iter().any(|stage| stage.is_late)
    }
}
