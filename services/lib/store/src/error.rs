//! Why a statement failed, and what a gRPC caller is told.

use tonic::Status;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Trying again later may work.
    #[error("the database is unavailable")]
    Unavailable(#[source] sqlx::Error),
    #[error("a database statement failed")]
    Failed(#[source] sqlx::Error),
    /// The items must be written one at a time.
    #[error("two items of a group name the same row")]
    Overlap,
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let passing = match &error {
            sqlx::Error::Io(_) | sqlx::Error::Tls(_) | sqlx::Error::PoolTimedOut | sqlx::Error::PoolClosed => true,
            // Connection faults, deadlocks, lack of resources, and shutdown.
            sqlx::Error::Database(error) => {
                error.code().is_some_and(|code| ["08", "40", "53", "57"].iter().any(|class| code.starts_with(class)))
            }
            _ => false,
        };
        if passing { Self::Unavailable(error) } else { Self::Failed(error) }
    }
}

/// The cause goes to the log, never to the caller.
impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match &error {
            Error::Unavailable(cause) => {
                tracing::debug!("{error}: {cause}");
                Self::unavailable(error.to_string())
            }
            Error::Failed(cause) => {
                tracing::error!("{error}: {cause}");
                Self::internal(error.to_string())
            }
            Error::Overlap => Self::aborted(error.to_string()),
        }
    }
}
