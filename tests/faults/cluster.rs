//! A cluster with a breakable link in front of every server, and the faults that it is put through.

use std::time::Duration;

use clap::ValueEnum;
use muster::server::Role;
use muster_tests::{
    project::{GRPC_PORT, Project, everyone},
    proxy::{Far, Link, State},
    until,
};
use rand::{RngExt, rngs::SmallRng, seq::IndexedRandom};
use rustix::process::Signal;
use tokio::time::sleep;

use crate::{
    database::{self, Database},
    disk::Disk,
};

const REPLICAS: u8 = 2;
/// Longer than a frozen service may keep a lock, and than a ping may go unanswered.
const LONG_FREEZE: Duration = Duration::from_secs(7);

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    Kill,
    Freeze,
    SkewClock,
    Partition,
    Disconnect,
    LoseReplies,
    CrashPostgres,
    KillBackend,
    FailOver,
    FlushRedis,
    RestartRedis,
    StaleRedis,
    FillDisk,
}

impl Fault {
    /// Those that can strike in many places come more often.
    pub const ALL: [Self; 25] = {
        use Fault::*;
        [
            Kill,
            Kill,
            Kill,
            Kill,
            Freeze,
            Freeze,
            Freeze,
            SkewClock,
            SkewClock,
            Partition,
            Partition,
            Partition,
            Disconnect,
            Disconnect,
            LoseReplies,
            LoseReplies,
            LoseReplies,
            LoseReplies,
            CrashPostgres,
            KillBackend,
            FailOver,
            FlushRedis,
            RestartRedis,
            StaleRedis,
            FillDisk,
        ]
    };
}

pub struct Cluster {
    pub project: Project,
    disk: Disk,
    database: Database,
    /// By what they lead to, with one for each replica.
    links: Vec<(&'static str, Vec<Link>)>,
    redis: redis::Client,
    /// Each key of the cache with its value, as of the last time that it was made stale.
    snapshot: Vec<(String, Vec<u8>)>,
}

fn faketime() -> String {
    format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH)
}

impl Cluster {
    pub async fn start(disk: Disk) -> Self {
        assert!(std::path::Path::new(&faketime()).exists(), "libfaketime is needed: use deploy/dev faults");
        let mut project = Project::unstarted_cluster(REPLICAS).await;
        let (database, redis) =
            (Database::new(&project).await, redis::Client::open(&*project.env["MUSTER_REDIS_URL"]).unwrap());
        let cache =
            Link::new(project.address(2, 6379), Far::Socket(project.path("project/data/servers/redis.sock"))).await;
        let (mut links, mut peers) = (Vec::new(), Vec::new());
        for (role, replica) in everyone(REPLICAS).filter(|(role, _)| ![Role::Gateway, Role::Janitor].contains(role)) {
            let link = Link::new(
                project.replica(role, replica, 9000),
                Far::Replicas(vec![project.replica(role, replica, GRPC_PORT)]),
            )
            .await;
            peers.push(format!("{}={}", role.name(), link.address));
            if replica == 0 {
                links.push((role.name(), Vec::new()));
            }
            links.last_mut().unwrap().1.push(link);
        }
        let settings = [
            ("MUSTER_DATABASE_URL", database::url(&database.link)),
            ("MUSTER_REDIS_URL", format!("redis://{}", cache.address)),
            ("MUSTER_PEERS", peers.join(",")),
        ];
        project.env.extend(settings.map(|(name, value)| (name.to_owned(), value)));
        let [gateways, apis] = project.start_cluster(REPLICAS).await;
        links.extend([("redis", vec![cache]), ("hosts", vec![gateways]), ("submitters", vec![apis])]);
        Self { project, disk, database, links, redis, snapshot: Vec::new() }
    }

    /// Returns, with the victim's name, when the fault is over.
    pub async fn inflict(&mut self, fault: Fault, length: Duration, dice: &mut SmallRng) -> String {
        let role = *Role::value_variants().choose(dice).unwrap();
        let (replicas, project) = ([0..1, 1..2, 0..2].choose(dice).unwrap().clone(), &mut self.project);
        let victim = format!("{} {replicas:?}", role.name());
        match fault {
            Fault::Kill => {
                self.restart(role, replicas, length).await;
                return victim;
            }
            // They keep their wrong time until they are next killed.
            Fault::SkewClock => {
                let offset = *["-3d", "-2h", "-90", "+90", "+2h", "+3d"].choose(dice).unwrap();
                let skew = [
                    ("LD_PRELOAD", faketime()),
                    ("FAKETIME", offset.into()),
                    ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
                ];
                project.env.extend(skew.map(|(name, value)| (name.to_owned(), value)));
                self.restart(role, replicas, Duration::ZERO).await;
                self.project.env.remove("LD_PRELOAD");
                return format!("{victim} by {offset}");
            }
            Fault::Freeze => {
                replicas.clone().for_each(|replica| project.signal(role, replica, Signal::STOP));
                sleep(if dice.random_ratio(1, 10) { LONG_FREEZE } else { length }).await;
                replicas.for_each(|replica| project.signal(role, replica, Signal::CONT));
                return victim;
            }
            Fault::Partition => return self.spoil(State::Silent, length, dice).await,
            Fault::Disconnect => return self.spoil(State::Cut, length, dice).await,
            Fault::LoseReplies => return self.spoil(State::Lossy, length, dice).await,
            Fault::CrashPostgres => self.database.crash(project, length).await,
            Fault::KillBackend => self.database.kill_a_backend(project).await,
            Fault::FailOver => self.database.fail_over(project, length).await,
            Fault::FlushRedis => redis::cmd("FLUSHALL").exec(&mut self.redis).unwrap(),
            Fault::RestartRedis => {
                project.backends().stop_redis().await;
                sleep(length).await;
                project.backends().start_redis().await.unwrap();
            }
            Fault::StaleRedis => self.turn_cache_back(length).await,
            Fault::FillDisk => {
                self.disk.fill();
                sleep(length).await;
                self.disk.free();
                self.database.recover(project).await;
            }
        }
        String::new()
    }

    async fn restart(&mut self, role: Role, replicas: std::ops::Range<u8>, after: Duration) {
        for replica in replicas.clone() {
            self.project.kill(role, replica).await;
        }
        sleep(after).await;
        for replica in replicas {
            self.project.start(role, replica).await;
        }
    }

    async fn spoil(&self, state: State, length: Duration, dice: &mut SmallRng) -> String {
        let (name, links) = match self.links.get(dice.random_range(0..self.links.len() + 3)) {
            Some((name, links)) => (*name, &links[dice.random_range(0..links.len())..]),
            None => ("postgres", std::slice::from_ref(&self.database.link)),
        };
        links.iter().for_each(|link| link.set(state));
        sleep(length).await;
        links.iter().for_each(|link| link.set(State::Open));
        format!("{} links to {name}", links.len())
    }

    async fn turn_cache_back(&mut self, at_least: Duration) {
        let mut redis = self.redis.get_connection().unwrap();
        let keys: Vec<String> = redis::cmd("KEYS").arg("*").query(&mut redis).unwrap();
        let dump = |key: String| {
            Some((key.clone(), redis::cmd("DUMP").arg(key).query::<Option<Vec<u8>>>(&mut redis).unwrap()?))
        };
        let now = Vec::from_iter(keys.into_iter().filter_map(dump));
        let old = Some(std::mem::replace(&mut self.snapshot, now.clone())).filter(|old| !old.is_empty()).unwrap_or(now);
        sleep(at_least).await;
        let mut restore = redis::pipe();
        restore.atomic().cmd("FLUSHALL");
        for (key, value) in old {
            // A real snapshot keeps the times at which keys expire.
            let lifetime = if key.ends_with(":filled") || key.ends_with(":asked") { 2000 } else { 0 };
            restore.cmd("RESTORE").arg(key).arg(lifetime).arg(value);
        }
        restore.exec(&mut redis).unwrap();
    }

    pub async fn audit(&self) {
        until("the api answers", async || self.project.try_run(&["status"]).await.status.success()).await;
        self.project.say("audit").await;
    }

    pub async fn finish(self) {
        self.project.finish().await;
        self.database.stop().await;
    }
}
