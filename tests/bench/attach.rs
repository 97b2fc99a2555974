//! Load for a project that something else has deployed.

use futures::FutureExt;
use muster_tests::fleet::{Fleet, Shape};
use tokio::signal::unix::{SignalKind, signal};

/// Between looks at the signal.
const TASKS_PER_ROUND: usize = 500;

pub async fn until_stopped(url: &str, connections: usize) {
    let mut stop = signal(SignalKind::terminate()).unwrap();
    let fleet = Fleet::enrol(url, Shape { connections, volunteers: 4, hosts: 20, ..Shape::default() }).await;
    while stop.recv().now_or_never().is_none() {
        fleet.send_more(TASKS_PER_ROUND).await;
    }
    fleet.run(0).await;
    let record = fleet.record.borrow();
    let slowest = record.latencies.iter().max().map(std::time::Duration::as_secs_f64);
    println!(
        "{}",
        serde_json::json!({"sent": record.sent, "acknowledged": record.acknowledged, "contacts": record.latencies.len(), "slowest_seconds": slowest, "errors": record.errors})
    );
}
