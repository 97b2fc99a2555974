//! The queue tree.

use askama::Template;
use axum::Form;
use muster_proto::{queue_service_client::QueueServiceClient, *};
use muster_web::Figure;

use crate::visitor::{Page, Visitor, call, percent, see};

#[derive(Template)]
#[template(path = "queues.html")]
struct Queues {
    rows: Vec<Row>,
    may_change: bool,
}

struct Row {
    name: String,
    depth: usize,
    state: String,
    gauges: Vec<Gauge>,
    queue: QueueReport,
}

/// One ledger's bar. Positions are percentages of the root's extent, so that all bars compare.
struct Gauge {
    ledger: LedgerReport,
    guarantee: String,
    ceiling: Option<String>,
    parts: Vec<Part>,
}

/// One submitter's, or with no name the whole queue's.
struct Part {
    name: String,
    slots: u64,
    start: String,
    width: String,
}

fn gauge(ledger: &LedgerReport, root: &LedgerReport) -> Gauge {
    let extent = root.guarantee.max(root.used);
    let mut shares = Vec::from_iter(ledger.used_by_submitter.clone());
    shares.sort();
    if shares.is_empty() {
        shares.push((String::new(), ledger.used));
    }
    let parts = shares.into_iter().scan(0, |before, (name, slots)| {
        *before += slots;
        Some(Part { name, slots, start: percent(*before - slots, extent), width: percent(slots, extent) })
    });
    let ceiling = ledger.maximum.filter(|&slots| slots <= extent).map(|slots| percent(slots, extent));
    Gauge { parts: parts.collect(), guarantee: percent(ledger.guarantee, extent), ceiling, ledger: ledger.clone() }
}

pub async fn show(visitor: Visitor) -> Page {
    let queues = call!(visitor, QueueServiceClient::get_queues, GetQueuesRequest {}).await?.queues;
    let roots = queues.first().map(|root| root.ledgers.clone()).unwrap_or_default();
    let row = |queue: QueueReport| Row {
        name: queue.path.rsplit('.').take(1).collect(),
        depth: queue.path.matches('.').count(),
        state: word(queue.state().as_str_name()),
        gauges: queue.ledgers.iter().zip(&roots).map(|(ledger, root)| gauge(ledger, root)).collect(),
        queue,
    };
    visitor.page(
        "queues",
        "Queues",
        Queues { rows: queues.into_iter().map(row).collect(), may_change: visitor.has(Scope::Submit) },
    )
}

#[derive(serde::Deserialize)]
pub struct Order {
    queue: String,
    stopped: bool,
}

pub async fn change(visitor: Visitor, Form(Order { queue, stopped }): Form<Order>) -> Page {
    call!(visitor, QueueServiceClient::set_queue_state, SetQueueStateRequest { queue, stopped }).await?;
    see("queues")
}
