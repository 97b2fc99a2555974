//! Each queue's guarantee and ceiling in one ledger.

use std::fmt;

use muster_model::Processor;

use crate::{Amount, MILLION, Tree};

/// Parts of a slot. Products are rounded up at this precision, so that a third of 30 is 10 and not 9.
const FINE: u128 = 1_000_000_000_000;

/// One processor type in one pool. Each has its own size, usage and order.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Ledger {
    /// Empty for the hosts that are in no pool.
    pub pool: String,
    pub processor: Processor,
}

/// Also the form in which it is stored.
impl fmt::Display for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.pool, if self.pool.is_empty() { "" } else { "/" }, self.processor)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ceiling {
    pub slots: u64,
    /// Set to zero, rather than rounded down to it.
    pub closed: bool,
}

impl Ceiling {
    /// How many tasks of `width` may join `used` slots. An open ceiling always admits one task.
    pub fn room(self, used: u64, width: u64) -> u64 {
        (self.slots.saturating_sub(used) / width).max(u64::from(used == 0 && !self.closed))
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Share {
    /// Whole slots.
    pub guarantee: u64,
    /// Of the whole ledger. Above zero for any guarantee, however small.
    pub fraction: f64,
    /// Only where the operator set one.
    pub ceiling: Option<Ceiling>,
}

impl Amount {
    /// As a maximum, 100% adds nothing to the parent's.
    pub(crate) fn is_ceiling(&self) -> bool {
        *self != Self::Percent(100 * MILLION)
    }
}

impl Tree {
    pub fn size(&self, ledger: &Ledger) -> u64 {
        self.fleet(&ledger.pool).get(&ledger.processor).copied().unwrap_or(0)
    }

    /// By queue. A parent's guarantee goes first to slots, then to percentages of the rest, then to weights.
    pub fn shares(&self, ledger: &Ledger) -> Vec<Share> {
        let size = self.size(ledger);
        // With no hosts yet, queues still need an order.
        let whole = u128::from(size.max(1)) * FINE;
        let part = |of: u128, parts: u128, all: u128| if all == 0 { 0 } else { (of * parts).div_ceil(all) };
        let (mut guarantees, mut tops) = (vec![whole; self.queues.len()], vec![whole; self.queues.len()]);
        let mut shares = vec![Share::default(); self.queues.len()];
        for (at, queue) in self.queues.iter().enumerate() {
            let amounts =
                Vec::from_iter(queue.children.iter().map(|&child| match self.share(child, &ledger.pool).capacity {
                    Some(Amount::Slots(slots)) => {
                        [slots.get(&ledger.processor).copied().unwrap_or(0), 0, 0].map(u128::from)
                    }
                    Some(Amount::Percent(percent)) => [0, percent.into(), 0],
                    Some(Amount::Weight(weight)) => [0, 0, weight.into()],
                    None => [0; 3],
                }));
            let [slots, percent, weight] =
                [0, 1, 2].map(|kind| amounts.iter().map(|amount| amount[kind]).sum::<u128>());
            let (for_slots, hundred) = (guarantees[at].min(slots * FINE), u128::from(100 * MILLION));
            let rest = guarantees[at] - for_slots;
            let for_weights = part(rest, hundred.saturating_sub(percent), hundred);
            for (&child, own) in queue.children.iter().zip(amounts) {
                guarantees[child] =
                    part(for_slots, own[0], slots) + part(rest, own[1], hundred) + part(for_weights, own[2], weight);
            }

            let above = queue.parent.map_or(whole, |parent| tops[parent]);
            let own = match self.share(at, &ledger.pool).maximum.filter(Amount::is_ceiling) {
                Some(Amount::Percent(percent)) => Some(part(above, percent.into(), hundred)),
                Some(Amount::Slots(slots)) => slots.get(&ledger.processor).map(|&slots| u128::from(slots) * FINE),
                _ => None,
            };
            tops[at] = own.unwrap_or(above);
            shares[at] = Share {
                guarantee: size.min((guarantees[at] / FINE) as u64),
                fraction: guarantees[at] as f64 / whole as f64,
                ceiling: own.map(|top| Ceiling { slots: (top / FINE) as u64, closed: top == 0 }),
            };
        }
        shares
    }
}
