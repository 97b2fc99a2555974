//! Finds candidates for a host: lanes by rule, then workunits from the cache, or from the feeder past it.

use std::{
    collections::{BTreeSet, HashSet},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use muster_cache::{Cache, Offer};
use muster_model::{HostId, Lane, LaneId, VersionId, VolunteerId, WorkunitId};
use muster_proto::{ReadOnRequest, RefillRequest, feeder_service_client::FeederServiceClient};
use muster_runtime::{Outbox, Peer, call};
use muster_store::contacts::SendClaim;
use tonic::Status;

use crate::{
    rules::{self, NoWork},
    work::Work,
};

/// Most contacts are satisfied by the first lane, so the rest are offered a few at a time.
const LANES_PER_LEASE: usize = 8;
/// How often one search starts over because lanes opened or closed meanwhile.
const MAX_RELOADS: usize = 8;

pub struct Lanes {
    cache: Cache,
    feeder: Peer,
    refill: Outbox,
    directory: Mutex<Arc<Directory>>,
    reloading: tokio::sync::Mutex<()>,
    turn: AtomicUsize,
}

#[derive(Default)]
struct Directory {
    version: String,
    /// By submitter, then by priority from the highest.
    lanes: Vec<Vec<Vec<Arc<Lane>>>>,
}

impl Directory {
    fn new(version: String, mut lanes: Vec<Lane>) -> Self {
        lanes.sort_by_key(|lane| (lane.owner, std::cmp::Reverse(lane.priority), lane.id));
        let tier = |lanes: &[Lane]| lanes.iter().cloned().map(Arc::new).collect();
        let tiers = |lanes: &[Lane]| lanes.chunk_by(|a, b| a.priority == b.priority).map(tier).collect();
        Self { version, lanes: lanes.chunk_by(|a, b| a.owner == b.owner).map(tiers).collect() }
    }

    /// Submitters take turns to come first, and so do a submitter's lanes of one priority. A small batch therefore
    /// does not wait for a large one.
    fn in_order(&self, turn: usize) -> impl Iterator<Item = &Arc<Lane>> {
        fn rotated<T>(items: &[T], turn: usize) -> impl Iterator<Item = &T> {
            let (before, after) = items.split_at(turn % items.len().max(1));
            after.iter().chain(before)
        }
        let own_turn = turn / self.lanes.len().max(1);
        rotated(&self.lanes, turn).flatten().flat_map(move |tier| rotated(tier, own_turn))
    }
}

/// What one contact has learnt so far.
pub struct Search {
    volunteer: VolunteerId,
    host: HostId,
    /// Lanes with nothing more for this host.
    dry: HashSet<LaneId>,
    reasons: BTreeSet<NoWork>,
}

pub struct Pick {
    pub lane: Arc<Lane>,
    pub claim: SendClaim,
}

impl Search {
    pub fn new(volunteer: VolunteerId, host: HostId) -> Self {
        Self { volunteer, host, dry: HashSet::new(), reasons: BTreeSet::new() }
    }

    /// Why lanes were passed over: one reason of each kind.
    pub fn reasons(self) -> Vec<NoWork> {
        let mut reasons: Vec<_> = self.reasons.into_iter().collect();
        reasons.dedup_by_key(|reason| std::mem::discriminant(reason));
        if reasons.is_empty() { vec![NoWork::NoJobs] } else { reasons }
    }

    /// The next few lanes that the host could run, each with the version that it would use.
    fn offers<'a>(
        &mut self,
        lanes: impl Iterator<Item = &'a Arc<Lane>>,
        work: &Work,
    ) -> Vec<(&'a Arc<Lane>, VersionId)> {
        let open = lanes.filter(|lane| !self.dry.contains(&lane.id));
        let fitting = open.filter_map(|lane| {
            let fit = rules::fit(lane, work.catalogue, work.machine, work.appetite.disk_bytes);
            fit.map_err(|reason| self.reasons.insert(reason)).ok().map(|version| (lane, version))
        });
        fitting.take(LANES_PER_LEASE).collect()
    }

    fn offer(&self, lane: &Lane, work: &Work) -> Offer {
        Offer {
            lane: lane.id,
            holder: lane.settings.replication.distinct.holder(self.volunteer, self.host),
            task_seconds: work.machine.seconds_for(lane.needs.fpops),
            task_disk_bytes: lane.needs.disk_bytes,
        }
    }
}

impl Lanes {
    pub fn new(cache: Cache, feeder: Peer) -> Self {
        let peer = feeder.clone();
        let refill = Outbox::new("feeder", move |lane_ids| {
            let peer = peer.clone();
            async move { call!(peer, FeederServiceClient::refill, RefillRequest { lane_ids }).await.map(drop) }
        });
        Self { cache, feeder, refill, directory: Mutex::default(), reloading: Default::default(), turn: 0.into() }
    }

    /// Candidates for what the host still wants. None means that no lane has any for it.
    pub async fn pick(&self, search: &mut Search, work: &Work<'_>) -> Result<Vec<Pick>, Status> {
        let turn = self.turn.fetch_add(1, Ordering::Relaxed);
        let mut reloads = 0;
        while reloads < MAX_RELOADS {
            let directory = self.directory();
            let lanes = search.offers(directory.in_order(turn), work);
            let offers: Vec<Offer> = lanes.iter().map(|(lane, _)| search.offer(lane, work)).collect();
            // Even with no offers, this is how a new lane is noticed.
            let Some(leases) = self.cache.lease(&directory.version, work.appetite, &offers).await? else {
                self.reload(&directory).await?;
                reloads += 1;
                continue;
            };
            if leases.is_empty() {
                return Ok(Vec::new());
            }
            self.refill.post(leases.iter().filter(|lease| lease.needs_refill).map(|lease| lease.lane.0));

            let mut picks = Vec::new();
            for mut lease in leases {
                let Some(at) = offers.iter().position(|offer| offer.lane == lease.lane) else { continue };
                let ((lane, version), holder) = (lanes[at], offers[at].holder);
                if lease.read_on {
                    let request = ReadOnRequest { lane_id: lane.id.0, holder: holder.0, limit: lease.short };
                    let found = call!(self.feeder, FeederServiceClient::read_on, request).await?.workunit_ids;
                    lease.short -= found.len() as u32;
                    lease.workunits.extend(found.into_iter().map(WorkunitId));
                }
                if lease.short > 0 {
                    search.dry.insert(lane.id);
                    search.reasons.insert(NoWork::NoneLeft);
                }
                let seconds_allowed = lane.settings.deadline_seconds;
                picks.extend(lease.workunits.into_iter().map(|workunit| Pick {
                    lane: lane.clone(),
                    claim: SendClaim { workunit, holder, version, nonce: rand::random(), seconds_allowed },
                }));
            }
            if !picks.is_empty() {
                return Ok(picks);
            }
        }
        Err(Status::unavailable("the list of lanes keeps changing"))
    }

    fn directory(&self) -> Arc<Directory> {
        self.directory.lock().expect("no holder panics").clone()
    }

    async fn reload(&self, stale: &Arc<Directory>) -> Result<(), Status> {
        let _alone = self.reloading.lock().await;
        if !Arc::ptr_eq(stale, &self.directory()) {
            return Ok(());
        }
        let mut fresh = self.cache.directory().await?;
        if fresh.version.is_empty() {
            call!(self.feeder, FeederServiceClient::refill, RefillRequest::default()).await?;
            fresh = self.cache.directory().await?;
        }
        *self.directory.lock().expect("no holder panics") = Arc::new(Directory::new(fresh.version, fresh.lanes));
        Ok(())
    }
}
