//! What is known of the fleet as a whole, and how it is worked out from samples.

use std::collections::BTreeMap;

use muster_model::{AppId, Average, VersionId};
use serde::{Deserialize, Serialize};

/// A host with more recent credit than this is active, and counts in a census.
pub const ACTIVE_CREDIT: f64 = 10.0;

#[derive(Debug, Clone, Default)]
pub struct Facts {
    pub census: Census,
    /// Running time times peak speed, over the estimate.
    pub work_ratios: BTreeMap<VersionId, Average>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Census {
    pub benchmarks: Benchmarks,
    /// The speeds at which each size class after the first begins.
    pub size_bounds: BTreeMap<AppId, Vec<f64>>,
    /// The median over hosts, in seconds.
    pub turnarounds: BTreeMap<AppId, f64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Benchmarks {
    pub median: f64,
    /// The 95th percentile.
    pub top: f64,
}

impl Default for Benchmarks {
    fn default() -> Self {
        Self { median: 3.3e9, top: 3.3e9 }
    }
}

impl Benchmarks {
    const MIN_HOSTS: usize = 10;

    /// Of active hosts.
    pub fn of(mut flops: Vec<f64>) -> Self {
        flops.retain(|&flops| flops > 0.0);
        if flops.len() < Self::MIN_HOSTS {
            return Self::default();
        }
        Self { median: quantile(&mut flops, 50, 100), top: quantile(&mut flops, 95, 100) }
    }

    /// The speed of one core, for a host that claims `flops`.
    pub fn believed(&self, flops: f64) -> f64 {
        crate::or(flops, self.median).min(1.1 * self.top).clamp(1e6, 1e13)
    }
}

/// The sample that `part` out of `whole` of them lie below. There must be one.
pub fn quantile(samples: &mut [f64], part: usize, whole: usize) -> f64 {
    *samples.select_nth_unstable_by(samples.len() * part / whole, f64::total_cmp).1
}

/// Splits hosts of these speeds into `classes` of equal number.
pub fn size_bounds(mut speeds: Vec<f64>, classes: u32) -> Vec<f64> {
    let classes = if speeds.is_empty() { 0 } else { classes as usize };
    (1..classes).map(|class| quantile(&mut speeds, class, classes)).collect()
}

pub fn size_class(bounds: &[f64], speed: f64) -> u32 {
    // Each bound is some host's own speed, which rounding must not put below it.
    bounds.partition_point(|&bound| bound <= speed * (1.0 + 1e-9)) as u32
}
