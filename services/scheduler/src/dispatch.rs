//! Turns a plan into candidates: from the cache, or from the feeder past it.

use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

use muster_cache::{Cache, Wish};
use muster_model::{Lane, Processor, TaskName, Version, WorkunitId};
use muster_proto::{ReadOnRequest, RefillRequest, feeder_service_client::FeederServiceClient};
use muster_runtime::{Outbox, Peer, call};
use muster_store::{Store, contacts::SendClaim};
use tonic::Status;

use crate::{
    plan::{Portion, Search},
    standing::{Directory, Standing},
    work::Work,
};

/// How often one search starts over because lanes were empty for it, or opened or closed meanwhile.
const MAX_PLANS: usize = 256;

pub struct Lanes {
    store: Store,
    cache: Cache,
    feeder: Peer,
    refill: Outbox,
    standing: Mutex<Arc<Standing>>,
    reloading: tokio::sync::Mutex<()>,
}

pub struct Pick<'a> {
    pub lane: Arc<Lane>,
    pub version: &'a Version,
    pub claim: SendClaim,
}

impl Lanes {
    pub fn new(store: Store, cache: Cache, feeder: Peer) -> Self {
        let peer = feeder.clone();
        let refill = Outbox::new("feeder", move |lane_ids| {
            let peer = peer.clone();
            async move { call!(peer, FeederServiceClient::refill, RefillRequest { lane_ids }).await.map(drop) }
        });
        Self { store, cache, feeder, refill, standing: Mutex::default(), reloading: Default::default() }
    }

    /// Candidates for what the host still wants, and what they were chosen from. None means that no lane has any for it.
    pub async fn pick<'w>(
        &self,
        search: &mut Search<'_>,
        work: &Work<'w>,
    ) -> Result<(Vec<Pick<'w>>, Arc<Standing>), Status> {
        let (mut asked, mut outdated) = (Instant::now(), None);
        for _ in 0..MAX_PLANS {
            // A plan that came to nothing overtook nobody, so the hold that it put in the books must go.
            if search.reserve.take().is_some() {
                asked = Instant::now();
            }
            let standing = self.standing(search, asked, outdated.take()).await?;
            let portions = search.plan(&standing, work);
            let (volunteer, host) = (search.volunteer, search.host);
            let holder = |portion: &Portion| portion.lane.settings.replication.distinct.holder(volunteer, host);
            let wishes = Vec::from_iter(portions.iter().map(|portion| Wish {
                lane: portion.lane.id,
                holder: holder(portion),
                count: portion.count,
            }));
            // Even with no wishes, this is how a new lane is noticed.
            let Some(leases) = self.cache.lease(&standing.directory.version, wishes.into_iter()).await? else {
                outdated = Some(standing.directory.clone());
                continue;
            };
            self.refill.post(
                portions
                    .iter()
                    .zip(&leases)
                    .filter(|(_, lease)| lease.needs_refill)
                    .map(|(portion, _)| portion.lane.id.0),
            );

            let mut picks = Vec::new();
            for (portion, mut lease) in portions.iter().zip(leases) {
                let (Portion { lane, version, slot, count }, holder) = (portion, holder(portion));
                if lease.read_on {
                    let request = ReadOnRequest {
                        lane_id: lane.id.0,
                        holder: holder.0,
                        limit: count - lease.workunits.len() as u32,
                    };
                    let found = call!(self.feeder, FeederServiceClient::read_on, request).await?.workunit_ids;
                    lease.workunits.extend(found.into_iter().map(WorkunitId));
                }
                if let short @ 1.. = i64::from(*count) - lease.workunits.len() as i64 {
                    standing.with_book(&slot.ledger, |book| book.charge(slot.batch, portion.load(-short)));
                    search.ran_dry(lane.id);
                }
                picks.extend(lease.workunits.into_iter().map(|workunit| {
                    let (seconds_allowed, slot) = (lane.settings.deadline_seconds, slot.clone());
                    let claim = SendClaim {
                        workunit,
                        holder,
                        version: version.id,
                        nonce: rand::random(),
                        seconds_allowed,
                        slot,
                        refused: false,
                    };
                    Pick { lane: lane.clone(), version, claim }
                }));
            }
            if !picks.is_empty() || portions.is_empty() {
                return Ok((picks, standing));
            }
        }
        Err(Status::unavailable("no lane with work was found in time"))
    }

    /// Has the cache take back candidates that a limit refused.
    pub fn give_back(&self, picks: &[Pick]) {
        self.refill.post(picks.iter().map(|pick| pick.lane.id.0));
    }

    /// Those of a host's tasks that it should give up, if it has not started them, for a queue below its guarantee.
    pub async fn recall(
        &self,
        search: &mut Search<'_>,
        work: &Work<'_>,
        kept: &[TaskName],
    ) -> Result<Vec<TaskName>, Status> {
        let mut recalled = Vec::new();
        let devices = |processor| work.machine.host.devices(processor) as usize;
        let buffered = Vec::from_iter(
            Processor::ALL.into_iter().filter(|&processor| (1..kept.len()).contains(&devices(processor))),
        );
        if buffered.is_empty() || search.view.tree.queues.len() <= 2 {
            return Ok(recalled);
        }
        let (asked, known) = (Instant::now(), self.current().directory.clone());
        let outdated = self.cache.lease(&known.version, std::iter::empty()).await?.is_none().then_some(known);
        let standing = self.standing(search, asked, outdated).await?;
        for ledger in buffered.into_iter().map(|processor| search.ledger(processor)).collect::<Vec<_>>() {
            let next = |book: &mut _| {
                search.next(book, &standing, work, ledger.processor, u64::MAX).grant.map(|(batch, ..)| batch)
            };
            let Some(next) = standing.with_book(&ledger, |book| book.is_reclaiming().then_some(book).and_then(next))
            else {
                continue;
            };
            let mut held = self.store.charged_results(&Vec::from_iter(kept.iter().map(|task| task.id))).await?;
            held.retain(|result| result.ledger == ledger.to_string());
            // The oldest are the ones that are running.
            let mut busy = 0;
            while busy < devices(ledger.processor)
                && let Some(running) = held.pop()
            {
                busy += running.slots as usize;
            }
            standing.with_book(&ledger, |book| {
                recalled.extend(
                    held.iter()
                        .filter(|result| book.reclaim(next, result.batch_id, result.age, result.work))
                        .map(|result| result.task),
                );
            });
        }
        Ok(recalled)
    }

    fn current(&self) -> Arc<Standing> {
        self.standing.lock().expect("no holder panics").clone()
    }

    /// A standing that is fresh enough for a search begun at `asked`, and not based on the `outdated` directory.
    async fn standing(
        &self,
        search: &Search<'_>,
        asked: Instant,
        outdated: Option<Arc<Directory>>,
    ) -> Result<Arc<Standing>, Status> {
        let is_outdated =
            |standing: &Standing| outdated.as_ref().is_some_and(|old| Arc::ptr_eq(old, &standing.directory));
        let usable =
            || Some(self.current()).filter(|standing| standing.is_fresh(search.view, asked) && !is_outdated(standing));
        if let Some(standing) = usable() {
            return Ok(standing);
        }
        let _alone = self.reloading.lock().await;
        if let Some(standing) = usable() {
            return Ok(standing);
        }
        let old = self.current();
        let directory = if is_outdated(&old) { Arc::new(self.directory().await?) } else { old.directory.clone() };
        let fresh = Arc::new(Standing::read(&self.store, directory, search.view.clone()).await?);
        *self.standing.lock().expect("no holder panics") = fresh.clone();
        Ok(fresh)
    }

    async fn directory(&self) -> Result<Directory, Status> {
        let mut listed = self.cache.directory().await?;
        if listed.version.is_empty() {
            call!(self.feeder, FeederServiceClient::refill, RefillRequest::default()).await?;
            listed = self.cache.directory().await?;
        }
        listed.lanes.sort_by_key(|lane| lane.id);
        let mut directory = Directory { version: listed.version, ..Directory::default() };
        for lane in listed.lanes {
            directory.batches.entry(lane.batch).or_default().push(Arc::new(lane));
        }
        Ok(directory)
    }
}
