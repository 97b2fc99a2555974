//! What every service needs to run: calls and their authentication, grouping, background loops, telemetry.

mod crews;
mod group;
mod json_log;
mod line;
mod memory;
pub mod metrics;
mod outbox;
mod peer;
mod rate;
mod replicas;
mod secret;
pub mod server;
mod shed;
pub mod status;
mod sweep;
pub mod telemetry;

pub use crews::Crews;
pub use group::Grouper;
pub use line::Local;
pub use memory::{Holding, Memory};
pub use outbox::Outbox;
pub use peer::{Credentials, Peer};
pub use rate::RateLimit;
pub use replicas::Address;
pub use secret::Secret;
pub use shed::shed;
pub use sweep::{Pass, sweep};

/// An error with all its causes, for a log.
pub fn chain(error: impl Into<anyhow::Error>) -> String {
    format!("{:#}", error.into())
}

/// Seconds since 1970, by this machine's clock.
pub fn unix_time() -> f64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}
