//! How much of each lane is cached. Redis does nothing else while it takes a refill, so a lane in little demand gets less.

use std::time::{Duration, Instant};

use muster_cache::MAX_DEPTH;
use muster_model::LaneId;

/// Lanes get shallower as they get more, so that the cache stays near this many entries.
const CACHE_ENTRIES: usize = 1_000_000;
const MIN_DEPTH: usize = 32;
/// Demand alone takes no lane below this, since one host may ask for a hundred tasks.
const QUIET_DEPTH: usize = 250;
const LANES_REMEMBERED: usize = 4000;

/// Each lane's last depth, and when it was loaded.
pub struct Depths(quick_cache::sync::Cache<LaneId, (usize, Instant)>);

impl Depths {
    pub fn new() -> Self {
        Self(quick_cache::sync::Cache::new(LANES_REMEMBERED))
    }

    /// For a refill that is about to be made of one of `lanes`.
    pub fn next(&self, lane: LaneId, lanes: usize, trusted_for: Duration) -> usize {
        let wanted = self.0.get(&lane).map_or(MAX_DEPTH, |(depth, at)| adjusted(depth, at.elapsed(), trusted_for));
        self.0.insert(lane, (wanted, Instant::now()));
        wanted.min((CACHE_ENTRIES / lanes).max(MIN_DEPTH))
    }
}

/// A fill should last about as long as it is trusted.
fn adjusted(depth: usize, lasted: Duration, trusted_for: Duration) -> usize {
    match lasted {
        _ if lasted >= trusted_for => (depth / 2).max(QUIET_DEPTH),
        _ if lasted < trusted_for / 4 => MAX_DEPTH,
        _ => depth,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lane_shrinks_while_it_outlasts_its_trust_and_springs_back_when_it_runs_low() {
        let after = |depth, lasted_ms| adjusted(depth, Duration::from_millis(lasted_ms), Duration::from_secs(2));
        assert_eq!([after(2000, 2000), after(250, 9000), after(500, 1000), after(250, 100)], [1000, 250, 500, 2000]);
    }
}
