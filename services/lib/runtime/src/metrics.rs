//! Every Prometheus metric. No label takes its value from what a caller sends.

use std::sync::LazyLock;

use prometheus::{
    GaugeVec, HistogramVec, IntCounter, IntCounterVec, IntGauge, register_gauge_vec, register_histogram_vec,
    register_int_counter, register_int_counter_vec, register_int_gauge,
};

const SECONDS: [f64; 12] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0];

macro_rules! metrics {
    ($($name:ident: $type:ty = $register:expr;)*) => {
        $(pub static $name: LazyLock<$type> = LazyLock::new(|| $register.expect("each metric has its own name"));)*

        /// In Prometheus's text format.
        pub(crate) fn render() -> String {
            $(LazyLock::force(&$name);)*
            prometheus::TextEncoder.encode_to_string(&prometheus::gather()).unwrap_or_default()
        }
    };
}

metrics! {
    ROLE: GaugeVec = register_gauge_vec!("muster_role", "1 for each role that this process has.", &["role"]);
    HTTP: HistogramVec = register_histogram_vec!(
        "muster_http_request_duration_seconds", "The gateway's time to answer.", &["route", "status"], SECONDS.into());
    RPC: HistogramVec = register_histogram_vec!(
        "muster_rpc_duration_seconds", "Time to a gRPC call's first answer.", &["method", "code"], SECONDS.into());
    SHED: IntCounterVec = register_int_counter_vec!(
        "muster_requests_shed_total", "Requests turned away because too many were under way.", &["kind"]);
    CONTACTS_FAILED: IntCounter = register_int_counter!(
        "muster_contacts_failed_total", "Contacts that no scheduler could handle.");
    CONTACTS_WAITING: IntGauge = register_int_gauge!("muster_contacts_waiting", "Contacts that wait for a scheduler.");
    TASKS_SENT: IntCounter = register_int_counter!("muster_tasks_sent_total", "Tasks sent to hosts.");
    TASKS_REPORTED: IntCounter = register_int_counter!("muster_tasks_reported_total", "Tasks that hosts have reported.");
    EMPTY_REPLIES: IntCounterVec = register_int_counter_vec!(
        "muster_empty_replies_total", "Requests for work that got none, by the leading reason.", &["reason"]);
    SWEEP_FAILURES: IntCounterVec = register_int_counter_vec!(
        "muster_sweep_failures_total", "Passes of a background loop that failed.", &["sweep"]);

    JOBS: GaugeVec = register_gauge_vec!("muster_jobs", "The project's jobs.", &["state"]);
    FLEET: GaugeVec = register_gauge_vec!("muster_fleet", "Known hosts and volunteers, and tasks in progress.", &["kind"]);
    BACKLOG: GaugeVec = register_gauge_vec!("muster_backlog", "What waits at each stage.", &["stage"]);
    BACKLOG_AGE: GaugeVec = register_gauge_vec!(
        "muster_backlog_age_seconds", "How long the oldest has waited at each stage.", &["stage"]);
    QUEUE_SLOTS: GaugeVec = register_gauge_vec!(
        "muster_queue_slots", "A queue's used, guaranteed and maximum slots.", &["queue", "ledger", "kind"]);
}
