//! How long a chore rests between its steps, which leaves the database to the hosts.

use std::time::Duration;

/// A step that took long may only have been waiting, as for a backup.
const MAX_REST: Duration = Duration::from_secs(10);
const REST_PER_READING: u32 = 50;
const REST_PER_DELETION: u32 = 3;
/// What is deleted goes at least this many times as fast as jobs end, or it would pile up in a busy project.
const LEAD: f64 = 2.0;

pub fn after_reading(took: Duration) -> Duration {
    (took * REST_PER_READING).min(MAX_REST)
}

pub fn after_deleting(took: Duration, jobs: i64, ended_per_minute: i64) -> Duration {
    let allowed = Duration::from_secs_f64(60.0 * jobs.max(1) as f64 / (LEAD * ended_per_minute as f64).max(1.0));
    (took * REST_PER_DELETION).min(allowed.saturating_sub(took)).min(MAX_REST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deletion_rests_only_while_it_keeps_ahead_of_the_hosts() {
        for (case, took_ms, ended_per_minute, want_ms) in [
            ("a quiet project", 20, 0, 60),
            ("one that it outruns anyway", 20, 6000, 60),
            ("one that leaves it 50 ms for 200 jobs", 20, 120_000, 30),
            ("one that it cannot outrun", 20, 600_000, 0),
            ("after a long wait", 30_000, 0, 10_000),
        ] {
            let rest = after_deleting(Duration::from_millis(took_ms), 200, ended_per_minute);
            assert_eq!((rest.as_secs_f64() * 1e3).round(), f64::from(want_ms), "{case}");
        }
    }
}
