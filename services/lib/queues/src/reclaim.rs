//! Calls borrowed, unstarted work back from hosts' buffers, for a queue that has become active below its guarantee.
//!
//! Only tasks that were sent before that queue became active are called back. What replaces them is newer, so this
//! cannot loop.

use muster_model::BatchId;

use crate::Book;

/// A queue that is over its guarantee by less than this gives nothing up.
const DEAD_ZONE: f64 = 0.1;
/// The most of a ledger's work that one reading of the book calls back.
const PER_ROUND: f64 = 0.1;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Stake {
    pub guarantee: f64,
    pub used: f64,
    pub wanted: f64,
}

/// What each must give up so that the others reach their guarantees, as far as they want to. Those furthest above
/// theirs, in proportion, give first.
pub(crate) fn excesses(stakes: &[Stake], total: f64, per_round: f64) -> Vec<f64> {
    let ideal = |level: f64| {
        stakes.iter().map(move |stake| {
            (stake.used + stake.wanted).min(stake.guarantee).max(stake.used.min(stake.guarantee * level))
        })
    };
    let (mut low, mut high) = (1.0_f64, 1e12_f64);
    for _ in 0..60 {
        let level = (low * high).sqrt();
        *if ideal(level).sum::<f64>() <= total { &mut low } else { &mut high } = level;
    }
    let over = |(stake, ideal): (&Stake, f64)| {
        if stake.used > stake.guarantee * (1.0 + DEAD_ZONE) { (stake.used - ideal).max(0.0) } else { 0.0 }
    };
    let excesses = Vec::from_iter(stakes.iter().zip(ideal(low)).map(over));
    let scale = (total * per_round / excesses.iter().sum::<f64>()).min(1.0);
    excesses.into_iter().map(|excess| excess * scale).collect()
}

impl Book {
    pub(crate) fn plan_reclaim(&mut self) {
        let total = self.nodes[0].load.work;
        let leaves = Vec::from_iter((0..self.shares.len()).filter(|&at| self.tree.queues[at].children.is_empty()));
        let guarantee = |at: usize| self.shares[at].fraction * total;
        let is_starved =
            |at: usize| self.nodes[at].age.is_some() && self.nodes[at].load.work * (1.0 + DEAD_ZONE) < guarantee(at);
        let starved = Vec::from_iter(leaves.iter().copied().filter(|&at| is_starved(at)));
        if starved.is_empty() {
            return;
        }
        let stake = |&at: &usize| Stake {
            guarantee: guarantee(at),
            used: self.nodes[at].load.work,
            wanted: if is_starved(at) { total } else { 0.0 },
        };
        let excesses = excesses(&Vec::from_iter(leaves.iter().map(stake)), total, PER_ROUND);
        let allows = |at: usize| self.tree.lineage(at).find_map(|at| self.tree.queues[at].spec.reclaim).unwrap_or(true);
        self.excess = leaves.into_iter().zip(excesses).filter(|&(at, excess)| excess > 0.0 && allows(at)).collect();
        self.starved = starved;
    }

    /// Whether any batch has work to give up.
    pub fn is_reclaiming(&self) -> bool {
        !self.excess.is_empty()
    }

    /// If `next` is the batch that a host would be sent next, says whether to call back its task of `batch`, which is
    /// `age` seconds old, and counts it if so.
    pub fn reclaim(&mut self, next: BatchId, batch: BatchId, age: f64, work: f64) -> bool {
        let leaf = |batch| self.batches.get(&batch).map(|&node| self.owners(node).1);
        let (Some(needy), Some(holder)) = (leaf(next), leaf(batch)) else { return false };
        let predates =
            self.starved.contains(&needy) && self.nodes[needy].age.is_some_and(|active_for| age > active_for);
        let excess = self.excess.get_mut(&holder).filter(|excess| predates && **excess > 0.0);
        excess.map(|excess| *excess -= work).is_some()
    }
}
