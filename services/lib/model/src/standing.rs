//! A host's record with one version, and the running averages in it.

use crate::{HostId, VersionId};

/// A mean that follows its first samples exactly, and later ones by a fixed weight.
#[derive(Debug, Clone, Copy, Default, PartialEq, sqlx::Type, serde::Deserialize)]
#[sqlx(type_name = "average")]
pub struct Average {
    pub samples: f64,
    pub mean: f64,
    pub variance: f64,
}

/// How long an [`Average`] stays exact, and the weight of each sample afterwards.
#[derive(Debug, Clone, Copy)]
pub struct Memory {
    exact_samples: f64,
    weight: f64,
}

impl Memory {
    pub const HOST: Self = Self { exact_samples: 20.0, weight: 0.01 };
    pub const VERSION: Self = Self { exact_samples: 100.0, weight: 0.001 };
}

impl Average {
    /// One wild sample counts as no more than this many times the mean.
    const MAX_LEAP: f64 = 10.0;

    pub fn add(&mut self, sample: f64, memory: Memory) {
        if !(0.0..f64::INFINITY).contains(&sample) {
            return;
        }
        let sample = if self.mean > 0.0 { sample.min(Self::MAX_LEAP * self.mean) } else { sample };
        let gap = sample - self.mean;
        self.samples += 1.0;
        if self.samples < memory.exact_samples {
            self.mean += gap / self.samples;
            self.variance += (gap * (sample - self.mean) - self.variance) / self.samples;
        } else {
            self.mean += memory.weight * gap;
            self.variance += memory.weight * (gap * gap - self.variance);
        }
    }

    /// The mean, once it is above zero and rests on at least so many samples.
    pub fn after(&self, samples: u32) -> Option<f64> {
        (self.samples >= f64::from(samples) && self.mean > 0.0).then_some(self.mean)
    }
}

/// What became of a copy, as far as its host's standing goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, sqlx::Type)]
#[sqlx(type_name = "outcome", rename_all = "snake_case")]
pub enum Outcome {
    /// Reported, and not yet judged.
    Success,
    Error,
    TimedOut,
    Valid,
    Invalid,
    /// The validator blames the host itself.
    HostFault,
}

#[derive(Debug, Clone, Copy, PartialEq, sqlx::Type)]
#[sqlx(type_name = "standing")]
pub struct Standing {
    pub host_id: HostId,
    pub version_id: VersionId,
    /// Tasks a day for each processor. 0 means the project's figure.
    pub quota: i32,
    /// Valid results since the last that went wrong.
    pub streak: i32,
    pub valid: i64,
    /// Running time times peak speed, over the estimate.
    pub work_ratio: Average,
    /// Running time over the estimate.
    pub pace: Average,
    /// Seconds from send to report.
    pub turnaround: Average,
}

impl Standing {
    /// The streak from which a host counts as proven.
    pub const PROVEN_STREAK: i32 = 10;

    pub fn new(host_id: HostId, version_id: VersionId) -> Self {
        let none = Average::default();
        Self { host_id, version_id, quota: 0, streak: 0, valid: 0, work_ratio: none, pace: none, turnaround: none }
    }

    /// `full` is the project's daily quota.
    pub fn quota(&self, full: u32) -> u32 {
        if self.quota == 0 { full } else { self.quota.cast_unsigned() }
    }

    /// A valid result that was `unchecked`, by adaptive replication, proves nothing.
    pub fn record(&mut self, outcome: Outcome, unchecked: bool, full: u32) {
        let quota = self.quota(full);
        let (quota, streak) = match outcome {
            Outcome::Success => (quota.max(quota.saturating_mul(2).min(full)), self.streak),
            Outcome::Error | Outcome::TimedOut => (quota.min(full).saturating_sub(1).max(1), 0),
            Outcome::Valid => (quota + 1, self.streak.saturating_add((!unchecked).into())),
            Outcome::Invalid => (quota - u32::from(quota > full), 0),
            Outcome::HostFault => (1, 0),
        };
        (self.quota, self.streak) = (quota.try_into().unwrap_or(i32::MAX), streak);
        self.valid += i64::from(outcome == Outcome::Valid);
    }

    /// How likely the host is to be believed without a second copy.
    pub fn trust(&self) -> f64 {
        if self.streak < Self::PROVEN_STREAK { 0.0 } else { 1.0 - 1.0 / f64::from(self.streak) }
    }
}

#[cfg(test)]
mod tests {
    use super::{Outcome::*, *};
    use crate::assert_close;

    #[test]
    fn example_11_the_quota_follows_outcomes() {
        let mut standing = Standing::new(HostId(1), VersionId(1));
        let after = [Valid, Valid, Invalid, Error, TimedOut, HostFault, Success, Success, Success, Valid, Success].map(
            |outcome| {
                standing.record(outcome, false, 8);
                (standing.quota, standing.streak)
            },
        );
        assert_eq!(after.map(|(quota, _)| quota), [9, 10, 9, 7, 6, 1, 2, 4, 8, 9, 9]);
        assert_eq!(after.map(|(_, streak)| streak), [1, 2, 0, 0, 0, 0, 0, 0, 0, 1, 1]);
        standing.record(Valid, true, 8);
        assert_eq!((standing.quota, standing.streak), (10, 1));
    }

    #[test]
    fn example_12_trust_grows_with_the_streak() {
        for (streak, want) in [(9, 0.0), (10, 0.9), (20, 0.95), (100, 0.99)] {
            assert_close(Standing { streak, ..Standing::new(HostId(1), VersionId(1)) }.trust(), want);
        }
    }

    #[test]
    fn examples_14_and_15_running_averages() {
        let mut average = Average::default();
        for (sample, mean, variance) in
            [(2.0, 2.0, 0.0), (-1.0, 2.0, 0.0), (4.0, 3.0, 1.0), (100.0, 12.0, 162.666_666_7)]
        {
            average.add(sample, Memory::HOST);
            assert_close(average.mean, mean);
            assert_close(average.variance, variance);
        }
        let mut average = Average { samples: 19.0, mean: 2.0, variance: 0.5 };
        average.add(3.0, Memory::HOST);
        [(average.samples, 20.0), (average.mean, 2.01), (average.variance, 0.505)]
            .into_iter()
            .for_each(|(got, want)| assert_close(got, want));
    }
}
