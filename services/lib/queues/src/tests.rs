//! Drives the real rules by hand: jobs of equal length, and no history.

mod fleet;
mod hadoop;
mod properties;
mod scenarios;

use std::sync::Arc;

use muster_model::{BatchId, Processor, SubmitterId};

use crate::*;

fn tree(yaml: &str) -> Arc<Tree> {
    Arc::new(Tree::new(Spec::from_yaml(yaml).unwrap()).unwrap())
}

fn ledger(pool: &str, processor: Processor) -> Ledger {
    Ledger { pool: pool.into(), processor }
}

#[derive(Debug, Clone)]
struct Job {
    queue: String,
    user: i64,
    width: u32,
    left: i64,
    held: i64,
    reserved: bool,
}

struct World {
    tree: Arc<Tree>,
    ledger: Ledger,
    /// Oldest first. The batch of the job at 0 is 1.
    jobs: Vec<Job>,
}

impl World {
    fn new(slots: u64, queues: &str) -> Self {
        let mut world = Self { tree: Arc::default(), ledger: ledger("", Processor::Cpu), jobs: Vec::new() };
        world.configure(slots, queues);
        world
    }

    fn configure(&mut self, slots: u64, queues: &str) {
        self.tree = tree(&format!("{{fleet: {{cpu: {slots}, nvidia: {slots}}}, root: {{queues: {{{queues}}}}}}}"));
    }

    fn add(&mut self, queue: &str, user: i64, width: u32, held: i64, left: i64) -> BatchId {
        self.jobs.push(Job { queue: queue.into(), user, width, left, held, reserved: false });
        BatchId(self.jobs.len() as i64)
    }

    fn book(&self) -> Book {
        let (mut demands, mut usage) = (Vec::new(), Vec::new());
        for (batch, job) in (1..).map(BatchId).zip(&self.jobs) {
            let (queue, owner) = (self.tree.leaf(&job.queue).unwrap(), SubmitterId(job.user));
            let weight = self.tree.queues[queue].spec.user_weights.get(&format!("u{owner}")).copied().unwrap_or(1.0);
            demands.extend((job.left > 0).then_some(Demand { batch, queue, owner, weight, priority: 0, age: 0.0 }));
            let reserved = if job.reserved { job.width.into() } else { 0 };
            usage.push(Usage {
                batch,
                queue,
                owner,
                load: Load { reserved, ..Load::of(job.held, job.width, job.width.into()) },
            });
        }
        Book::new(self.tree.clone(), &self.ledger, &demands, &usage)
    }

    /// Sends one task to a host with so many free slots, and gives its job's place.
    fn send(&mut self, free: u32) -> Option<usize> {
        let job = |batch: BatchId| batch.0 as usize - 1;
        let turn =
            self.book().next(|batch| Some(((), self.jobs[job(batch)].width)).filter(|(_, width)| *width <= free));
        if let Some((batch, _)) = turn.reserve {
            self.jobs[job(batch)].reserved = true;
        }
        let at = job(turn.grant?.0);
        self.jobs[at] = Job {
            left: self.jobs[at].left - 1,
            held: self.jobs[at].held + 1,
            reserved: false,
            ..self.jobs[at].clone()
        };
        Some(at)
    }

    /// Fills a host, and gives the jobs' places as digits.
    fn call(&mut self, mut free: u32) -> String {
        let mut sent = String::new();
        while let Some(at) = self.send(free) {
            free -= self.jobs[at].width;
            sent.push_str(&at.to_string());
        }
        sent
    }

    fn used(&self, queue: &str) -> i64 {
        self.book().load(self.tree.find(queue).unwrap()).slots
    }
}
