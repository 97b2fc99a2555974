//! What outcomes and trickles do to the books. No I/O and no clock.

use std::collections::HashMap;

use muster_dispatch::{Policy, facts::Benchmarks};
use muster_model::{App, AppId, Basis, CREDIT_PER_OPERATION, Credit, Earner, Earnings, Memory, Outcome, Standing};
use muster_proto::CreditMode;
use muster_store::credit::{Books, Entry, Run, RuntimeTrickle};

use crate::claims::{self, Evidence, Yardstick};

/// A work ratio outside this says that the estimate or the claim is nonsense.
const PLAUSIBLE_RATIOS: std::ops::RangeInclusive<f64> = 1e-4..=1e4;
/// In a version's work ratio, no host counts as using more than this many times the usual.
const MAX_HOST_EXCESS: f64 = 1.5;

/// What a batch's jobs are paid under.
#[derive(Debug, Clone, Copy)]
pub struct Terms<'a> {
    pub app: &'a App,
    pub is_errand: bool,
    /// In seconds.
    pub deadline: f64,
}

impl Terms<'_> {
    fn mode(&self) -> CreditMode {
        if self.is_errand { CreditMode::None } else { self.app.settings.credit.mode() }
    }

    fn max_seconds(&self) -> f64 {
        Some(self.app.settings.credit.max_runtime_seconds)
            .filter(|&seconds| seconds > 0)
            .map_or(self.deadline, f64::from)
    }
}

pub fn earners(run: &Run, app: AppId) -> impl Iterator<Item = (Earner, i64)> {
    let own =
        [(Earner::Host, run.host_id.0.into()), (Earner::Volunteer, run.volunteer_id.0.into()), (Earner::App, app.0)];
    own.into_iter().chain(run.team_id.map(|team| (Earner::Team, team.0.into())))
}

pub struct Bookkeeper<'a> {
    pub books: &'a mut Books,
    pub policy: &'a Policy,
    pub benchmarks: Benchmarks,
    /// Unix time.
    pub now: f64,
}

impl Bookkeeper<'_> {
    /// In order, except that a job's valid copies are all taken at the first.
    pub fn take_outcomes<'t>(&mut self, outcomes: &[(&Run, Outcome)], terms: impl Fn(&Run) -> Terms<'t>) {
        let mut valid = HashMap::<_, Vec<&Run>>::new();
        outcomes
            .iter()
            .filter(|(_, outcome)| *outcome == Outcome::Valid)
            .for_each(|(run, _)| valid.entry(run.id.workunit()).or_default().push(run));
        for &(run, outcome) in outcomes {
            if outcome == Outcome::Valid
                && let Some(runs) = valid.remove(&run.id.workunit())
            {
                self.pay(&runs, terms(run));
            }
            *self.books.copies.entry((run.version_id, outcome)).or_default() += 1;
            let quota = self.policy.limits.daily_quota;
            self.standing(run).record(outcome, run.alone, quota);
        }
    }

    fn standing(&mut self, run: &Run) -> &mut Standing {
        self.books.standings.entry((run.host_id, run.version_id)).or_insert(Standing::new(run.host_id, run.version_id))
    }

    fn pay(&mut self, runs: &[&Run], terms: Terms) {
        let (amount, basis) = self.price(runs, terms);
        for run in runs {
            self.enter(run, 0, terms, amount, basis.clone());
            if !run.outlier && !terms.is_errand {
                self.sample(run, terms);
            }
        }
    }

    fn price(&mut self, runs: &[&Run], terms: Terms) -> (Credit, Basis) {
        let (rule, job) = (&terms.app.settings.credit, runs[0]);
        if let Some((amount, canonical)) = job.paid.zip(job.canonical) {
            return (amount, Basis::Late { canonical });
        }
        let ratios = terms
            .app
            .versions
            .iter()
            .filter_map(|version| Some((version.processor.is_gpu(), *self.books.work_ratios.get(&version.id)?)));
        let (reference, sole) = claims::references(ratios);
        let bound = runs.iter().fold(10.0 * job.estimate, |bound, run| bound.max(run.peak_flops * terms.deadline));
        let yardstick = Yardstick {
            reference,
            sole,
            bound,
            absurd: self.policy.credit.max_per_result / CREDIT_PER_OPERATION,
            low_average: rule.low_average,
        };
        let copies = Vec::from_iter(runs.iter().map(|&run| Evidence {
            run,
            standing: *self.standing(run),
            version: self.books.work_ratios.get(&run.version_id).copied().unwrap_or_default(),
        }));
        let basis = match terms.mode() {
            CreditMode::Unspecified | CreditMode::Checked => yardstick.checked(&copies),
            CreditMode::Claimed => yardstick.claimed(&copies),
            CreditMode::Runtime => yardstick.runtime(&copies, terms.max_seconds()),
            CreditMode::Fixed => Basis::Fixed,
            CreditMode::Validator => Basis::Assigned,
            CreditMode::Trickle | CreditMode::None => Basis::Nothing,
        };
        let credits = match basis {
            Basis::Work { operations, .. } => operations * CREDIT_PER_OPERATION,
            Basis::Fixed => job.fixed.map_or(rule.per_job, Credit::credits),
            Basis::Assigned => runs
                .iter()
                .find(|run| Some(run.id) == run.canonical)
                .and_then(|run| run.assigned)
                .map_or(0.0, Credit::credits),
            _ => 0.0,
        };
        (self.capped(credits), basis)
    }

    fn capped(&self, credits: f64) -> Credit {
        Credit::from_credits(credits.clamp(0.0, self.policy.credit.max_per_result))
    }

    fn enter(&mut self, run: &Run, trickle: i64, terms: Terms, amount: Credit, basis: Basis) {
        for (earner, id) in earners(run, terms.app.id) {
            // One quick result says little of a host's rate, so its average starts from nothing.
            let recent_at = if matches!(earner, Earner::Host | Earner::App) { run.sent_at } else { 0.0 };
            let earnings =
                self.books.earnings.entry((earner, id)).or_insert(Earnings { recent_at, ..Earnings::new(earner, id) });
            earnings.grant(amount, run.sent_at.min(self.now - 3600.0), self.now);
            earnings.results += i64::from(trickle == 0);
        }
        self.books.entries.push(Entry {
            result: run.id,
            trickle,
            batch: run.batch_id,
            volunteer: run.volunteer_id,
            host: run.host_id,
            team: run.team_id,
            amount,
            basis,
        });
    }

    fn sample(&mut self, run: &Run, terms: Terms) {
        let (ratio, standing) = (run.seconds * run.peak_flops / run.estimate, self.standing(run));
        standing.pace.add(run.seconds / run.estimate, Memory::HOST);
        standing.turnaround.add(run.turnaround, Memory::HOST);
        if !claims::has_benchmark(run) || !PLAUSIBLE_RATIOS.contains(&ratio) {
            return;
        }
        standing.work_ratio.add(ratio, Memory::HOST);
        let own = standing.work_ratio.mean;
        if run.version_id.0 > 0 {
            let version = self.books.work_ratios.entry(run.version_id).or_default();
            // Otherwise a host that inflates its claims would raise what every job earns, its own too.
            let most = version
                .after(1)
                .filter(|_| terms.mode() != CreditMode::Claimed)
                .map_or(f64::MAX, |usual| MAX_HOST_EXCESS * usual);
            version.add(ratio * own.min(most) / own, Memory::VERSION);
        }
    }

    /// Each claims running time since the one before. Together a task's get no more than has passed since it was sent.
    pub fn take_trickles<'t>(&mut self, trickles: impl Iterator<Item = (&'t RuntimeTrickle, &'t Run, Terms<'t>)>) {
        let mut paid = HashMap::new();
        for (trickle, run, terms) in trickles.filter(|(.., terms)| terms.mode() == CreditMode::Trickle) {
            let figure = trickle
                .text
                .split_once("<runtime>")
                .map_or(&*trickle.text, |(_, rest)| rest.split('<').next().unwrap_or_default());
            let claimed_seconds = figure.trim().parse().ok().filter(|seconds: &f64| seconds.is_finite()).unwrap_or(0.0);
            let paid = paid.entry(run.id).or_insert(trickle.paid_seconds);
            let seconds = claimed_seconds.min(terms.max_seconds()).min(trickle.possible_seconds - *paid);
            if seconds > 0.0 {
                *paid += seconds;
                let flops = run.peak_flops.min(self.benchmarks.top);
                self.enter(
                    run,
                    trickle.id,
                    terms,
                    self.capped(seconds * flops * CREDIT_PER_OPERATION),
                    Basis::Trickle { claimed_seconds, seconds, flops },
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use muster_model::{AppSettings, ResultId, SubmitterId, VersionId};
    use muster_proto::CreditRule;

    use super::*;

    fn books(mode: CreditMode, keep: impl FnOnce(&mut Bookkeeper, Terms)) -> Books {
        let credit = CreditRule { mode: mode.into(), per_job: 5.0, max_runtime_seconds: 3600, ..CreditRule::default() };
        let app = App {
            id: AppId(1),
            owner_id: SubmitterId(1),
            name: "app".into(),
            settings: AppSettings { credit, ..AppSettings::default() },
            versions: Vec::new(),
        };
        let (mut books, benchmarks) = (Books::default(), Benchmarks { median: 3e9, top: 5e9 });
        keep(
            &mut Bookkeeper { books: &mut books, policy: &Policy::default(), benchmarks, now: 1e9 },
            Terms { app: &app, is_errand: false, deadline: 1e6 },
        );
        books
    }

    fn run() -> Run {
        Run {
            version_id: VersionId(1),
            estimate: 8.64e13,
            seconds: 1000.0,
            peak_flops: 9e9,
            canonical: Some(ResultId(0)),
            ..Run::default()
        }
    }

    fn amounts(books: &Books) -> Vec<f64> {
        books.entries.iter().map(|entry| entry.amount.credits()).collect()
    }

    #[test]
    fn each_mode_pays_its_own_way() {
        let own = Run { fixed: Some(Credit(7_000_000)), assigned: Some(Credit(i64::MAX)), ..run() };
        for (mode, run, want) in [
            (CreditMode::Checked, run(), 200.0),
            (CreditMode::Claimed, run(), 20.833_333),
            (CreditMode::Runtime, Run { seconds: 1e5, ..run() }, 75.0),
            (CreditMode::Fixed, run(), 5.0),
            (CreditMode::Fixed, own.clone(), 7.0),
            (CreditMode::Validator, own, 7.3e7),
            (CreditMode::Validator, run(), 0.0),
            (CreditMode::None, run(), 0.0),
            (CreditMode::Trickle, run(), 0.0),
            (CreditMode::Checked, Run { paid: Some(Credit(3_000_000)), ..run() }, 3.0),
        ] {
            let books = books(mode, |keeper, terms| keeper.take_outcomes(&[(&run, Outcome::Valid)], |_| terms));
            assert_eq!(amounts(&books), [want], "{mode:?}");
            assert!(
                books.earnings.len() == 3 && books.earnings.values().all(|earnings| earnings.total.credits() == want)
            );
        }
    }

    #[test]
    fn an_outlier_is_paid_and_stays_out_of_every_statistic() {
        for (outlier, samples) in [(false, 1.0), (true, 0.0)] {
            let books = books(CreditMode::Checked, |keeper, terms| {
                keeper.take_outcomes(&[(&Run { outlier, ..run() }, Outcome::Valid)], |_| terms)
            });
            let standing = books.standings.values().next().unwrap();
            let version = books.work_ratios.values().next().copied().unwrap_or_default();
            assert_eq!(
                [standing.work_ratio, standing.pace, standing.turnaround, version].map(|average| average.samples),
                [samples; 4]
            );
            assert_eq!((amounts(&books), standing.streak), (vec![200.0], 1));
        }
    }

    #[test]
    fn example_18_trickles_are_capped_by_speed_runtime_and_the_clock() {
        let trickle = |(id, text): (i64, &str)| RuntimeTrickle {
            id,
            result_id: ResultId(0),
            text: text.into(),
            possible_seconds: 6000.0,
            paid_seconds: 600.0,
        };
        let trickles = Vec::from_iter((1..).zip(["<runtime>5000</runtime>", "nan", "-5", "5000", "5000"]).map(trickle));
        let paid = |mode| {
            amounts(&books(mode, |keeper, terms| {
                keeper.take_trickles(trickles.iter().zip([&run(); 5]).map(|(trickle, run)| (trickle, run, terms)))
            }))
        };
        assert_eq!((paid(CreditMode::Trickle), paid(CreditMode::Checked)), (vec![41.666_667, 20.833_333], vec![]));
    }
}
