//! What a host can run, and how much it is sent.

use std::fmt;

use muster_model::{Catalogue, HostDescription, Lane, Needs, Processor, SigningKey, Version, Width};
use muster_proto::{HostInfo, HostRoom, WorkRequest};
use muster_store::contacts::Resend;

pub const MAX_TASKS_PER_REPLY: u32 = 1000;
const MAX_TASKS_PER_HOST: usize = 10_000;
const MAX_SECONDS_WANTED: f64 = 28.0 * 86_400.0;
/// Assumed of a host that has run no benchmark.
const DEFAULT_FLOPS: f64 = 1e9;
/// A GPU is taken to be as fast as this many cores.
const CORES_PER_GPU: f64 = 10.0;
const DEFAULT_MEMORY_BYTES: f64 = 64e6;

/// Why a host that asked for work got none.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum NoWork {
    NoJobs,
    NoneLeft,
    Platform,
    Memory { needed: u64, usable: u64 },
    Disk { needed: u64, usable: u64 },
    HoldsTooMany,
    QueueLimit,
    OtherPool,
    Banned,
    ChangingKey,
    ForeignKey,
    Unavailable,
}

impl fmt::Display for NoWork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lack = |what, needed: u64, usable: u64| {
            write!(
                f,
                "Waiting jobs need {} MiB of {what}; BOINC may use {} MiB here.",
                needed.div_ceil(1 << 20),
                usable >> 20
            )
        };
        let text = match *self {
            Self::Memory { needed, usable } => return lack("memory", needed, usable),
            Self::Disk { needed, usable } => return lack("disk space", needed, usable),
            Self::NoJobs => "No jobs are waiting.",
            Self::NoneLeft => "No job is left of which you have not already had a copy.",
            Self::Platform => "Waiting jobs have no program for this kind of computer.",
            Self::HoldsTooMany => "This computer already holds as many tasks as it may.",
            Self::QueueLimit => "Waiting jobs are at a limit that the project has set for them.",
            Self::OtherPool => "Waiting jobs are meant for other computers.",
            Self::Banned => "The project sends this computer no work.",
            Self::ChangingKey => "The project's code-signing key is being renewed. Work follows shortly.",
            Self::ForeignKey => "This computer holds another code-signing key. Remove the project and add it again.",
            Self::Unavailable => "No work can be sent just now. Reports are still taken.",
        };
        f.write_str(text)
    }
}

fn or(value: f64, unknown: f64) -> f64 {
    if value > 0.0 { value } else { unknown }
}

pub fn describe(info: HostInfo, room: &HostRoom) -> HostDescription {
    let HostInfo {
        cpid,
        name,
        platforms,
        os,
        cpu_model,
        cpus,
        flops,
        memory_bytes,
        client_version,
        cpu_features,
        gpus,
    } = info;
    let gpus = gpus.into_iter().filter_map(|(kind, count)| Some((kind.parse().ok()?, count))).collect();
    let usable_memory_bytes = (or(memory_bytes, DEFAULT_MEMORY_BYTES) * or(room.memory_fraction, 1.0).min(1.0)) as u64;
    let (flops, memory_bytes) = (flops as u64, memory_bytes as u64);
    HostDescription {
        cpid,
        name,
        platforms,
        os,
        cpu_model,
        cpus,
        gpus,
        flops,
        memory_bytes,
        usable_memory_bytes,
        cpu_features,
        client_version,
    }
}

/// The key that a client holding `held` must be sent, if any, and whether it can then check the project's programs.
/// A client accepts a new key only from the one before, so after several changes it takes them one at a time.
pub fn next_key<'a>(keys: &'a [SigningKey], held: &str) -> (Option<&'a SigningKey>, Result<(), NoWork>) {
    if held.is_empty() {
        return (keys.last(), Ok(()));
    }
    match keys.iter().rposition(|key| key.text.trim() == held.trim()) {
        None => (None, Err(NoWork::ForeignKey)),
        Some(at) => (keys.get(at + 1), if at + 2 < keys.len() { Err(NoWork::ChangingKey) } else { Ok(()) }),
    }
}

/// A host's means, within its volunteer's limits.
#[derive(Debug)]
pub struct Machine<'a> {
    pub host: &'a HostDescription,
    beta_tester: bool,
    flops: f64,
    availability: f64,
    disk_bytes: u64,
}

impl<'a> Machine<'a> {
    pub fn new(host: &'a HostDescription, room: &HostRoom, beta_tester: bool) -> Self {
        let allowed =
            or(room.disk_limit_bytes, f64::MAX).min(or(room.disk_total_bytes * room.disk_limit_fraction, f64::MAX));
        Self {
            host,
            beta_tester,
            flops: or(host.flops as f64, DEFAULT_FLOPS).clamp(1e6, 1e13),
            availability: or(room.availability, 1.0).clamp(0.1, 1.0),
            disk_bytes: (room.disk_free_bytes - room.disk_reserve_bytes).min(allowed - room.disk_used_bytes) as u64,
        }
    }

    /// The speed of a task of this width.
    pub fn flops(&self, width: Width) -> f64 {
        self.flops * f64::from(width.slots) * if width.processor == Processor::Cpu { 1.0 } else { CORES_PER_GPU }
    }

    /// How long the host will take, counting the time in which it does not compute.
    pub fn seconds_for(&self, fpops: u64, width: Width) -> f64 {
        fpops as f64 / self.flops(width) / self.availability
    }
}

/// What a host still wants, and has room for.
#[derive(Debug, Clone, Copy)]
pub struct Appetite {
    /// By processor type: processor-seconds, and idle processors. Work is sent until both are met.
    wanted: [(f64, f64); Processor::ALL.len()],
    pub max_tasks: u32,
    pub disk_bytes: u64,
}

impl Appetite {
    pub fn new(requests: &[WorkRequest], machine: &Machine, held: usize) -> Self {
        let mut wanted = [(0.0, 0.0); Processor::ALL.len()];
        for (request, processor) in
            requests.iter().filter_map(|request| Some((request, request.processor.parse::<Processor>().ok()?)))
        {
            wanted[processor as usize] = (request.seconds.clamp(0.0, MAX_SECONDS_WANTED), request.instances);
        }
        Self {
            wanted,
            max_tasks: MAX_TASKS_PER_REPLY.min(MAX_TASKS_PER_HOST.saturating_sub(held) as u32),
            disk_bytes: machine.disk_bytes,
        }
    }

    pub fn asks_for(&self, processor: Processor) -> bool {
        let (seconds, idle) = self.wanted[processor as usize];
        seconds > 0.0 || idle > 0.0
    }

    pub fn asks(&self) -> bool {
        Processor::ALL.iter().any(|&processor| self.asks_for(processor))
    }

    /// How many such tasks would meet it, as far as there is room.
    pub fn tasks_of(&self, machine: &Machine, needs: Needs, width: Width) -> u32 {
        let (seconds, idle) = self.wanted[width.processor as usize];
        let wanted = ((seconds / machine.seconds_for(needs.fpops, width)).max(idle) / f64::from(width.slots)).ceil();
        (wanted.min((self.disk_bytes / needs.disk_bytes) as f64) as u32).min(self.max_tasks)
    }

    pub fn take(&mut self, tasks: u32, machine: &Machine, needs: Needs, width: Width) {
        let (slots, (seconds, idle)) = (f64::from(tasks * width.slots), &mut self.wanted[width.processor as usize]);
        (*seconds, *idle) = (*seconds - slots * machine.seconds_for(needs.fpops, width), *idle - slots);
        self.max_tasks = self.max_tasks.saturating_sub(tasks);
        self.disk_bytes = self.disk_bytes.saturating_sub(u64::from(tasks) * needs.disk_bytes);
    }
}

/// The version with which a host would run a lane's jobs on `processor`.
pub fn fit<'a>(
    lane: &Lane,
    catalogue: &'a Catalogue,
    machine: &Machine,
    processor: Processor,
    disk_left: u64,
) -> Result<&'a Version, NoWork> {
    let version =
        catalogue.app(lane.app).and_then(|app| lane.version_for(app, machine.host, machine.beta_tester, processor));
    let version = version.ok_or(NoWork::Platform)?;
    if lane.needs.memory_bytes > machine.host.usable_memory_bytes {
        Err(NoWork::Memory { needed: lane.needs.memory_bytes, usable: machine.host.usable_memory_bytes })
    } else if lane.needs.disk_bytes > disk_left {
        Err(NoWork::Disk { needed: lane.needs.disk_bytes, usable: disk_left })
    } else {
        Ok(version)
    }
}

/// A lost task keeps its deadline, or a host could hold a job for ever by losing it. So it is sent again only if there
/// is still time for it, or as good as all the time that there ever was.
pub fn worth_resending(lost: &Resend, lane: &Lane, version: &Version, machine: &Machine) -> bool {
    let needed = machine
        .seconds_for(lost.sent.fpops as u64, version.build.width)
        .min(f64::from(lane.settings.deadline_seconds) / 2.0);
    let runs = machine.host.platforms.contains(&version.platform)
        && lane.needs.memory_bytes <= machine.host.usable_memory_bytes;
    lost.still_needed && lost.seconds_left > needed && runs
}

#[cfg(test)]
mod tests {
    use muster_model::*;
    use proptest::prelude::*;

    use super::*;

    const NEEDS: Needs = Needs { memory_bytes: 100, disk_bytes: 10, fpops: 1 };

    fn world() -> (Lane, Catalogue) {
        let replication = Replication {
            quorum: 2,
            copies: 2,
            max_errors: 3,
            max_successes: 6,
            max_copies: 9,
            distinct: Distinct::Volunteer,
        };
        let settings = AppSettings {
            args: vec![],
            inputs: vec![],
            outputs: vec![],
            replication,
            needs: NEEDS,
            deadline_seconds: 100,
        };
        let version = |(id, (number, platform, state, features)): (i64, (u32, &str, _, &[&str]))| Version {
            id: VersionId(id),
            number,
            platform: platform.into(),
            plan_class: features.concat(),
            state,
            build: Build {
                cpu_features: features.iter().map(|name| name.to_string()).collect(),
                launched: number > 1,
                ..Build::default()
            },
        };
        let versions = [
            (1, "64-bit", VersionState::Active, &[][..]),
            (2, "64-bit", VersionState::Active, &[]),
            (1, "32-bit", VersionState::Active, &[]),
            (2, "64-bit", VersionState::Active, &["avx2"]),
            (3, "64-bit", VersionState::Beta, &[]),
            (4, "64-bit", VersionState::Deprecated, &[]),
        ];
        let versions = (1..).zip(versions).map(version).collect();
        let app =
            App { id: AppId(1), owner_id: SubmitterId(1), name: "app".into(), settings: settings.clone(), versions };
        let lane = Lane {
            id: LaneId(1),
            batch: BatchId(1),
            app: app.id,
            queue: QueueId(1),
            salt: 0,
            needs: NEEDS,
            settings,
            owner: app.owner_id,
            priority: 0,
            pinned_version: None,
            needs_launcher: false,
            owner_name: String::new(),
            pool: String::new(),
            since: 0.0,
        };
        (lane, Catalogue { apps: vec![app], ..Catalogue::default() })
    }

    #[test]
    fn a_lane_fits_by_platform_memory_and_disk() {
        let (lane, catalogue) = world();
        for (case, platforms, memory_bytes, disk, want) in [
            ("the newest of the best platform", &["64-bit", "32-bit"][..], 200, 10, Ok(VersionId(2))),
            ("an alternate platform", &["arm", "32-bit"], 200, 10, Ok(VersionId(3))),
            ("no platform", &["arm"], 200, 10, Err(NoWork::Platform)),
            ("half the memory is allowed", &["64-bit"], 198, 10, Err(NoWork::Memory { needed: 100, usable: 99 })),
            ("too little disk", &["64-bit"], 200, 9, Err(NoWork::Disk { needed: 10, usable: 9 })),
        ] {
            let platforms = platforms.iter().map(|name| name.to_string()).collect();
            let room = HostRoom { memory_fraction: 0.5, ..Default::default() };
            let host = describe(HostInfo { platforms, memory_bytes: memory_bytes.into(), ..Default::default() }, &room);
            let machine = Machine::new(&host, &room, false);
            assert_eq!(
                fit(&lane, &catalogue, &machine, Processor::Cpu, disk).map(|version| version.id),
                want,
                "{case}"
            );
        }
    }

    #[test]
    fn versions_follow_features_states_and_pins() {
        let (lane, catalogue) = world();
        for (case, cpu_features, beta_tester, pinned_version, needs_launcher, want) in [
            ("a feature that is only a prefix", "avx sse2", false, None, false, Some(2)),
            ("the plan class that uses more", "avx AVX2", false, None, false, Some(4)),
            ("a beta tester", "avx2", true, None, false, Some(5)),
            ("pinned", "avx2", true, Some(1), false, Some(1)),
            ("pinned to a beta version", "", false, Some(3), false, None),
            ("pinned to a deprecated one", "", true, Some(4), false, None),
            ("pinned to one that cannot take the arguments", "", false, Some(1), true, None),
        ] {
            let host = HostDescription {
                platforms: vec!["64-bit".into()],
                cpu_features: cpu_features.into(),
                ..Default::default()
            };
            let lane = Lane { pinned_version, needs_launcher, ..lane.clone() };
            assert_eq!(
                lane.version_for(&catalogue.apps[0], &host, beta_tester, Processor::Cpu).map(|version| version.id.0),
                want,
                "{case}"
            );
        }
    }

    #[test]
    fn a_client_follows_key_changes_one_at_a_time() {
        let keys = ["a\n", "b\n", "c\n"].map(|text| SigningKey { text: text.into(), endorsement: vec![] });
        for (held, sent, trust) in [
            ("", Some(&keys[2]), Ok(())),
            ("a", Some(&keys[1]), Err(NoWork::ChangingKey)),
            ("b", Some(&keys[2]), Ok(())),
            ("c", None, Ok(())),
            ("x", None, Err(NoWork::ForeignKey)),
        ] {
            assert_eq!(next_key(&keys, held), (sent, trust), "{held}");
        }
    }

    #[test]
    fn disk_room_is_the_tightest_limit() {
        let room =
            HostRoom { disk_total_bytes: 1000.0, disk_free_bytes: 600.0, disk_used_bytes: 50.0, ..Default::default() };
        for (room, want) in [
            (room, 600),
            (HostRoom { disk_reserve_bytes: 100.0, ..room }, 500),
            (HostRoom { disk_limit_fraction: 0.3, ..room }, 250),
            (HostRoom { disk_limit_bytes: 40.0, ..room }, 0),
        ] {
            assert_eq!(Machine::new(&HostDescription::default(), &room, false).disk_bytes, want, "{room:?}");
        }
    }

    proptest! {
        #![proptest_config(muster_model::seeded())]

        #[test]
        fn no_claim_gets_a_host_past_the_limits(seconds in 0.0..f64::MAX, instances in 0.0..f64::MAX, flops: u64, held in 0..20_000_usize) {
            let host = HostDescription { flops, ..Default::default() };
            let machine = Machine::new(&host, &HostRoom::default(), false);
            let wanted = Appetite::new(&[WorkRequest { seconds, instances, processor: "cpu".into() }], &machine, held);
            let tasks = Appetite { disk_bytes: u64::MAX, ..wanted }.tasks_of(&machine, NEEDS, Width::default());
            prop_assert!(tasks <= MAX_TASKS_PER_REPLY && (tasks == 0 || held + tasks as usize <= MAX_TASKS_PER_HOST));
            prop_assert_eq!(tasks > 0, wanted.asks() && held < MAX_TASKS_PER_HOST);
        }
    }
}
