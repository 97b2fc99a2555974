//! Decides how many tasks of which lanes a host should get. Queues say whose turn it is, and the host what fits.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use muster_model::{BatchId, HostId, Lane, LaneId, Processor, Version, VolunteerId};
use muster_queues::{Book, Ledger, Load, Turn};
use muster_store::{catalogue::View, contacts::Slot};

use crate::{
    rules::{self, NoWork},
    standing::Standing,
    work::Work,
};

const MAX_LANES_PER_PLAN: usize = 32;
/// The order is redone after each task while few are out, and in a large fleet after this part of all that are.
const TURNS_PER_FLEET: i64 = 64;

/// What one contact has learnt so far.
pub struct Search<'a> {
    pub volunteer: VolunteerId,
    pub host: HostId,
    pool: &'a str,
    pub view: &'a Arc<View>,
    /// Lanes with nothing more for this host.
    dry: HashSet<LaneId>,
    reasons: BTreeSet<NoWork>,
    pub reserve: Option<Slot>,
}

/// So many tasks of one lane.
pub struct Portion<'a> {
    pub lane: Arc<Lane>,
    pub version: &'a Version,
    pub slot: Slot,
    pub count: u32,
}

impl Portion<'_> {
    pub fn load(&self, tasks: i64) -> Load {
        Load::of(tasks, self.slot.width, self.lane.needs.fpops as f64)
    }
}

impl<'a> Search<'a> {
    pub fn new(volunteer: VolunteerId, host: HostId, pool: &'a str, view: &'a Arc<View>) -> Self {
        let pool = view.tree.pool_in_force(pool);
        Self { volunteer, host, pool, view, dry: HashSet::new(), reasons: BTreeSet::new(), reserve: None }
    }

    pub fn ledger(&self, processor: Processor) -> Ledger {
        Ledger { pool: self.pool.into(), processor }
    }

    pub fn ran_dry(&mut self, lane: LaneId) {
        self.dry.insert(lane);
        self.reasons.insert(NoWork::NoneLeft);
    }

    /// Why lanes were passed over: one reason of each kind.
    pub fn reasons(self) -> Vec<NoWork> {
        let mut reasons: Vec<_> = self.reasons.into_iter().collect();
        reasons.dedup_by_key(|reason| std::mem::discriminant(reason));
        if reasons.is_empty() { vec![NoWork::NoJobs] } else { reasons }
    }

    /// The first batch in order that this host could be sent from. A pool lends only when it has no work of its own.
    pub fn next<'w>(
        &mut self,
        book: &Book,
        standing: &Standing,
        work: &Work<'w>,
        processor: Processor,
        disk: u64,
    ) -> Turn<(Arc<Lane>, &'w Version)> {
        let mut within = |pool: &str| {
            book.next(|batch: BatchId| {
                let lanes = standing
                    .directory
                    .batches
                    .get(&batch)?
                    .iter()
                    .filter(|lane| lane.pool == pool && !self.dry.contains(&lane.id));
                lanes.into_iter().find_map(|lane| {
                    let fit = rules::fit(lane, work.catalogue, work.machine, processor, disk);
                    fit.map_err(|reason| self.reasons.insert(reason))
                        .ok()
                        .map(|version| ((lane.clone(), version), version.build.width.slots))
                })
            })
        };
        match within(self.pool) {
            own if own.grant.is_some() || self.pool.is_empty() => own,
            own => {
                let lent = within("");
                Turn { refusal: own.refusal.or(lent.refusal), reserve: own.reserve.or(lent.reserve), ..lent }
            }
        }
    }

    /// Charges the books with what it plans. GPUs come first, since their tasks do most.
    pub fn plan<'w>(&mut self, standing: &Standing, work: &Work<'w>) -> Vec<Portion<'w>> {
        let (mut appetite, mut portions) = (work.appetite, Vec::<Portion>::new());
        for processor in Processor::ALL.into_iter().rev().filter(|&processor| work.appetite.asks_for(processor)) {
            let ledger = self.ledger(processor);
            standing.with_book(&ledger, |book| {
                while appetite.asks_for(processor) && appetite.max_tasks > 0 && portions.len() < MAX_LANES_PER_PLAN {
                    let turn = self.next(book, standing, work, processor, appetite.disk_bytes);
                    self.reasons.extend(turn.refusal.map(|_| NoWork::QueueLimit));
                    let overtaken =
                        turn.reserve.filter(|(batch, _)| portions.iter().all(|portion| portion.slot.batch != *batch));
                    if let Some((batch, width)) = overtaken {
                        book.keep_room(batch, width);
                        self.reserve = Some(Slot { batch, ledger: ledger.clone(), width });
                    }
                    let Some((batch, (lane, version), room)) = turn.grant else { break };
                    let (width, stride) = (
                        version.build.width,
                        if overtaken.is_some() { 1 } else { book.load(0).tasks / TURNS_PER_FLEET } as u64,
                    );
                    let count =
                        u64::from(appetite.tasks_of(work.machine, lane.needs, width)).min(room).min(stride).max(1)
                            as u32;
                    appetite.take(count, work.machine, lane.needs, width);
                    let portion = Portion {
                        lane,
                        version,
                        slot: Slot { batch, ledger: ledger.clone(), width: width.slots },
                        count,
                    };
                    book.keep_room(batch, 0);
                    book.charge(batch, portion.load(count.into()));
                    match portions
                        .iter_mut()
                        .find(|known| known.lane.id == portion.lane.id && known.slot == portion.slot)
                    {
                        Some(known) => known.count += count,
                        None => portions.push(portion),
                    }
                }
            });
        }
        if portions.is_empty()
            && self.reasons.is_empty()
            && let Some(lane) = standing.directory.batches.values().flatten().next()
        {
            self.reasons.insert(if self.view.tree.serves(self.pool, lane) {
                NoWork::Platform
            } else {
                NoWork::OtherPool
            });
        }
        portions
    }
}
