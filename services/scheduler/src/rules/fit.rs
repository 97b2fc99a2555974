//! What a host can run, and how much it is sent.

use std::fmt;

use muster_cache::Appetite;
use muster_model::{Catalogue, HostDescription, Lane, SigningKey, VersionId};
use muster_proto::{HostInfo, HostRoom, WorkRequest};
use muster_store::contacts::Resend;

pub const MAX_TASKS_PER_REPLY: u32 = 1000;
const MAX_TASKS_PER_HOST: usize = 10_000;
const MAX_SECONDS_WANTED: f64 = 28.0 * 86_400.0;
/// Assumed of a host that has run no benchmark.
const DEFAULT_FLOPS: f64 = 1e9;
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
    let HostInfo { cpid, name, platforms, os, cpu_model, cpus, flops, memory_bytes, client_version, cpu_features } =
        info;
    let usable_memory_bytes = (or(memory_bytes, DEFAULT_MEMORY_BYTES) * or(room.memory_fraction, 1.0).min(1.0)) as u64;
    let (flops, memory_bytes) = (flops as u64, memory_bytes as u64);
    HostDescription {
        cpid,
        name,
        platforms,
        os,
        cpu_model,
        cpus,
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
    host: &'a HostDescription,
    beta_tester: bool,
    pub flops: f64,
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

    /// How long the host will take, counting the time in which it does not compute.
    pub fn seconds_for(&self, fpops: u64) -> f64 {
        fpops as f64 / self.flops / self.availability
    }
}

pub fn appetite(request: &WorkRequest, machine: &Machine, held: usize) -> Appetite {
    Appetite {
        seconds: request.seconds.clamp(0.0, MAX_SECONDS_WANTED),
        tasks: request.instances.ceil() as u32,
        max_tasks: MAX_TASKS_PER_REPLY.min(MAX_TASKS_PER_HOST.saturating_sub(held) as u32),
        disk_bytes: machine.disk_bytes,
    }
}

pub fn asks_for_work(appetite: &Appetite) -> bool {
    appetite.seconds > 0.0 || appetite.tasks > 0
}

pub fn after_sending(appetite: Appetite, seconds: f64, disk_bytes: u64) -> Appetite {
    Appetite {
        seconds: appetite.seconds - seconds,
        tasks: appetite.tasks.saturating_sub(1),
        max_tasks: appetite.max_tasks.saturating_sub(1),
        disk_bytes: appetite.disk_bytes.saturating_sub(disk_bytes),
    }
}

/// The version with which a host would run a lane's jobs.
pub fn fit(lane: &Lane, catalogue: &Catalogue, machine: &Machine, disk_left: u64) -> Result<VersionId, NoWork> {
    let version = catalogue.app(lane.app).and_then(|app| lane.version_for(app, machine.host, machine.beta_tester));
    let version = version.ok_or(NoWork::Platform)?;
    if lane.needs.memory_bytes > machine.host.usable_memory_bytes {
        Err(NoWork::Memory { needed: lane.needs.memory_bytes, usable: machine.host.usable_memory_bytes })
    } else if lane.needs.disk_bytes > disk_left {
        Err(NoWork::Disk { needed: lane.needs.disk_bytes, usable: disk_left })
    } else {
        Ok(version.id)
    }
}

/// A lost task keeps its deadline, or a host could hold a job for ever by losing it. So it is sent again only if there
/// is still time for it, or as good as all the time that there ever was.
pub fn worth_resending(lost: &Resend, lane: &Lane, catalogue: &Catalogue, machine: &Machine) -> bool {
    let needed = machine.seconds_for(lost.sent.fpops as u64).min(f64::from(lane.settings.deadline_seconds) / 2.0);
    let has_platform = catalogue.app(lane.app).is_some_and(|app| {
        app.versions
            .iter()
            .any(|version| version.id == lost.version_id && machine.host.platforms.contains(&version.platform))
    });
    lost.still_needed
        && lost.seconds_left > needed
        && has_platform
        && lane.needs.memory_bytes <= machine.host.usable_memory_bytes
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
                files: vec![],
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
            assert_eq!(fit(&lane, &catalogue, &machine, disk), want, "{case}");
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
                lane.version_for(&catalogue.apps[0], &host, beta_tester).map(|version| version.id.0),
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
            let wanted = appetite(&WorkRequest { seconds, instances }, &machine, held);
            prop_assert!(wanted.max_tasks <= MAX_TASKS_PER_REPLY);
            prop_assert!(wanted.max_tasks == 0 || held + wanted.max_tasks as usize <= MAX_TASKS_PER_HOST);
            prop_assert!(machine.seconds_for(1).is_normal());
        }
    }
}
