//! End-to-end tests: the `muster` binary on real Postgres and Redis. One test program, because each takes long to link.

mod access;
mod accounts;
mod apps;
mod assimilation;
mod audit;
mod backup;
mod bad_input;
mod batches;
mod credit;
mod dispatch;
mod docs;
mod faults;
mod launcher;
mod lifecycle;
mod limits;
mod locality;
mod model;
mod observability;
mod placement;
mod queues;
mod retention;
mod s3;
mod services;
mod simulation;
mod stock_client;
mod stock_features;
mod submission;
mod targets;
mod transfers;
mod up;
mod upgrade;
mod validation;

/// What a job with the default estimate earns for one valid copy.
const CREDIT: f64 = 8.333333;

fn assert_close(got: f64, want: f64) {
    assert!((got - want).abs() < 1e-6, "{got} is not {want}");
}
