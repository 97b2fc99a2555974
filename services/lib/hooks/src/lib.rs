//! Runs an app's own validator or assimilator, as a script or a gRPC server, so that nothing it does can stall Muster.

mod copy;
mod script;
mod server;

use std::time::Duration;

pub use copy::{LocalCopy, Stage};
pub use script::{Finished, Invocation, Purpose, Scripts};
pub use server::{Servers, check_url};

/// Why a hook gave no answer.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Setback {
    /// Nothing is wrong with the job.
    #[error("{0}")]
    Later(String),
    #[error("{0}")]
    Fault(String),
}

/// Of Muster's own temporary files.
impl From<std::io::Error> for Setback {
    fn from(error: std::io::Error) -> Self {
        Self::Later(format!("its files cannot be made ready: {error}"))
    }
}

/// How long a hook may take, by its `timeout_seconds`.
pub fn time_limit(seconds: u32) -> Duration {
    Duration::from_secs(if seconds == 0 { 60 } else { seconds.into() })
}
