//! Turns a plan into candidates: from the cache, from the feeder past it, or by index.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
    time::Instant,
};

use muster_cache::{Cache, Leased, Wish};
use muster_dispatch::{Applicant, Budget, Fit};
use muster_model::{Affinity, Holder, Lane, Processor, TaskName, Track, WorkunitId};
use muster_proto::{ReadOnRequest, RefillRequest, feeder_service_client::FeederServiceClient};
use muster_runtime::{Grouper, Outbox, Peer, call};
use muster_store::{Store, contacts::SendClaim};
use tonic::Status;

use crate::{
    MAX_CONTACTS_PER_GROUP,
    plan::{Choice, Pass, Portion, Quest, Search},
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
    refill_now: Grouper<Vec<i64>, ()>,
    standing: Mutex<Arc<Standing>>,
    reloading: tokio::sync::Mutex<()>,
}

pub struct Pick<'a> {
    pub lane: Arc<Lane>,
    pub fit: Fit<'a>,
    pub claim: SendClaim,
}

impl Lanes {
    pub fn new(store: Store, cache: Cache, feeder: Peer) -> Self {
        let (refill, peer) = (Outbox::new("feeder", feeder.clone(), refill_lanes), feeder.clone());
        let refill_now = Grouper::new(MAX_CONTACTS_PER_GROUP, move |wishes: Arc<[Vec<i64>]>| {
            let refilled = refill_lanes(peer.clone(), Vec::from_iter(BTreeSet::from_iter(wishes.concat())));
            async move { refilled.await.map(|()| vec![(); wishes.len()]) }
        });
        Self { store, cache, feeder, refill, refill_now, standing: Mutex::default(), reloading: Default::default() }
    }

    /// Candidates for what the host still wants, and what they were chosen from. None means that no lane has any for it.
    pub async fn pick<'a>(
        &self,
        search: &mut Search<'a>,
        work: &Work<'a>,
    ) -> Result<(Vec<Pick<'a>>, Arc<Standing>), Status> {
        let (host, mut asked, mut outdated) = (work.host, Instant::now(), None);
        for _ in 0..MAX_PLANS {
            // A plan that came to nothing overtook nobody, so the hold that it put in the books must go.
            if search.reserve.take().is_some() {
                asked = Instant::now();
            }
            let standing = self.standing(search, asked, outdated.take()).await?;
            self.find_matches(search, &standing, work).await?;
            let portions = search.plan(&standing, work);
            let tracks = Vec::from_iter(portions.iter().map(|portion| host.tracks(&portion.choice.fit)));
            let wish = |(portion, tracks): (&Portion, _)| {
                let Choice { lane, fit, by_index, .. } = &portion.choice;
                let (holder, trusted) = (holder(lane, host), host.is_trusted(lane, fit));
                (!by_index).then_some(Wish {
                    lane: lane.id,
                    holder,
                    count: portion.count,
                    tracks,
                    bond: fit.bond,
                    trusted,
                })
            };
            let wishes = Vec::from_iter(portions.iter().zip(tracks.iter().map(Vec::as_slice)).filter_map(wish));
            // Even with no wishes, this is how a new lane is noticed.
            let Some(leases) = self.cache.lease(&standing.directory.version, wishes.into_iter()).await? else {
                outdated = Some(standing.directory.clone());
                continue;
            };
            search.settle(&portions, host);
            let (mut leases, mut picks) = (leases.into_iter(), Vec::new());
            for (portion, tracks) in portions.iter().zip(&tracks) {
                let Portion { choice: choice @ Choice { lane, fit, .. }, slot, count, delay } = portion;
                let (holder, trusted) = (holder(lane, host), host.is_trusted(lane, fit));
                let found =
                    match search.matches.as_ref().and_then(|matches| matches.get(&lane.id)).filter(|_| choice.by_index)
                    {
                        Some(affinities) => {
                            self.store.read_matching((lane.id, holder), affinities, tracks, *count).await?
                        }
                        None => self.read_on(portion, holder, leases.next().unwrap_or_default()).await?,
                    };
                if let short @ 1.. = i64::from(*count) - found.len() as i64 {
                    standing.with_book(&slot.ledger, |book| book.charge(slot.batch, portion.load(-short)));
                    search.ran_dry(choice);
                }
                let grace = host.rulebook.policy.deadlines.grace.as_secs() as u32;
                picks.extend(found.into_iter().map(|(workunit, track)| {
                    let seconds_allowed = host.seconds_allowed(lane, fit, track.urgency, *delay) + grace;
                    let (version, peak_flops, slot) = (fit.offer.id, fit.offer.usage.peak_flops as f32, slot.clone());
                    let claim = SendClaim {
                        workunit,
                        holder,
                        version,
                        nonce: rand::random(),
                        seconds_allowed,
                        slot,
                        peak_flops,
                        bond: fit.bond,
                        trusted,
                        refused: false,
                    };
                    Pick { lane: lane.clone(), fit: *fit, claim }
                }));
            }
            if !picks.is_empty() || portions.is_empty() {
                return Ok((picks, standing));
            }
        }
        Err(Status::unavailable("no lane with work was found in time"))
    }

    /// What the cache gave, and what Postgres has beyond it if that is too little.
    async fn read_on(
        &self,
        portion: &Portion<'_>,
        holder: Holder,
        lease: Leased,
    ) -> Result<Vec<(WorkunitId, Track)>, Status> {
        let (lane_id, mut found) = (portion.choice.lane.id.0, lease.workunits);
        self.refill.post(lease.needs_refill.then_some(lane_id));
        if !lease.read_on.is_empty() {
            let request = ReadOnRequest {
                lane_id,
                holder: holder.0,
                limit: portion.count - found.len() as u32,
                tracks: lease.read_on,
            };
            let more = call!(self.feeder, FeederServiceClient::read_on, request).await?;
            found.extend(
                more.workunit_ids.into_iter().zip(more.tracks).map(|(id, track)| (WorkunitId(id), track.into())),
            );
        }
        Ok(found)
    }

    /// Gives the host its job of each new broadcast, and finds the lanes that have jobs for its targets and files.
    async fn find_matches<'a>(
        &self,
        search: &mut Search<'a>,
        standing: &Standing,
        work: &Work<'a>,
    ) -> Result<(), Status> {
        let (host, broadcasts) = (work.host, &standing.directory.broadcasts);
        search.memo.broadcasts.retain(|&had| broadcasts.iter().any(|lane| lane.batch.0 == had));
        for lane in broadcasts.iter().filter(|_| work.budget.asks()) {
            if !search.memo.broadcasts.contains(&lane.batch.0)
                && search.serves(lane)
                && host.fit((lane, 0), None, &work.budget, |_| false, drop).is_some()
            {
                self.store.join_broadcast(lane.batch, host.dossier.host).await?;
                search.memo.broadcasts.push(lane.batch.0);
                (search.is_targeted, search.matches) = (true, None);
            }
        }
        if search.matches.is_none() {
            let targets = host.dossier.targets().filter(|_| search.is_targeted).map(Affinity::from);
            let (affinities, mut matches) =
                (Vec::from_iter(targets.chain(search.files.affinities())), HashMap::<_, Vec<_>>::new());
            if !affinities.is_empty() {
                self.store
                    .lanes_with(&affinities)
                    .await?
                    .into_iter()
                    .for_each(|(lane, affinity)| matches.entry(lane).or_default().push(affinity));
            }
            search.matches = Some(matches);
        }
        Ok(())
    }

    /// Has the cache take back candidates that were refused through no fault of their own.
    pub fn give_back(&self, picks: &[Pick]) {
        self.refill.post(picks.iter().map(|pick| pick.lane.id.0));
    }

    /// Waits until the lanes of these candidates have been loaded afresh.
    pub async fn mend(&self, picks: &[Pick<'_>]) -> Result<(), Status> {
        self.refill_now.submit(picks.iter().map(|pick| pick.lane.id.0).collect()).await
    }

    /// Those of a host's tasks that it should give up, if it has not started them, for a queue below its guarantee.
    pub async fn recall<'a>(
        &self,
        search: &mut Search<'a>,
        host: &'a Applicant<'a>,
        kept: &[TaskName],
    ) -> Result<Vec<TaskName>, Status> {
        let mut recalled = Vec::new();
        let devices = |processor| host.devices(processor) as usize;
        let buffered = Vec::from_iter(
            Processor::ALL.into_iter().filter(|&processor| (1..kept.len()).contains(&devices(processor))),
        );
        if buffered.is_empty() || search.view.tree.queues.len() <= 2 {
            return Ok(recalled);
        }
        let (asked, known) = (Instant::now(), self.current().directory.clone());
        let outdated = self.cache.lease(&known.version, std::iter::empty()).await?.is_none().then_some(known);
        let standing = self.standing(search, asked, outdated).await?;
        // As if it held nothing, since what it gives up makes room.
        let budget = &Budget::new(host, (&[], &[]), [], &Default::default(), 0.0);
        for ledger in buffered.into_iter().map(|processor| search.ledger(processor)).collect::<Vec<_>>() {
            let next = |book: &mut _| {
                search
                    .next(
                        book,
                        Quest { standing: &standing, host, budget, processor: ledger.processor, pass: Pass::Preferred },
                    )
                    .grant
                    .map(|(batch, ..)| batch)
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

    pub fn current(&self) -> Arc<Standing> {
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
            refill_lanes(self.feeder.clone(), Vec::new()).await?;
            listed = self.cache.directory().await?;
        }
        listed.lanes.sort_by_key(|lane| lane.id);
        let mut directory = Directory { version: listed.version, ..Directory::default() };
        for lane in listed.lanes {
            let lane = Arc::new(lane);
            directory.broadcasts.extend((lane.open && lane.settings.is_broadcast()).then(|| lane.clone()));
            directory.batches.entry(lane.batch).or_default().push(lane);
        }
        Ok(directory)
    }
}

/// With no lanes named, the whole directory is checked.
async fn refill_lanes(feeder: Peer, lane_ids: Vec<i64>) -> Result<(), Status> {
    call!(feeder, FeederServiceClient::refill, RefillRequest { lane_ids }).await.map(drop)
}

fn holder(lane: &Lane, host: &Applicant) -> Holder {
    lane.settings.replication.distinct.holder(host.dossier.volunteer, host.dossier.host)
}
