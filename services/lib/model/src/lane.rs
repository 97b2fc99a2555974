//! Lanes: the workunits of one batch that the same hosts could run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    AppId, AppSettings, BatchId, Holder, LaneId, QueueId, SubmitterId, Target, Track, Version, VersionState, WorkunitId,
};

/// What a job asks of a host.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Needs {
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    /// Estimated floating-point operations.
    pub fpops: u64,
}

/// What else the dispatch rules may know of a job.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Traits {
    pub size_class: Option<u32>,
    pub labels: BTreeMap<String, String>,
    pub keywords: Vec<u32>,
    /// It has a target of its own, so it is found by index and never cached.
    pub targeted: bool,
}

/// All that a scheduler must know to send from a lane.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Lane {
    pub id: LaneId,
    pub batch: BatchId,
    pub app: AppId,
    pub queue: QueueId,
    /// The random part of the batch's workunit names.
    pub salt: i64,
    /// Enough for any job in the lane.
    pub needs: Needs,
    pub traits: Traits,
    /// The batch's.
    pub target: Option<Target>,
    /// Of the batch.
    pub first_workunit: Option<WorkunitId>,
    /// Whether the batch takes more jobs.
    pub open: bool,
    pub settings: AppSettings,
    pub owner: SubmitterId,
    pub owner_name: String,
    /// Empty for the hosts that are in none.
    pub pool: String,
    /// When the batch was submitted, in Unix time.
    pub since: f64,
    pub priority: i32,
    pub pinned_version: Option<u32>,
    /// Some of the batch's arguments would not reach a program unchanged without the launcher.
    pub needs_launcher: bool,
}

impl Lane {
    /// Whether `version` may run this lane's jobs on some host.
    pub fn admits(&self, version: &Version) -> bool {
        version.state != VersionState::Deprecated
            && self.pinned_version.is_none_or(|number| number == version.number)
            && (version.build.launched || !self.needs_launcher)
    }
}

/// A workunit that wants copies.
#[derive(Debug, Clone, PartialEq, Eq, sqlx::FromRow)]
pub struct Demand {
    pub id: WorkunitId,
    #[sqlx(try_from = "i64")]
    pub track: Track,
    pub wanted: i16,
    /// Those who have had a copy.
    pub holders: Vec<Holder>,
}

/// What a batch has been charged in one ledger. Batch 0 holds the recent work of its submitter's ended batches.
#[derive(Debug, Clone, sqlx::FromRow)]
pub struct Charge {
    pub queue: QueueId,
    pub batch: BatchId,
    pub owner: SubmitterId,
    pub ledger: String,
    pub tasks: i64,
    pub slots: i64,
    pub reserved: i64,
    pub work: f64,
    pub recent: f64,
}
