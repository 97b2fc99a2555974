//! Hosts that retry as the stock client does, sometimes fail or lie, and keep their own record.

use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, HashSet, VecDeque},
    time::{Duration, Instant},
};

use futures::future::join_all;
use muster_model::{Digest, Sha256};
use muster_tests::{
    fleet::{Fleet, Shape},
    host::{Host, Task},
};
use rand::{RngExt, SeedableRng, rngs::SmallRng};

const CONNECTIONS: usize = 8;
/// Once the hosts are ahead of the faults they only keep the load up.
const SLOW_PAUSE: Duration = Duration::from_millis(150);
const PAUSE: Duration = Duration::from_millis(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Conduct {
    Honest,
    Wrong,
    Crash,
}

#[derive(Debug)]
pub struct Entry {
    pub host: i32,
    pub conduct: Conduct,
    /// Set once the upload has been acknowledged.
    pub output: Option<Sha256>,
    pub is_acknowledged: bool,
}

#[derive(Default)]
pub struct Record {
    pub tasks: HashMap<String, Entry>,
    /// When the latest contact that brought new work began.
    pub last_fed: Option<Instant>,
    /// Each workunit with each account that has had it.
    copies: HashSet<(String, String)>,
    /// The tasks of the capped queue that the server cannot have heard of again.
    capped: HashSet<String>,
}

pub struct Hosts {
    idle: RefCell<VecDeque<Host>>,
    dice: RefCell<SmallRng>,
    ceiling: Option<usize>,
    allowed: Cell<usize>,
    is_retiring: Cell<bool>,
    pub record: RefCell<Record>,
}

/// One job in twenty has an output that is too large for Postgres.
fn output(task: &Task, conduct: Conduct) -> Vec<u8> {
    let content = if conduct == Conduct::Honest { &task.workunit } else { &task.name };
    content.bytes().cycle().take(if Digest::of(task.workunit.as_bytes()).md5[0] < 13 { 9000 } else { 100 }).collect()
}

impl Hosts {
    pub async fn enrol(url: &str, seed: u64, ceiling: Option<usize>) -> Self {
        let hosts = Fleet::enrol(url, Shape { volunteers: 16, hosts: 32, ..Shape::default() }).await.into_hosts();
        let (allowed, is_retiring, record) = Default::default();
        Self {
            idle: RefCell::new(hosts.into()),
            dice: RefCell::new(SmallRng::seed_from_u64(seed)),
            ceiling,
            allowed,
            is_retiring,
            record,
        }
    }

    /// Has them work at full speed until they have had so many tasks.
    pub fn allow(&self, tasks: usize) {
        self.allowed.set(tasks);
    }

    /// Has them report what they hold, and stop.
    pub fn retire(&self) {
        self.is_retiring.set(true);
    }

    pub async fn work(&self) {
        let connection = async |_| {
            while let Some(mut host) = { self.idle.borrow_mut().pop_front() } {
                let is_fed = self.turn(&mut host).await.unwrap_or(false);
                if !self.is_retiring.get() || !host.tasks.is_empty() || !host.ended.is_empty() {
                    self.idle.borrow_mut().push_back(host);
                }
                if self.record.borrow().tasks.len() >= self.allowed.get() {
                    tokio::time::sleep(SLOW_PAUSE).await;
                } else if !is_fed {
                    tokio::time::sleep(PAUSE).await;
                }
            }
        };
        join_all((0..CONNECTIONS).map(connection)).await;
    }

    fn one_in(&self, count: u32) -> bool {
        self.dice.borrow_mut().random_ratio(1, count)
    }

    async fn compute(&self, host: &mut Host, task: &Task) -> anyhow::Result<()> {
        let conduct = self.record.borrow().tasks[&task.name].conduct;
        if conduct == Conduct::Crash {
            host.end(task, 3, "bad luck");
            return Ok(());
        }
        let (content, mut twin) = (output(task, conduct), self.one_in(20).then(|| host.clone()));
        let repeat = async {
            if let Some(twin) = &mut twin {
                let _ = twin.compute(task, &content).await;
            }
        };
        let outcome = tokio::join!(host.compute(task, &content), repeat).0;
        let why = outcome.as_ref().err().map(ToString::to_string).unwrap_or_default();
        assert!(
            !why.contains("HTTP 4") && !why.contains("status -1") && !why.contains("MD5"),
            "a client would give {} up: {why}",
            task.name
        );
        outcome.map(|()| {
            self.record.borrow_mut().tasks.get_mut(&task.name).unwrap().output = Some(Digest::of(&content).sha256)
        })
    }

    /// Says whether it brought new work.
    async fn turn(&self, host: &mut Host) -> anyhow::Result<bool> {
        for task in host.tasks.clone() {
            if self.compute(host, &task).await.is_err() {
                break;
            }
        }
        let (reported, want) = (
            Vec::from_iter(host.ended.keys().cloned()),
            if self.is_retiring.get() { 0 } else { 6_usize.saturating_sub(host.tasks.len()) },
        );
        reported.iter().for_each(|name| _ = self.record.borrow_mut().capped.remove(name));
        if self.one_in(20) {
            // As if its reply had been lost.
            host.clone().try_contact(want).await?;
        }
        let (began, held) = (Instant::now(), host.tasks.len());
        let reply = host.try_contact(want).await?;
        assert!(!reply.xml.contains("<result_abort>") && !reply.xml.contains("<hostid>"), "{}", reply.xml);

        let record = &mut *self.record.borrow_mut();
        for name in reported.iter().filter(|name| !host.ended.contains_key(*name)) {
            record.tasks.get_mut(name).unwrap().is_acknowledged = true;
        }
        let mut is_fed = false;
        for task in host.tasks.split_off(held) {
            // A client ignores a task that it has already.
            if let Some(known) = record.tasks.get(&task.name) {
                assert!(known.host == host.id && !known.is_acknowledged, "{} was sent again: {known:?}", task.name);
                continue;
            }
            assert!(
                record.copies.insert((task.workunit.clone(), host.account_key.clone())),
                "one volunteer has two copies of {}",
                task.workunit
            );
            record.capped.extend((task.command_line == "capped").then(|| task.name.clone()));
            assert!(self.ceiling.is_none_or(|ceiling| record.capped.len() <= ceiling), "the ceiling is passed");
            let conduct = if self.one_in(50) {
                Conduct::Crash
            } else if self.one_in(100) {
                Conduct::Wrong
            } else {
                Conduct::Honest
            };
            record
                .tasks
                .insert(task.name.clone(), Entry { host: host.id, conduct, output: None, is_acknowledged: false });
            host.tasks.push(task);
            (is_fed, record.last_fed) = (true, record.last_fed.max(Some(began)));
        }
        Ok(is_fed)
    }
}
