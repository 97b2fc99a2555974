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

fn has_code(error: &sqlx::Error, prefixes: &[&str]) -> bool {
    let code = error.as_database_error().and_then(|error| error.code()).unwrap_or_default();
    prefixes.iter().any(|prefix| code.starts_with(prefix))
}

impl Error {
    pub(crate) fn spoils_connections(&self) -> bool {
        matches!(self, Self::Unavailable(cause) if matches!(cause, sqlx::Error::Io(_)) || has_code(cause, &["25006", "57P"]))
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let passing = match &error {
            sqlx::Error::Io(_) | sqlx::Error::Tls(_) | sqlx::Error::PoolTimedOut | sqlx::Error::PoolClosed => true,
            // Connection faults, a read-only or idle transaction, deadlocks, lack of resources, shutdown, and the disk.
            sqlx::Error::Database(_) => has_code(&error, &["08", "25006", "25P03", "40", "53", "57", "58"]),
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
