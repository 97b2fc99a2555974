//! Lanes: the workunits of one batch that the same hosts could run.

use serde::{Deserialize, Serialize};

use crate::{
    App, AppId, AppSettings, BatchId, Holder, HostDescription, LaneId, Processor, QueueId, SubmitterId, Version,
    VersionState, WorkunitId,
};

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

    /// For the first of the host's platforms that has any: the newest version that it can run, and of those the one
    /// that makes most of its processor.
    pub fn version_for<'a>(
        &self,
        app: &'a App,
        host: &HostDescription,
        beta_tester: bool,
        processor: Processor,
    ) -> Option<&'a Version> {
        let has = |feature: &String| host.cpu_features.split(' ').any(|has| has.eq_ignore_ascii_case(feature));
        let runs = |version: &&Version| {
            self.admits(version)
                && version.build.width.processor == processor
                && version.build.width.slots <= host.devices(processor)
                && (beta_tester || version.state == VersionState::Active)
                && version.build.cpu_features.iter().all(has)
        };
        host.platforms.iter().find_map(|platform| {
            let versions = app.versions.iter().filter(|version| version.platform == *platform).filter(runs);
            versions.max_by_key(|version| (version.number, version.build.width.slots, version.build.cpu_features.len()))
        })
    }
}

/// A workunit that wants copies.
#[derive(Debug, Clone, PartialEq, Eq, sqlx::FromRow)]
pub struct Demand {
    pub id: WorkunitId,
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
