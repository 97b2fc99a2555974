//! End-to-end tests: the `muster` binary on real Postgres and Redis. One test program, because each takes long to link.

mod access;
mod accounts;
mod apps;
mod audit;
mod batches;
mod dispatch;
mod docs;
mod faults;
mod launcher;
mod lifecycle;
mod queues;
mod services;
mod stock_client;
mod submission;
mod transfers;
mod up;

/// What a job with the default estimate earns for one valid copy.
const CREDIT: f64 = 8.333333;

fn assert_close(got: f64, want: f64) {
    assert!((got - want).abs() < 1e-6, "{got} is not {want}");
}
