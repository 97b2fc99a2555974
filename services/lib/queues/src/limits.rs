//! Ceilings, user limits and reservations. Only what an operator has set refuses a task.

use muster_model::BatchId;

use crate::{Book, Load, MILLION, millionths};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "{queue} holds {used} slots ({reserved} of them reserved) of its maximum of {ceiling}, and the next task \
         needs {width}"
    )]
    Ceiling { queue: String, used: u64, reserved: u64, ceiling: u64, width: u64 },
    #[error(
        "its submitter holds {used} slots in {queue}, where their limit is {limit}, and the next task needs {width}"
    )]
    UserLimit { queue: String, used: u64, limit: u64, width: u64 },
}

impl Book {
    /// A batch's submitter and leaf.
    pub(crate) fn owners(&self, batch_node: usize) -> (usize, usize) {
        let user = self.nodes[batch_node].parent.unwrap_or(0);
        (user, self.nodes[user].parent.unwrap_or(0))
    }

    /// What a node is charged, less the batch's own reservation, which is there for it to use.
    fn used(&self, at: usize, batch_node: usize) -> u64 {
        self.nodes[at].load.charged().saturating_sub(self.nodes[batch_node].load.reserved as u64)
    }

    /// How many tasks of `width` a batch may be sent now: at least one.
    pub fn room(&self, batch: BatchId, width: u32) -> Result<u64, Refusal> {
        let (Some(&node), width, true) = (self.batches.get(&batch), u64::from(width.max(1)), self.tree.is_limited())
        else {
            return Ok(u64::MAX);
        };
        let mut room = self.user_room(node, width)?;
        for at in self.tree.lineage(self.owners(node).1) {
            let (Some(ceiling), used) = (self.shares[at].ceiling, self.used(at, node)) else { continue };
            room = room.min(ceiling.room(used, width));
            if room == 0 {
                let reserved = used.saturating_sub(self.nodes[at].load.slots as u64);
                return Err(Refusal::Ceiling {
                    queue: self.tree.queues[at].path.clone(),
                    used,
                    reserved,
                    ceiling: ceiling.slots,
                    width,
                });
            }
        }
        Ok(room)
    }

    fn user_room(&self, node: usize, width: u64) -> Result<u64, Refusal> {
        let Some(limit) = self.user_limit(node, width) else { return Ok(u64::MAX) };
        let (user, leaf) = self.owners(node);
        match self.used(user, node) {
            used if used + width > limit => {
                Err(Refusal::UserLimit { queue: self.tree.queues[leaf].path.clone(), used, limit, width })
            }
            used => Ok((limit - used) / width),
        }
    }

    /// An equal part of what the leaf has or borrows, but no less than the minimum percent, and no more than the factor
    /// times its guarantee. Never less than one task, or an idle queue could stay idle.
    fn user_limit(&self, node: usize, width: u64) -> Option<u64> {
        let (user, leaf) = self.owners(node);
        let (spec, share) = (&self.tree.queues[leaf].spec, self.shares[leaf]);
        let exact = |figure: f64| u128::from(millionths(figure).unwrap_or(u64::MAX).max(1));
        let (one, weight) = (u128::from(MILLION), exact(self.nodes[user].weight));
        let guarantee = u128::from(share.guarantee.max(width));
        let current = guarantee.max(u128::from(self.used(leaf, node) + width));
        let shared = spec.min_user_limit_percent.map(|percent| {
            let equal = (current * weight).div_ceil(exact(self.active_weight.get(&leaf).copied().unwrap_or(1.0)));
            equal.max((current * exact(percent) * weight).div_ceil(100 * one * one))
        });
        // A factor of no guarantee would shut the queue.
        let capped = spec
            .user_limit_factor
            .filter(|_| share.fraction > 0.0)
            .map(|factor| guarantee * exact(factor) * weight / (one * one));
        shared.into_iter().chain(capped).min().map(|limit| u64::try_from(limit).unwrap_or(u64::MAX).max(width))
    }

    /// Narrow tasks would take each slot under a ceiling as it came free, so a wide one that has been overtaken has room
    /// kept for it. There is one such hold under a ceiling, since two could each wait for the other's room.
    pub fn may_reserve(&self, batch: BatchId, width: u32) -> bool {
        let Some(&node) = self.batches.get(&batch) else { return false };
        let own = self.nodes[node].load.reserved;
        let mut ceilings = self
            .tree
            .lineage(self.owners(node).1)
            .filter_map(|at| Some((self.shares[at].ceiling?, self.nodes[at].load.reserved)));
        width > 1
            && self.user_room(node, width.into()).is_ok()
            && ceilings.all(|(ceiling, reserved)| !ceiling.closed && reserved == own)
    }

    /// Makes a batch's hold so many slots. With none, ends it.
    pub fn keep_room(&mut self, batch: BatchId, slots: u32) {
        self.charge(batch, Load { reserved: i64::from(slots) - self.batch_load(batch).reserved, ..Load::default() });
    }

    /// The slots that a queue may still take: its own room, within what its parent has left of the ledger.
    pub fn headroom(&self, queue: usize) -> u64 {
        let own = |at: usize| Some(self.shares[at].ceiling?.slots.saturating_sub(self.nodes[at].load.charged()));
        self.tree.lineage(queue).filter_map(own).fold(self.size.saturating_sub(self.nodes[0].load.charged()), u64::min)
    }

    /// The same for a batch, within its submitter's limit.
    pub fn batch_headroom(&self, batch: BatchId, width: u32) -> u64 {
        let Some(&node) = self.batches.get(&batch) else { return 0 };
        let (user, leaf) = self.owners(node);
        let own =
            self.user_limit(node, width.into()).map(|limit| limit.saturating_sub(self.nodes[user].load.charged()));
        self.headroom(leaf).min(own.unwrap_or(u64::MAX))
    }
}
