//! A fleet in simulated time, run by the services' own rules: the state machine, the quorum, the books and stragglers.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, BinaryHeap},
};

use muster_credit::bookkeeper::{Bookkeeper, Terms};
use muster_dispatch::{
    Policy,
    facts::{Benchmarks, quantile},
    stragglers,
};
use muster_model::*;
use muster_proto::{Quality, Verdict as Judged};
use muster_store::credit::{Books, Run};
use muster_transitioner::machine::{Copy, Ruling, Workunit};
use rand::{RngExt, SeedableRng, rngs::SmallRng};

pub const HOUR: f64 = 3600.0;
const DEADLINE: f64 = 7.0 * 24.0 * HOUR;
/// An hour's work at 1 GFLOPS, which is every job's estimate.
const ESTIMATE: f64 = 3.6e12;
const VERSION: VersionId = VersionId(1);
const JANITOR_INTERVAL: f64 = 600.0;

#[derive(Clone, Copy)]
pub struct Machine {
    pub flops: f64,
    /// It claims this many times its benchmark, and this many times its running time. For the second it waits that long.
    pub lies: (f64, f64),
    /// The part of its answers that are wrong.
    pub error_rate: f64,
    pub vanishes_at: f64,
}

impl Machine {
    pub fn honest(flops: f64) -> Self {
        Self { flops, lies: (1.0, 1.0), error_rate: 0.0, vanishes_at: f64::MAX }
    }
}

pub struct Job {
    /// Its real work, over the estimate.
    pub size: f64,
    pub unit: Workunit,
    pub runs: Vec<Run>,
    /// 0 is the right one.
    pub answers: Vec<u64>,
    wanted: i16,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Report { job: usize, copy: usize },
    Deadline { job: usize, copy: usize },
    Janitor,
}

pub struct World {
    pub policy: Policy,
    pub jobs: Vec<Job>,
    pub books: Books,
    pub now: f64,
    machines: Vec<Machine>,
    app: App,
    dice: SmallRng,
    events: BinaryHeap<Reverse<(u64, Event)>>,
    /// By urgency, then age.
    waiting: BTreeSet<(Reverse<u8>, usize)>,
    idle: Vec<usize>,
    unfinished: u64,
    stragglers: u64,
    benchmarks: Benchmarks,
    typical_turnaround: Option<f64>,
}

impl World {
    pub fn new(
        seed: u64,
        machines: Vec<Machine>,
        sizes: impl Iterator<Item = f64>,
        quorum: u32,
        adaptive: bool,
    ) -> Self {
        let rules = Replication {
            quorum,
            copies: quorum,
            max_errors: 3,
            max_successes: quorum + 4,
            max_copies: quorum + 10,
            distinct: Distinct::Host,
            adaptive,
        };
        let jobs = Vec::from_iter(sizes.map(|size| Job {
            size,
            unit: Workunit { rules, ..Workunit::default() },
            runs: Vec::new(),
            answers: Vec::new(),
            wanted: quorum as i16,
        }));
        let version = Version {
            id: VERSION,
            number: 1,
            platform: String::new(),
            plan_class: String::new(),
            state: VersionState::Active,
            build: Build::default(),
            processor: Processor::Cpu,
        };
        Self {
            policy: Policy::default(),
            books: Books::default(),
            now: 0.0,
            dice: SmallRng::seed_from_u64(seed),
            app: App {
                id: AppId(1),
                owner_id: SubmitterId(1),
                name: String::new(),
                settings: AppSettings::default(),
                versions: vec![version],
            },
            events: [Reverse((0, Event::Janitor))].into(),
            waiting: (0..jobs.len()).map(|job| (Reverse(0), job)).collect(),
            idle: (0..machines.len()).collect(),
            unfinished: jobs.len() as u64,
            stragglers: 0,
            typical_turnaround: None,
            benchmarks: Benchmarks::of(machines.iter().map(|machine| machine.flops * machine.lies.0).collect()),
            jobs,
            machines,
        }
    }

    /// Until every job has ended.
    pub fn run(mut self) -> Self {
        while self.unfinished > 0 {
            let Reverse((time, event)) = self.events.pop().unwrap();
            self.now = f64::from_bits(time);
            match event {
                Event::Janitor => self.janitor(),
                Event::Report { job, copy } => {
                    self.jobs[job].unit.copies[copy].state = ResultState::Success;
                    self.idle.push(self.jobs[job].runs[copy].host_id.0 as usize);
                    self.advance(job, Vec::new());
                }
                Event::Deadline { job, copy } if self.jobs[job].unit.copies[copy].state == ResultState::InProgress => {
                    self.jobs[job].unit.copies[copy].state = ResultState::TimedOut;
                    self.advance(job, vec![(copy, Outcome::TimedOut)]);
                }
                Event::Deadline { .. } => {}
            }
            for host in std::mem::take(&mut self.idle) {
                if !self.send(host) {
                    self.idle.push(host);
                }
            }
        }
        self
    }

    fn at(&mut self, seconds: f64, event: Event) {
        self.events.push(Reverse(((self.now + seconds).to_bits(), event)));
    }

    fn send(&mut self, host: usize) -> bool {
        let (machine, id) = (self.machines[host], HostId(host as i32));
        let standing = self.books.standings.get(&(id, VERSION)).copied().unwrap_or(Standing::new(id, VERSION));
        let may_take = |&(Reverse(urgency), job): &(Reverse<u8>, usize)| {
            (urgency != Urgency::Straggler as u8 || stragglers::is_quick(&standing, self.typical_turnaround))
                && self.jobs[job].runs.iter().all(|run| run.host_id != id)
        };
        let Some(key @ (_, number)) =
            self.waiting.iter().copied().find(may_take).filter(|_| self.now < machine.vanishes_at)
        else {
            return false;
        };
        let job = &mut self.jobs[number];
        let (copy, seconds) =
            (job.runs.len(), job.size * ESTIMATE / machine.flops * self.dice.random_range(0.9..1.1) * machine.lies.1);
        job.unit.alone = copy == 0 && job.unit.rules.adaptive && self.dice.random_bool(standing.trust());
        job.wanted = if job.unit.alone { 0 } else { job.wanted - 1 };
        if job.wanted == 0 {
            self.waiting.remove(&key);
        }
        let (result, peak_flops) =
            (ResultId((number * 1000 + copy) as i64), self.benchmarks.believed(machine.flops * machine.lies.0));
        job.unit.copies.push(Copy {
            id: result,
            state: ResultState::InProgress,
            verdict: Verdict::Pending,
            straggling: false,
        });
        job.runs.push(Run {
            id: result,
            host_id: id,
            volunteer_id: VolunteerId(id.0),
            version_id: VERSION,
            estimate: ESTIMATE,
            peak_flops,
            seconds,
            sent_at: self.now,
            turnaround: seconds,
            ..Run::default()
        });
        job.answers.push(if self.dice.random_bool(machine.error_rate) { self.dice.random() } else { 0 });
        if self.now + seconds < machine.vanishes_at {
            self.at(seconds, Event::Report { job: number, copy });
        }
        self.at(DEADLINE, Event::Deadline { job: number, copy });
        true
    }

    fn advance(&mut self, number: usize, mut outcomes: Vec<(usize, Outcome)>) {
        let (job, place) = (&mut self.jobs[number], |id: ResultId| id.0 as usize % 1000);
        let judged = job.unit.to_judge();
        let all = Vec::from_iter(judged.iter().chain(&job.unit.canonical).map(|&id| job.answers[place(id)]));
        let (verdicts, chosen) = muster_validator::quorum::rule(
            job.unit.quorum() as usize,
            &vec![Quality::Unspecified; judged.len()],
            job.unit.canonical.is_some(),
            |a, b| all[a] == all[b],
        );
        let verdict = |verdict| match verdict {
            Judged::Valid => Verdict::Valid,
            Judged::Invalid => Verdict::Invalid,
            _ => Verdict::Inconclusive,
        };
        let next = job.unit.advance(&Ruling {
            canonical: chosen.map(|at| judged[at]),
            verdicts: judged.into_iter().zip(verdicts.into_iter().map(verdict)).collect(),
        });
        self.unfinished -= u64::from(next.state != job.unit.state);
        (job.unit.state, job.unit.canonical, job.wanted, job.unit.alone) =
            (next.state, next.canonical, next.wanted, job.unit.alone && next.wanted == 0);
        (0..3).for_each(|urgency| _ = self.waiting.remove(&(Reverse(urgency), number)));
        self.waiting.extend((next.wanted > 0).then_some((Reverse(next.urgency as u8), number)));
        for (id, verdict) in next.verdicts {
            job.unit.copies[place(id)].verdict = verdict;
            outcomes.extend(match verdict {
                Verdict::Valid => Some((place(id), Outcome::Valid)),
                Verdict::Invalid => Some((place(id), Outcome::Invalid)),
                _ => None,
            });
        }
        job.runs.iter_mut().for_each(|run| (run.alone, run.canonical) = (job.unit.alone, job.unit.canonical));
        let (outcomes, entries) = (
            Vec::from_iter(outcomes.into_iter().map(|(copy, outcome)| (&job.runs[copy], outcome))),
            self.books.entries.len(),
        );
        let mut keeper =
            Bookkeeper { books: &mut self.books, policy: &self.policy, benchmarks: self.benchmarks, now: self.now };
        keeper.take_outcomes(&outcomes, |_| Terms { app: &self.app, is_errand: false, deadline: DEADLINE });
        if let Some(entry) = self.books.entries.get(entries) {
            job.runs.iter_mut().for_each(|run| run.paid = Some(entry.amount));
        }
    }

    fn janitor(&mut self) {
        self.at(JANITOR_INTERVAL, Event::Janitor);
        if !stragglers::is_in_its_tail(self.jobs.len() as u64, self.unfinished) {
            return;
        }
        let mut turnarounds =
            Vec::from_iter(self.books.standings.values().filter_map(|standing| standing.turnaround.after(1)));
        self.typical_turnaround = Some(quantile(&mut turnarounds, 1, 2));
        let copies = |step| {
            self.jobs.iter().enumerate().step_by(step).flat_map(|(number, job)| {
                job.unit.copies.iter().zip(&job.runs).map(move |(copy, run)| (number, copy, run))
            })
        };
        let sample = copies(self.jobs.len() / 500)
            .filter(|(_, copy, _)| copy.state == ResultState::Success)
            .map(|(.., run)| run.turnaround);
        let Some(age) = self.policy.stragglers.patience(sample.collect()) else { return };
        let is_slow = |(job, copy, run): &(usize, &Copy, &Run)| {
            copy.state == ResultState::InProgress
                && !copy.straggling
                && self.now - run.sent_at > age
                && self.jobs[*job].unit.canonical.is_none()
        };
        let mut slow = Vec::from_iter(
            copies(1).filter(is_slow).map(|(job, copy, run)| (run.sent_at.to_bits(), job, copy.id.0 as usize % 1000)),
        );
        slow.sort_unstable();
        let allowance =
            self.policy.stragglers.allowance(self.jobs.len() as u64 * u64::from(self.jobs[0].unit.rules.copies));
        for (_, job, copy) in slow.into_iter().take((allowance - self.stragglers) as usize) {
            (self.jobs[job].unit.copies[copy].straggling, self.stragglers) = (true, self.stragglers + 1);
            self.advance(job, Vec::new());
        }
    }

    pub fn copies_per_job(&self) -> f64 {
        self.jobs.iter().map(|job| job.runs.len()).sum::<usize>() as f64 / self.jobs.len() as f64
    }

    /// The mean credit of the entries that `counts` picks, by their host and job.
    pub fn mean_credit(&self, counts: impl Fn(i32, usize) -> bool) -> f64 {
        let amounts = Vec::from_iter(
            self.books
                .entries
                .iter()
                .filter(|entry| counts(entry.host.0, entry.result.workunit().0 as usize))
                .map(|entry| entry.amount.credits()),
        );
        assert!(!amounts.is_empty());
        amounts.iter().sum::<f64>() / amounts.len() as f64
    }
}
