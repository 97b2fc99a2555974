//! Typed ids, so that one kind cannot be passed for another.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Processor;

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident($int:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, sqlx::Type)]
        #[sqlx(transparent)]
        pub struct $name(pub $int);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

ids! {
    AppId(i64);
    SubmitterId(i64);
    TokenId(i64);
    /// Below zero for a program that a volunteer supplies, and zero for a file transfer.
    VersionId(i64);
    QueueId(i64);
    BatchId(i64);
    LaneId(i64);
    WorkunitId(i64);
    /// The workunit's id times [`COPY_SPAN`], plus the copy's position: one index finds a result and its siblings.
    ResultId(i64);
    /// 32 bits, because the client keeps it in an `int`.
    VolunteerId(i32);
    /// 32 bits, because the client keeps it in an `int`.
    HostId(i32);
    /// 32 bits, because the client keeps it in an `int`.
    TeamId(i32);
    /// Whoever may hold only one copy of a workunit: a volunteer, or a host where the app says so.
    Holder(i32);
}

/// A workunit has fewer copies than this. The figure is also written in the SQL.
pub const COPY_SPAN: i64 = 1000;

impl ResultId {
    pub fn workunit(self) -> WorkunitId {
        WorkunitId(self.0 / COPY_SPAN)
    }
}

impl AppId {
    /// The app that file transfers belong to. It has no versions, and users never name it.
    pub const TRANSFERS: Self = Self(0);
}

impl VersionId {
    pub const TRANSFER: Self = Self(0);

    /// Stands for whatever a volunteer on the anonymous platform runs `app` with.
    pub fn own(app: AppId, processor: Processor) -> Self {
        Self(-(app.0 * 8 + processor as i64))
    }

    pub fn as_own(self) -> Option<(AppId, Processor)> {
        let code = Some(-self.0).filter(|&code| code > 0)?;
        Some((AppId(code / 8), *Processor::ALL.get(code as usize % 8)?))
    }
}
