//! The states of batches, workunits and results.

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "workunit_state", rename_all = "snake_case")]
pub enum WorkunitState {
    #[default]
    Open,
    /// Has a canonical result.
    Done,
    TooManyErrors,
    /// Too many copies succeeded without agreeing.
    NoAgreement,
    TooManyCopies,
    Cancelled,
    /// A new workunit has taken over its job.
    Retried,
    /// Its owner has given up this one job.
    Aborted,
}

impl WorkunitState {
    /// Why the job failed, if it did: in words, and as BOINC's error mask.
    pub fn failure(self) -> Option<(&'static str, u32)> {
        match self {
            Self::TooManyErrors => Some(("too many copies failed", 2)),
            Self::NoAgreement => Some(("its copies did not agree", 4)),
            Self::TooManyCopies => Some(("it used up its copies", 8)),
            Self::Aborted => Some(("it was cancelled", 16)),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "batch_state", rename_all = "snake_case")]
pub enum BatchState {
    /// Visible to nobody.
    Loading,
    Running,
    Finished,
    Cancelled,
    Retired,
    /// Retired, and its jobs' rows are gone or going.
    Purged,
}

/// How far a running batch has got past its queue's limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "admission", rename_all = "snake_case")]
pub enum Admission {
    Waiting,
    /// Let in, and on its way to the job cache.
    Initializing,
    Running,
}

/// A result is created when it is sent, so it is never unsent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "result_state", rename_all = "snake_case")]
pub enum ResultState {
    InProgress,
    /// Past its deadline, or lost by its host. A late report is still taken.
    TimedOut,
    Success,
    Error,
    /// Stopped by the volunteer, which says nothing against the job.
    Aborted,
    /// Given back at the server's request. It is as if it had never been sent.
    Recalled,
}

/// The judgement of a successful result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "verdict", rename_all = "snake_case")]
pub enum Verdict {
    Pending,
    /// Compared, but no quorum agrees yet.
    Inconclusive,
    Valid,
    Invalid,
    /// An output is missing, or the validator finds it faulty.
    Unusable,
    /// The same, and the validator blames the host itself.
    HostFault,
    /// The workunit ended without an answer, or the files to judge it by are gone.
    Unchecked,
}

impl Verdict {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Inconclusive)
    }
}
