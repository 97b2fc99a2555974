//! Keeps the metrics of the project as a whole up to date. Every replica of the api gives the same figures.

use std::time::Duration;

use muster_runtime::{
    Pass,
    metrics::{BACKLOG, BACKLOG_AGE, FLEET, JOBS, QUEUE_SLOTS},
    sweep,
};
use tonic::Status;

use crate::Api;

const INTERVAL: Duration = Duration::from_secs(5);
/// Of queues' ledgers. Those nearest the root are kept.
const MAX_SERIES: usize = 500;

pub fn keep_up(api: Api) {
    sweep("read the project's metrics", INTERVAL, api, measure);
}

async fn measure(api: Api) -> Result<Pass, Status> {
    let totals = api.store.totals().await?;
    let ages = api.store.backlog_ages().await?;
    let mut queues = api.queue_report().await?.queues;
    let jobs = &totals.progress;
    for (gauge, label, count) in [
        (&JOBS, "unfinished", jobs.total - jobs.done - jobs.failed - jobs.cancelled),
        (&JOBS, "done", jobs.done),
        (&JOBS, "failed", jobs.failed),
        (&JOBS, "cancelled", jobs.cancelled),
        (&JOBS, "parked", totals.parked),
        (&FLEET, "hosts", totals.hosts),
        (&FLEET, "volunteers", totals.volunteers),
        (&FLEET, "tasks", jobs.running),
        (&BACKLOG, "admission", queues.first().map_or(0, |root| root.waiting_batches as i64)),
        (&BACKLOG, "transition", totals.transitions_due),
        (&BACKLOG, "credit", totals.grants_due),
        (&BACKLOG, "delivery", totals.deliveries_due),
    ] {
        gauge.with_label_values(&[label]).set(count as f64);
    }
    ages.iter().for_each(|(stage, seconds)| BACKLOG_AGE.with_label_values(&[stage]).set(*seconds));

    queues.sort_by_key(|queue| queue.path.matches('.').count());
    QUEUE_SLOTS.reset();
    for (path, ledger) in
        queues.iter().flat_map(|queue| queue.ledgers.iter().map(|ledger| (&*queue.path, ledger))).take(MAX_SERIES)
    {
        for (kind, slots) in
            [("used", Some(ledger.used)), ("guaranteed", Some(ledger.guarantee)), ("maximum", ledger.maximum)]
        {
            slots.inspect(|&slots| QUEUE_SLOTS.with_label_values(&[path, &ledger.ledger, kind]).set(slots as f64));
        }
    }
    Ok(Pass::Finished)
}
