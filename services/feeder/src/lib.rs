//! The feeder: lets waiting batches in, and copies the head of every lane in demand from Postgres to the job cache.
//!
//! A lane is always reloaded whole from its head, which also mends whatever a crash or a lost call left wrong.

mod bookmarks;
mod depths;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use bookmarks::Bookmarks;
use depths::Depths;
use muster_cache::Cache;
use muster_model::{Holder, Lane, LaneId, Needs, Traits};
use muster_proto::{
    CachedLane, DescribeCacheRequest, DescribeCacheResponse, JobTraits, ReadOnRequest, ReadOnResponse, RefillRequest,
    RefillResponse, Resources,
    feeder_service_server::{FeederService, FeederServiceServer},
};
use muster_queues::admission;
use muster_runtime::{Pass, sweep};
use muster_store::{Store, catalogue::Snapshot, queues::Unfinished};
use tonic::{Request, Response, Status};

const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
/// A lane that is used this long after it was loaded is loaded again. With many lanes the time grows, to bound the cost.
const TRUSTED_FOR: Duration = Duration::from_secs(2);
const TRUSTED_PER_LANE: Duration = Duration::from_millis(20);
const MAX_READ_ON: u32 = 1000;

pub struct Feeder {
    store: Store,
    cache: Cache,
    bookmarks: Bookmarks,
    depths: Depths,
    catalogue: Snapshot,
    /// As of the last sweep.
    open_lanes: AtomicUsize,
}

pub fn start(store: Store, cache: Cache) -> FeederServiceServer<Feeder> {
    let feeder = Arc::new(Feeder {
        store,
        cache,
        bookmarks: Bookmarks::new(),
        depths: Depths::new(),
        catalogue: Snapshot::default(),
        open_lanes: 0.into(),
    });
    sweep("fill the job cache", SWEEP_INTERVAL, feeder.clone(), |feeder| async move {
        feeder.reconcile().await.map(|()| Pass::Finished)
    });
    FeederServiceServer::from_arc(feeder)
}

impl Feeder {
    /// Makes the cache's list of lanes agree with Postgres.
    async fn reconcile(&self) -> Result<(), Status> {
        let tree = self.catalogue.current(&self.store).await?.tree.clone();
        let choose = |unfinished: &[Unfinished]| {
            let mut by_leaf = BTreeMap::<_, Vec<_>>::new();
            unfinished
                .iter()
                .for_each(|batch| by_leaf.entry(tree.index(batch.queue_id)).or_default().push(batch.entry()));
            let decisions = by_leaf
                .iter()
                .filter_map(|(leaf, entries)| Some(admission::initialize(&tree.queues[(*leaf)?].spec, entries)));
            decisions.flatten().filter_map(|(batch, decision)| decision.is_ok().then_some(batch)).collect()
        };
        let initializing = self.store.initialize_batches(choose).await?;
        let cached = BTreeSet::from_iter(self.cache.open_lanes().await?);
        let wanted = BTreeSet::from_iter(self.store.lanes_in_demand().await?);
        self.open_lanes.store(wanted.len(), Ordering::Relaxed);
        self.load(&wanted.symmetric_difference(&cached).copied().collect::<Vec<_>>()).await?;
        if !initializing.is_empty() {
            self.store.mark_running(&initializing).await?;
        }
        Ok(self.cache.mark_rebuilt().await?)
    }

    async fn load(&self, ids: &[LaneId]) -> Result<(), Status> {
        if ids.is_empty() {
            return Ok(());
        }
        let lanes = self.open_lanes.load(Ordering::Relaxed).max(1);
        let trusted_for = TRUSTED_FOR.max(TRUSTED_PER_LANE * lanes as u32);
        let mut closed = BTreeSet::from_iter(ids);
        for lane in self.store.lanes(ids).await? {
            let depth = self.depths.next(lane.id, lanes, trusted_for);
            // Jobs with targets are found by index, so the cache need only know that there are some.
            let head = self.store.lane_head(lane.id, if lane.traits.targeted { 1 } else { depth }).await?;
            if !head.is_empty() || lane.settings.is_broadcast() && lane.open {
                self.cache.fill(&lane, if lane.traits.targeted { &[] } else { &head }, depth, trusted_for).await?;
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
        let ReadOnRequest { lane_id, holder, limit, tracks } = request.into_inner();
        if !(1..=MAX_READ_ON).contains(&limit) {
            return Err(Status::invalid_argument(format!("the limit must be 1 to {MAX_READ_ON}")));
        }
        let mut found = ReadOnResponse::default();
        for track in tracks {
            let short @ 1.. = limit as usize - found.tracks.len() else { break };
            let more =
                self.bookmarks.read_on(&self.store, (LaneId(lane_id), track.into(), Holder(holder)), short).await?;
            found.workunit_ids.extend(more.into_iter().map(|id| id.0));
            found.tracks.resize(found.workunit_ids.len(), track);
        }
        Ok(Response::new(found))
    }

    async fn describe_cache(
        &self,
        _: Request<DescribeCacheRequest>,
    ) -> Result<Response<DescribeCacheResponse>, Status> {
        let (mut lanes, catalogue) = (self.cache.directory().await?.lanes, self.catalogue.current(&self.store).await?);
        lanes.sort_by_key(|lane| lane.id);
        let depths = self.cache.depths(&lanes).await?;
        let describe = |(lane, cached_jobs): (Lane, u64)| {
            let (Needs { memory_bytes, disk_bytes, fpops }, Traits { size_class, labels, keywords, targeted }) =
                (lane.needs, lane.traits);
            CachedLane {
                id: lane.id.0,
                batch_id: lane.batch.0,
                app: catalogue.app(lane.app).map(|app| app.name.clone()).unwrap_or_default(),
                resources: Some(Resources { fpops: fpops as f64, memory_bytes, disk_bytes }),
                traits: Some(JobTraits {
                    size_class,
                    labels,
                    keywords,
                    target: lane.target.map(Into::into),
                    credit: None,
                }),
                targeted,
                cached_jobs,
            }
        };
        Ok(Response::new(DescribeCacheResponse { lanes: lanes.into_iter().zip(depths).map(describe).collect() }))
    }
}
