//! Muster's ids, states and records. No I/O.

mod access;
mod app;
mod basis;
mod credit;
mod digest;
mod ids;
mod lane;
mod names;
mod processor;
mod standing;
mod target;
mod track;
mod workunit;

pub use access::*;
pub use app::*;
pub use basis::*;
pub use credit::*;
pub use digest::*;
pub use ids::*;
pub use lane::*;
pub use names::*;
pub use processor::*;
pub use standing::*;
pub use target::*;
pub use track::*;
pub use workunit::*;

/// Settings for property tests that give the same cases on every run.
#[cfg(any(test, feature = "testing"))]
pub fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Panics unless the two agree to eight digits.
#[cfg(any(test, feature = "testing"))]
#[track_caller]
pub fn assert_close(got: f64, want: f64) {
    assert!((got - want).abs() <= 1e-8 * want.abs(), "{got} is not {want}");
}
