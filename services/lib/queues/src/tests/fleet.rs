//! The real rules on a simulated fleet: 100 hosts of 1 to 16 cores, speeds fourfold apart, buffers of 1 to 4 hours, and
//! one host replaced every half hour. A step is a minute, and work is in minutes of the slowest core.

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;

const HOUR: u32 = 60;
const DAY: u32 = 24 * HOUR;
const MAX_BUFFER: u32 = 4 * HOUR;

#[derive(Clone, Copy)]
struct Batch {
    queue: usize,
    work: f64,
    width: u32,
    starts: u32,
}

struct Task {
    batch: usize,
    sent: u32,
    left: f64,
}

struct Host {
    cores: u32,
    speed: f64,
    buffer: f64,
    valid: u64,
    tasks: Vec<Task>,
}

struct Fleet {
    tree: Arc<Tree>,
    batches: Vec<Batch>,
    loads: Vec<Load>,
    hosts: Vec<Host>,
    now: u32,
    recalled: usize,
    dice: StdRng,
}

fn new_host(dice: &mut StdRng) -> Host {
    let (speed, buffer) = (dice.random_range(1.0..4.0), dice.random_range(HOUR..=MAX_BUFFER).into());
    Host { cores: 1 << dice.random_range(0..5), speed, buffer, valid: 0, tasks: Vec::new() }
}

impl Fleet {
    fn new(queues: &str, batches: &[Batch]) -> Self {
        let mut dice = StdRng::seed_from_u64(1);
        let (tree, hosts) =
            (tree(&format!("root: {{queues: {{{queues}}}}}")), (0..100).map(|_| new_host(&mut dice)).collect());
        Self {
            tree,
            batches: batches.into(),
            loads: vec![Load::default(); batches.len()],
            hosts,
            now: 0,
            recalled: 0,
            dice,
        }
    }

    /// Gives each batch's part of the work done in these minutes, in percent.
    fn run(&mut self, minutes: u32) -> Vec<f64> {
        let mut done = vec![0.0; self.batches.len()];
        (0..minutes).for_each(|_| self.step(&mut done));
        done.iter().map(|work| 100.0 * work / done.iter().sum::<f64>()).collect()
    }

    fn step(&mut self, done: &mut [f64]) {
        self.now += 1;
        let (now, id, batches) = (self.now, |at: usize| BatchId(at as i64 + 1), &self.batches);
        let release = |loads: &mut [Load], task: &Task, counts: bool| {
            let (Batch { work, width, .. }, load) = (batches[task.batch], &mut loads[task.batch]);
            (load.tasks, load.slots, load.work) = (load.tasks - 1, load.slots - i64::from(width), load.work - work);
            load.recent += if counts { work * faded(f64::from(now - task.sent) * 60.0) } else { 0.0 };
        };
        self.loads.iter_mut().for_each(|load| load.recent *= faded(60.0));
        if now.is_multiple_of(30) {
            let (at, new) = (self.dice.random_range(0..self.hosts.len()), new_host(&mut self.dice));
            std::mem::replace(&mut self.hosts[at], new)
                .tasks
                .iter()
                .for_each(|task| release(&mut self.loads, task, false));
        }
        for host in &mut self.hosts {
            // In order of arrival. What a task leaves of its cores' minute goes to the next.
            let mut minutes = f64::from(host.cores);
            for task in &mut host.tasks {
                let work = task.left.min(minutes.min(batches[task.batch].width.into()) * host.speed);
                (task.left, done[task.batch], minutes) =
                    (task.left - work, done[task.batch] + work, (minutes - work / host.speed).max(0.0));
            }
            for task in host.tasks.extract_if(.., |task| task.left <= 1e-9) {
                release(&mut self.loads, &task, true);
                host.valid += 1;
            }
        }

        let (mut demands, mut usage) = (Vec::new(), Vec::new());
        for (at, &Batch { queue, starts, .. }) in batches.iter().enumerate().filter(|(_, batch)| batch.starts < now) {
            let (batch, owner) = (id(at), SubmitterId(at as i64));
            demands.push(Demand { batch, queue, owner, weight: 1.0, priority: 0, age: f64::from(now - starts) * 60.0 });
            usage.push(Usage { batch, queue, owner, load: self.loads[at] });
        }
        let mut book = Book::new(self.tree.clone(), &ledger("", Processor::Cpu), &demands, &usage);
        // Each host calls every ten minutes.
        for host in self.hosts.iter_mut().skip(now as usize % 10).step_by(10) {
            let fit = |batch: BatchId| {
                Some((batch.0 as usize - 1, batches[batch.0 as usize - 1].width))
                    .filter(|(_, width)| *width <= host.cores)
            };
            let mut given_back = Vec::new();
            if let Some((next, ..)) = book.next(fit).grant {
                let unwanted = |task: &mut Task| {
                    task.left == batches[task.batch].work
                        && book.reclaim(next, id(task.batch), f64::from(now - task.sent) * 60.0, task.left)
                };
                for task in host.tasks.extract_if(.., unwanted) {
                    given_back.push(task.batch);
                }
            }
            self.recalled += given_back.len();
            given_back
                .into_iter()
                .for_each(|at| book.charge(id(at), Load::of(-1, batches[at].width, batches[at].work)));
            let mut wanted =
                host.buffer * host.speed * f64::from(host.cores) - host.tasks.iter().map(|task| task.left).sum::<f64>();
            while wanted > 0.0 {
                let turn = book.next(fit);
                let Some((batch, at, _)) = turn.grant else { break };
                let sent = Load {
                    reserved: -book.batch_load(batch).reserved,
                    ..Load::of(1, batches[at].width, batches[at].work)
                };
                book.charge(batch, sent);
                if let Some((wide, width)) = turn.reserve {
                    book.keep_room(wide, width);
                }
                host.tasks.push(Task { batch: at, sent: now, left: sent.work });
                wanted -= sent.work;
            }
            for (at, load) in self.loads.iter_mut().enumerate() {
                *load = book.batch_load(id(at));
            }
        }
    }
}

const SHARES: &str = "a: {capacity: 60%}, b: {capacity: 30%}, c: {capacity: 10%}";

fn batches(works: [f64; 3]) -> [Batch; 3] {
    [0, 1, 2].map(|at| Batch { queue: at + 1, work: works[at], width: 1, starts: 0 })
}

fn assert_shares(got: &[f64], points: f64) {
    assert!(got.iter().zip([60.0, 30.0, 10.0]).all(|(got, want)| (got - want).abs() <= points), "{got:.1?}");
}

#[test]
fn compute_follows_shares_whatever_the_jobs_lengths() {
    for works in [[5.0, 50.0, 500.0], [500.0, 50.0, 5.0], [50.0, 5.0, 500.0]] {
        assert_shares(&Fleet::new(SHARES, &batches(works)).run(2 * DAY), 3.0);
    }
}

#[test]
fn a_new_queue_reaches_its_share_within_a_buffer_turnover_and_starves_nobody() {
    for newcomer in 0..3 {
        let mut batches = batches([20.0, 60.0, 180.0]);
        batches[newcomer].starts = DAY;
        let mut fleet = Fleet::new(SHARES, &batches);
        fleet.run(DAY + MAX_BUFFER - HOUR);
        let (in_the_last_hour, recalled) = (fleet.run(HOUR)[newcomer], fleet.recalled);
        assert!(in_the_last_hour >= [60.0, 30.0, 10.0][newcomer] - 3.0, "{newcomer}: {in_the_last_hour}");
        assert_shares(&fleet.run(12 * HOUR), 3.0);
        assert_eq!(fleet.recalled, recalled, "calling back goes on");
    }
}

#[test]
fn an_eight_core_job_is_not_starved_under_a_ceiling() {
    let (narrow, wide) =
        (Batch { queue: 1, work: 60.0, width: 1, starts: 0 }, Batch { queue: 1, work: 480.0, width: 8, starts: HOUR });
    let shares = Fleet::new("q: {maximum: 200 cpu}", &[narrow, wide]).run(DAY);
    assert!(shares[1] > 40.0, "{shares:.1?}");
}

#[test]
fn a_host_that_claims_a_hundred_thousand_cores_moves_no_limit_by_one_percent() {
    let mut fleet = Fleet::new(SHARES, &batches([20.0, 60.0, 180.0]));
    fleet.run(DAY);
    let honest: u64 =
        fleet.hosts.iter().map(|host| census::host_slots(host.cores.into(), host.tasks.len() as u64, host.valid)).sum();
    let limits = |size| World::new(size, "a: {capacity: 60%, maximum: 80%}, b: {capacity: 40%}").book().shares[1];
    // It has taken all the tasks that it can, and has worked as hard as the median host.
    let mut valid = Vec::from_iter(fleet.hosts.iter().map(|host| host.valid));
    let (before, after) =
        (limits(honest), limits(honest + census::host_slots(100_000, 10_000, *valid.select_nth_unstable(50).1)));
    for (before, after) in
        [(before.guarantee, after.guarantee), (before.ceiling.unwrap().slots, after.ceiling.unwrap().slots)]
    {
        assert!(after * 100 <= before * 101, "{before} to {after}");
    }
}
