//! How many operations a job is paid for, from what its valid copies claim.

use muster_model::{Average, Basis, Claim, Combination, Standing};
use muster_store::credit::Run;

use crate::combine;

/// Statistics count once they rest on this many results.
const HOST_SAMPLES: u32 = 10;
const VERSION_SAMPLES: u32 = 100;
const MAX_HOST_SCALE: f64 = 10.0;
/// With nothing to compare them to, GPUs are taken to reach this part of their peak.
const GPU_EFFICIENCY: f64 = 0.1;
/// A checked claim counts for no more than this many times the lowest.
const MAX_EXCESS: f64 = 1.1;
/// Clients give exactly the first when they have run no benchmark, and are taken to have the second.
const NO_BENCHMARK: (f64, f64) = (1e9, 4.3e9);

/// One valid copy, with the statistics from before it.
#[derive(Debug, Clone, Copy)]
pub struct Evidence<'a> {
    pub run: &'a Run,
    pub standing: Standing,
    pub version: Average,
}

/// What a job's claims are held against.
#[derive(Debug, Clone, Copy)]
pub struct Yardstick {
    /// The work ratio to which versions are scaled, once there are some to compare.
    pub reference: Option<f64>,
    /// The work ratio of the app's only settled version, where there is no reference.
    pub sole: Option<f64>,
    /// The most operations that a claim counts for.
    pub bound: f64,
    /// Claims of more than this are left out.
    pub absurd: f64,
    pub low_average: bool,
}

pub fn has_benchmark(run: &Run) -> bool {
    run.peak_flops > 0.0 && run.peak_flops != NO_BENCHMARK.0
}

fn raw(run: &Run) -> Claim {
    let peak = if has_benchmark(run) { run.peak_flops } else { NO_BENCHMARK.1 };
    Claim {
        result: run.id,
        seconds: run.seconds,
        peak,
        version_scale: 1.0,
        host_scale: 1.0,
        operations: run.seconds * peak,
        weight: 1,
    }
}

/// Of an app's versions, each with whether it is for a GPU: [`Yardstick::reference`] and [`Yardstick::sole`].
pub fn references(versions: impl Iterator<Item = (bool, Average)>) -> (Option<f64>, Option<f64>) {
    let mut groups = [(0, 0.0, 0.0); 2];
    for (is_gpu, ratio) in versions.filter(|(_, ratio)| ratio.after(VERSION_SAMPLES + 1).is_some()) {
        let (count, sum, samples) = &mut groups[usize::from(is_gpu)];
        (*count, *sum, *samples) = (*count + 1, *sum + ratio.mean * ratio.samples, *samples + ratio.samples);
    }
    match groups.map(|(count, sum, samples)| (count, sum / samples)) {
        [(0, _), (0, _)] => (None, None),
        [(1, cpu), (0, _)] => (None, Some(cpu)),
        [(_, cpu), (0, _)] => (Some(cpu), None),
        [(0, _), (_, gpu)] => (Some(GPU_EFFICIENCY * gpu), None),
        [(_, cpu), (_, gpu)] => (Some(f64::min(cpu, gpu)), None),
    }
}

impl Yardstick {
    /// BOINC's CreditNew.
    pub fn claimed(&self, copies: &[Evidence]) -> Basis {
        let (estimate, ratio) = (copies[0].run.estimate, self.reference.unwrap_or(1.0));
        let claim = |&Evidence { run, standing, version }: &Evidence| {
            let host = standing.work_ratio.after(HOST_SAMPLES);
            let version = version.after(VERSION_SAMPLES);
            let raw = raw(run);
            let (version_scale, host_scale) = if run.version_id.as_own().is_some() {
                (None, host.map(|host| ratio / host))
            } else {
                (
                    self.reference.zip(version).map(|(reference, version)| reference / version),
                    version.zip(host).map(|(version, host)| MAX_HOST_SCALE.min(version / host)),
                )
            };
            let claim = scaled(raw, version_scale.unwrap_or(1.0), host_scale.unwrap_or(1.0));
            let operations =
                if run.version_id.as_own().is_some() && host.is_none() { estimate * ratio } else { claim.operations };
            (Claim { operations: operations.min(self.bound), ..claim }, version_scale.and(host_scale).is_some())
        };
        let mut claims = Vec::from_iter(copies.iter().map(claim));
        let normal = claims.iter().filter(|(claim, is_normal)| *is_normal && claim.operations <= self.absurd).count();
        for (claim, is_normal) in &mut claims {
            claim.weight = match (*is_normal, normal) {
                _ if claim.operations > self.absurd => 0,
                (true, 1) => 2,
                (false, 2..) => 0,
                _ => 1,
            };
        }
        self.combined(estimate, ratio, claims.into_iter().map(|(claim, _)| claim).collect())
    }

    /// A claim counts only as a multiple of its own host's usual, which no steady lie can move, and only as far as
    /// another proven host bears it out. So a host gains nothing by what it alone says.
    pub fn checked(&self, copies: &[Evidence]) -> Basis {
        let (estimate, ratio) = (copies[0].run.estimate, self.reference.or(self.sole).unwrap_or(1.0));
        let claim = |&Evidence { run, standing, version }: &Evidence| {
            let version = version.after(VERSION_SAMPLES).unwrap_or(ratio);
            match standing.work_ratio.after(HOST_SAMPLES).filter(|_| has_benchmark(run)) {
                Some(host) => scaled(raw(run), ratio / version, version / host),
                None => Claim { weight: 0, ..raw(run) },
            }
        };
        let mut claims = Vec::from_iter(copies.iter().map(claim));
        let proven = Vec::from_iter(claims.iter().filter(|claim| claim.weight > 0).map(|claim| claim.operations));
        let most = proven.iter().fold(self.bound, |most, operations| most.min(MAX_EXCESS * operations));
        for claim in claims.iter_mut().filter(|claim| claim.weight > 0) {
            (claim.operations, claim.weight) = (claim.operations.min(most), (proven.len() > 1).into());
        }
        self.combined(estimate, ratio, claims)
    }

    /// Running time, up to `max_seconds`, times speed.
    pub fn runtime(&self, copies: &[Evidence], max_seconds: f64) -> Basis {
        let claim = |copy: &Evidence| {
            let raw = raw(copy.run);
            let operations = Some(raw.seconds.min(max_seconds) * raw.peak)
                .filter(|&operations| operations <= 2.0 * self.bound)
                .unwrap_or(self.bound);
            Claim { operations, weight: (operations > 0.0 && operations <= self.absurd).into(), ..raw }
        };
        let claims = Vec::from_iter(copies.iter().map(claim));
        let operations = combine::low(&counted(&claims)).unwrap_or(0.0);
        Basis::Work { estimate: copies[0].run.estimate, ratio: 1.0, claims, combined: Combination::Low, operations }
    }

    fn combined(&self, estimate: f64, ratio: f64, claims: Vec<Claim>) -> Basis {
        let (typical, counted) = (estimate * ratio, counted(&claims));
        let found = if self.low_average {
            combine::low(&counted).zip(Some(Combination::Low))
        } else {
            combine::pegged(&counted, typical).zip(Some(Combination::Pegged))
        };
        let (operations, combined) = found.unwrap_or((typical, Combination::Typical));
        Basis::Work { estimate, ratio, claims, combined, operations }
    }
}

fn scaled(raw: Claim, version_scale: f64, host_scale: f64) -> Claim {
    Claim { version_scale, host_scale, operations: raw.operations * version_scale * host_scale, ..raw }
}

fn counted(claims: &[Claim]) -> Vec<f64> {
    claims.iter().flat_map(|claim| std::iter::repeat_n(claim.operations, claim.weight.into())).collect()
}

#[cfg(test)]
mod tests {
    use muster_model::{AppId, CREDIT_PER_OPERATION, HostId, Processor, VersionId, assert_close};

    use super::*;

    const PLAIN: Yardstick = Yardstick {
        reference: None,
        sole: None,
        bound: 1e15,
        absurd: 7.3e7 / CREDIT_PER_OPERATION,
        low_average: false,
    };
    const SCALED: Yardstick = Yardstick { reference: Some(1.2), ..PLAIN };

    fn run(seconds: f64, peak_flops: f64) -> Run {
        Run { seconds, peak_flops, estimate: 1.5e13, version_id: VersionId(1), ..Run::default() }
    }

    fn average((samples, mean): (u32, f64)) -> Average {
        Average { samples: samples.into(), mean, variance: 0.0 }
    }

    fn with(run: &Run, host: (u32, f64), version: (u32, f64)) -> Evidence<'_> {
        Evidence {
            run,
            standing: Standing { work_ratio: average(host), ..Standing::new(HostId(1), run.version_id) },
            version: average(version),
        }
    }

    fn new(run: &Run) -> Evidence<'_> {
        with(run, (0, 0.0), (0, 0.0))
    }

    fn credit(basis: Basis) -> f64 {
        let Basis::Work { operations, .. } = basis else { panic!("{basis:?}") };
        operations * CREDIT_PER_OPERATION
    }

    #[test]
    fn examples_2_and_3_claims_with_no_history() {
        let (first, second) = (run(3600.0, 4e9), run(9000.0, 3e9));
        assert_close(credit(PLAIN.claimed(&[new(&first)])), 33.333_333_33);
        assert_close(credit(PLAIN.claimed(&[new(&first), new(&second)])), 37.259_615_38);
        assert_close(
            credit(Yardstick { low_average: true, ..PLAIN }.claimed(&[new(&first), new(&second)])),
            43.478_260_87,
        );
    }

    #[test]
    fn example_4_normalised_claims() {
        let (first, second) = (run(5000.0, 5e9), run(9000.0, 3e9));
        let normal = with(&first, (30, 2.0), (500, 1.5));
        assert_close(credit(SCALED.claimed(&[normal])), 34.722_222_22);
        assert_close(credit(SCALED.claimed(&[normal, new(&second)])), 39.772_727_27);
        assert_close(credit(SCALED.claimed(&[normal, normal, new(&second)])), 34.722_222_22);
    }

    #[test]
    fn example_5_the_anonymous_platform() {
        let own = Run { version_id: VersionId::own(AppId(1), Processor::Cpu), ..run(2000.0, 1e11) };
        for (samples, want) in [(10, 46.296_296_3), (9, 41.666_666_67)] {
            assert_close(credit(SCALED.claimed(&[with(&own, (samples, 12.0), (0, 0.0))])), want);
        }
    }

    #[test]
    fn example_6_versions_are_scaled_to_the_most_efficient_kind() {
        let [first, second, gpu, young] =
            [(false, (300, 1.2)), (false, (200, 1.8)), (true, (150, 15.0)), (false, (100, 9.0))]
                .map(|(is_gpu, ratio)| (is_gpu, average(ratio)));
        let reference = references([first, second, gpu, young].into_iter()).0;
        assert_close(reference.unwrap(), 1.44);
        for ((_, version), scale) in [(first, 1.2), (second, 0.8), (gpu, 0.096)] {
            let run = run(1000.0, 2e9);
            let Basis::Work { claims, .. } =
                Yardstick { reference, ..PLAIN }.claimed(&[Evidence { version, ..new(&run) }])
            else {
                panic!()
            };
            assert_close(claims[0].version_scale, scale);
        }
        assert_eq!(
            [references([first].into_iter()), references([gpu].into_iter()), references([young].into_iter())],
            [(None, Some(1.2)), (Some(1.5), None), (None, None)]
        );
    }

    #[test]
    fn example_17_credit_from_runtime() {
        let (first, second) = (run(3600.0, 4e9), run(7200.0, 1e9));
        assert_close(credit(PLAIN.runtime(&[new(&first), new(&second)], 1e6)), 45.502_645_5);
        assert_close(credit(PLAIN.runtime(&[new(&first)], 1800.0)), 16.666_666_67);
    }

    #[test]
    fn a_checked_claim_needs_another_proven_host() {
        let (honest, inflated) = (run(7500.0, 4e9), run(120_000.0, 4e9));
        let (proven, typical) = (|run| with(run, (10, 1.0), (0, 0.0)), 1.5e13 * CREDIT_PER_OPERATION);
        for (case, copies, want) in [
            ("alone", vec![proven(&inflated)], 1.0),
            ("beside a new host", vec![proven(&inflated), new(&honest)], 1.0),
            ("a job twice the usual size", vec![proven(&honest), proven(&honest)], 2.0),
            ("a steady lie", vec![proven(&honest), with(&inflated, (10, 16.0), (0, 0.0))], 2.0),
            ("a sudden lie", vec![proven(&honest), proven(&inflated)], 2.091_666_667),
        ] {
            assert!((credit(PLAIN.checked(&copies)) / typical - want).abs() < 1e-6, "{case}");
        }
    }
}
