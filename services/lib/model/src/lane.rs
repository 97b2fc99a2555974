//! Lanes: the workunits of one batch that the same hosts could run.

use serde::{Deserialize, Serialize};

use crate::{AppId, AppSettings, BatchId, Holder, LaneId, QueueId, WorkunitId};

/// What a job asks of a host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Needs {
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    /// Estimated floating-point operations.
    pub fpops: u64,
}

/// All that a scheduler must know to send from a lane.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Lane {
    pub id: LaneId,
    pub batch: BatchId,
    pub app: AppId,
    pub queue: QueueId,
    /// The random part of the batch's workunit names.
    pub salt: i64,
    /// Enough for any job in the lane.
    pub needs: Needs,
    pub settings: AppSettings,
}

/// A workunit that wants copies.
#[derive(Debug, Clone, PartialEq, Eq, sqlx::FromRow)]
pub struct Demand {
    pub id: WorkunitId,
    pub wanted: i16,
    /// Those who have had a copy.
    pub holders: Vec<Holder>,
}
