//! Muster's ids, states and records. No I/O.

mod access;
mod app;
mod credit;
mod digest;
mod host;
mod ids;
mod lane;
mod names;
mod processor;
mod workunit;

pub use access::*;
pub use app::*;
pub use credit::*;
pub use digest::*;
pub use host::*;
pub use ids::*;
pub use lane::*;
pub use names::*;
pub use processor::*;
pub use workunit::*;

/// Settings for property tests that give the same cases on every run.
#[cfg(any(test, feature = "testing"))]
pub fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
