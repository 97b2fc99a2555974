//! Which of a batch's last copies are slow enough to be worth a second, on a quick host.

use crate::{facts::quantile, policy::Stragglers};

const TAIL_JOBS: u64 = 20;
const TAIL_PERCENT: u64 = 15;
/// With fewer, nothing can be said of what is slow.
const MIN_TURNAROUNDS: usize = 3;
/// So that a small batch gets some.
const MIN_EXTRA_COPIES: u64 = 2;

pub fn is_in_its_tail(jobs: u64, unfinished: u64) -> bool {
    unfinished < jobs && (unfinished < TAIL_JOBS || unfinished * 100 < jobs * TAIL_PERCENT)
}

impl Stragglers {
    /// The age past which a copy straggles: twice the time within which nine in ten have come back.
    pub fn patience(&self, mut turnarounds: Vec<f64>) -> Option<f64> {
        (turnarounds.len() >= MIN_TURNAROUNDS)
            .then(|| self.min_age.as_secs_f64().max(2.0 * quantile(&mut turnarounds, 9, 10)))
    }

    /// How many extra copies a batch that needs `copies` may have in all. They go to the oldest first.
    pub fn allowance(&self, copies: u64) -> u64 {
        if self.max_extra_percent == 0.0 {
            0
        } else {
            MIN_EXTRA_COPIES.max((copies as f64 * self.max_extra_percent / 100.0) as u64)
        }
    }
}

/// Whether a host with this record is to be given such a copy. `typical` is the median over hosts, if it is known.
pub fn is_quick(standing: &muster_model::Standing, typical: Option<f64>) -> bool {
    standing.streak > 0 && typical.is_none_or(|typical| standing.turnaround.mean <= typical)
}
