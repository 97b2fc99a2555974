//! The feeder: copies the head of every lane that wants copies from Postgres to the job cache.
//!
//! A lane is always reloaded whole from its head, which also mends whatever a crash or a lost call left wrong.

mod bookmarks;

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use bookmarks::Bookmarks;
use muster_cache::{Cache, MAX_DEPTH};
use muster_model::{Holder, LaneId};
use muster_proto::{
    ReadOnRequest, ReadOnResponse, RefillRequest, RefillResponse,
    feeder_service_server::{FeederService, FeederServiceServer},
};
use muster_runtime::{Pass, sweep};
use muster_store::Store;
use tonic::{Request, Response, Status};

const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
/// Lanes get shallower as they get more, so that the cache stays near this many entries.
const CACHE_ENTRIES: usize = 1_000_000;
const MIN_DEPTH: usize = 32;
const MAX_READ_ON: u32 = 1000;

pub struct Feeder {
    store: Store,
    cache: Cache,
    bookmarks: Bookmarks,
    /// As of the last sweep.
    open_lanes: AtomicUsize,
}

pub fn start(store: Store, cache: Cache) -> FeederServiceServer<Feeder> {
    let feeder = Arc::new(Feeder { store, cache, bookmarks: Bookmarks::new(), open_lanes: 0.into() });
    let sweeper = feeder.clone();
    sweep("fill the job cache", SWEEP_INTERVAL, move || {
        let feeder = sweeper.clone();
        async move { feeder.reconcile().await.map(|()| Pass::Finished) }
    });
    FeederServiceServer::from_arc(feeder)
}

impl Feeder {
    /// Makes the cache's list of lanes agree with Postgres.
    async fn reconcile(&self) -> Result<(), Status> {
        let cached = BTreeSet::from_iter(self.cache.open_lanes().await?);
        let wanted = BTreeSet::from_iter(self.store.lanes_in_demand().await?);
        self.open_lanes.store(wanted.len(), Ordering::Relaxed);
        self.load(&wanted.symmetric_difference(&cached).copied().collect::<Vec<_>>()).await?;
        Ok(self.cache.mark_rebuilt().await?)
    }

    async fn load(&self, ids: &[LaneId]) -> Result<(), Status> {
        if ids.is_empty() {
            return Ok(());
        }
        let depth = (CACHE_ENTRIES / self.open_lanes.load(Ordering::Relaxed).max(1)).clamp(MIN_DEPTH, MAX_DEPTH);
        let mut closed = BTreeSet::from_iter(ids);
        for lane in self.store.lanes(ids).await? {
            let head = self.store.lane_head(lane.id, depth).await?;
            if !head.is_empty() {
                self.cache.fill(&lane, &head, head.len() < depth).await?;
                closed.remove(&lane.id);
            }
        }
        for &lane in closed {
            self.cache.close(lane).await?;
        }
        Ok(())
    }
}

#[tonic::async_trait]
impl FeederService for Feeder {
    async fn refill(&self, request: Request<RefillRequest>) -> Result<Response<RefillResponse>, Status> {
        let lanes: Vec<LaneId> = request.into_inner().lane_ids.into_iter().map(LaneId).collect();
        if lanes.is_empty() {
            self.reconcile().await?
        } else {
            self.load(&lanes).await?
        }
        Ok(Response::new(RefillResponse {}))
    }

    async fn read_on(&self, request: Request<ReadOnRequest>) -> Result<Response<ReadOnResponse>, Status> {
        let ReadOnRequest { lane_id, holder, limit } = request.into_inner();
        if !(1..=MAX_READ_ON).contains(&limit) {
            return Err(Status::invalid_argument(format!("the limit must be 1 to {MAX_READ_ON}")));
        }
        let found = self.bookmarks.read_on(&self.store, LaneId(lane_id), Holder(holder), limit as usize).await?;
        Ok(Response::new(ReadOnResponse { workunit_ids: found.into_iter().map(|id| id.0).collect() }))
    }
}
