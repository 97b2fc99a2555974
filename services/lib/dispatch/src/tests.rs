//! A small world for the rules to be tried in, and a table for each rule.

mod limits;
mod plan_classes;
mod rules;
mod versions;

use muster_model::*;
use muster_proto::{Gpu, HostInfo, HostMemo, HostRoom, OpenCl, QueuedTask, WorkRequest};

use crate::{Applicant, Budget, Dossier, Facts, Fit, Policy, Refusal, Rulebook, facts::Benchmarks};

const LINUX: &str = "x86_64-pc-linux-gnu";
const NOW: f64 = 1e9;
const GIB: f64 = (1 << 30) as f64;

/// One host of four cores at 4 GFLOPS, asking for a hundred tasks of one app, whose jobs take it 1,000 seconds.
#[derive(Clone)]
struct World {
    policy: String,
    app: App,
    lane: Lane,
    info: HostInfo,
    room: HostRoom,
    dossier: Dossier,
    facts: Facts,
    work: Vec<WorkRequest>,
    workload: Vec<QueuedTask>,
    held: Vec<VersionId>,
    memo: HostMemo,
    seed: u64,
}

type Change = fn(&mut World);

fn nvidia() -> Gpu {
    Gpu {
        processor: "nvidia".into(),
        kind: "NVIDIA".into(),
        count: 2,
        peak_flops: 1e12,
        memory_bytes: 8.0 * GIB,
        driver_version: 53_510,
        cuda_version: 12_020,
        compute_capability: 806,
        multiprocessors: 30,
        opencl: Some(OpenCl { vendor: "NVIDIA".into(), version: 102, driver_revision: 53_510, double_precision: true }),
        ..Gpu::default()
    }
}

fn average(samples: u32, mean: f64) -> Average {
    Average { samples: samples.into(), mean, variance: 0.0 }
}

impl World {
    /// With a version for Linux in each of these plan classes, numbered 1 and with ids from 1.
    fn new(classes: &[&str]) -> Self {
        let (needs, replication) = (
            Needs { memory_bytes: 1 << 30, disk_bytes: 1000, fpops: 4_000_000_000_000 },
            Replication { quorum: 2, copies: 2, ..Replication::default() },
        );
        let settings = AppSettings { needs, replication, deadline_seconds: 1_000_000, ..AppSettings::default() };
        let mut facts = Facts::default();
        facts.census.benchmarks = Benchmarks { median: 3e9, top: 5e9 };
        let mut world = Self {
            policy: "versions: {random_factor: 0}".into(),
            app: App {
                id: AppId(1),
                owner_id: SubmitterId(1),
                name: "app".into(),
                settings: settings.clone(),
                versions: Vec::new(),
            },
            lane: Lane {
                app: AppId(1),
                batch: BatchId(7),
                first_workunit: Some(WorkunitId(700)),
                needs,
                settings,
                ..Lane::default()
            },
            info: HostInfo {
                platforms: vec![LINUX.into(), "i686-pc-linux-gnu".into()],
                os: "Linux Debian".into(),
                os_version: "Debian 12 [6.1.5-amd64|libc 2.36]".into(),
                cpu_vendor: "GenuineIntel".into(),
                cpu_model: "Intel(R) Xeon(R)".into(),
                cpu_features: "pni avx VMX".into(),
                cpus: 4,
                flops: 4e9,
                memory_bytes: 8.0 * GIB,
                client_version: 80_204,
                ..HostInfo::default()
            },
            room: HostRoom { disk_free_bytes: 1e12, ..HostRoom::default() },
            dossier: Dossier::new(HostId(5), VolunteerId(6)),
            facts,
            work: Processor::NAMES
                .map(|name| WorkRequest { processor: name.into(), instances: 100.0, ..WorkRequest::default() })
                .into(),
            workload: Vec::new(),
            held: Vec::new(),
            memo: HostMemo::default(),
            seed: 0,
        };
        classes.iter().for_each(|class| _ = world.publish(1, LINUX, class));
        world
    }

    fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut world = self.clone();
        change(&mut world);
        world
    }

    fn publish(&mut self, number: u32, platform: &str, plan_class: &str) -> &mut Version {
        let (id, build) = (VersionId(self.app.versions.len() as i64 + 1), Build { launched: true, ..Build::default() });
        self.app.versions.push_mut(Version {
            id,
            number,
            platform: platform.into(),
            plan_class: plan_class.into(),
            state: VersionState::Active,
            build,
            processor: Processor::Cpu,
        })
    }

    /// The host's record with the first version.
    fn standing(&mut self) -> &mut Standing {
        self.dossier.standings.resize(1, Standing::new(self.dossier.host, VersionId(1)));
        &mut self.dossier.standings[0]
    }

    fn ask<T>(&self, question: impl FnOnce(&Applicant, &Budget) -> T) -> T {
        let mut catalogue = Catalogue { apps: vec![self.app.clone()], ..Catalogue::default() };
        let book = Rulebook::new(Policy::from_yaml(&self.policy).unwrap(), &mut catalogue).unwrap();
        book.check_against(&catalogue).unwrap();
        let host = Applicant::new((&self.info, &self.room, &self.dossier), (&catalogue, &book, &self.facts), self.seed);
        question(&host, &Budget::new(&host, (&self.work, &self.workload), self.held.iter().copied(), &self.memo, NOW))
    }

    /// What `read` takes from the fit, or else the reason that would lead the reply.
    fn fit<T>(&self, read: impl FnOnce(&Applicant, &Fit) -> T) -> Result<T, String> {
        self.ask(|host, budget| {
            let mut reasons = Vec::new();
            let fit = host.fit((&self.lane, 0), None, budget, |_| false, |reason| reasons.push(reason));
            fit.map(|fit| read(host, &fit))
                .ok_or_else(|| reasons.iter().min().map(Refusal::to_string).expect("a refusal has a reason"))
        })
    }

    fn version(&self) -> Result<i64, String> {
        self.fit(|_, fit| fit.offer.id.0)
    }

    fn tasks(&self) -> Result<u32, String> {
        self.fit(|_, fit| fit.tasks)
    }
}

/// A refusal need only hold the words that are wanted.
#[track_caller]
fn expect<T: PartialEq + std::fmt::Debug>(case: &str, got: Result<T, String>, want: Result<T, &str>) {
    match (&got, &want) {
        (Ok(got), Ok(want)) if got == want => {}
        (Err(got), Err(want)) if got.contains(want) => {}
        _ => panic!("{case}: got {got:?}, wanted {want:?}"),
    }
}
