use muster_proto::{DailyCount, Preferences};
use proptest::prelude::*;

use super::*;
use crate::{MAX_TASKS_PER_REPLY, budget::earned_limit};

fn unbounded(limits: &str) -> World {
    World::new(&[""]).with(|world| world.policy = format!("limits: {{grow_with_valid_results: false, {limits}}}"))
}

#[test]
fn example_20_the_limit_in_progress_grows_with_valid_results() {
    assert_eq!([0, 11, 15].map(|streak| earned_limit(4, streak)), [4, 4, 20]);
    for (streak, held, want) in
        [(0, 0, Ok(8)), (11, 3, Ok(5)), (15, 0, Ok(24)), (0, 8, Err("limit of 8 tasks in progress, which grows"))]
    {
        expect(
            "one spare for each core",
            World::new(&[""])
                .with(|world| (world.standing().streak, world.held) = (streak, vec![VersionId(1); held]))
                .tasks(),
            want,
        );
    }
}

#[test]
fn limits_count_our_own_records_by_app_and_processor() {
    // It holds two tasks of this app, one of another on the processor, and one of that on a GPU.
    let held = vec![
        VersionId(1),
        VersionId(1),
        VersionId::own(AppId(2), Processor::Cpu),
        VersionId::own(AppId(2), Processor::Amd),
    ];
    for (limits, want) in [
        ("", Ok(100)),
        ("in_progress: {total: 9}", Ok(5)),
        ("in_progress: {cpu: 9}", Ok(6)),
        ("in_progress: {per_cpu: 2}", Ok(5)),
        ("in_progress: {gpu: 1, per_gpu: 1}", Ok(100)),
        ("apps: {app: {in_progress: {total: 9}}}", Ok(7)),
        ("apps: {app: {in_progress: {cpu: 2}}}", Err("limit of 2 tasks in progress")),
        ("per_request: {per_cpu: 3}", Ok(12)),
        ("apps: {app: {per_request: {total: 3}}}", Ok(3)),
        ("in_progress: {total: 4}", Err("limit of 4")),
    ] {
        expect(limits, unbounded(limits).with(|world| world.held = held.clone()).tasks(), want);
    }
    let on_gpu = unbounded("in_progress: {per_gpu: 2, cpu: 1}")
        .with(|world| (world.app.versions[0].plan_class, world.info.gpus) = ("cuda_fermi".into(), vec![nvidia()]));
    expect("on a GPU", on_gpu.tasks(), Ok(4));
    expect(
        "the volunteer's own",
        unbounded("")
            .with(|world| world.dossier.preferences = Some(Preferences { max_tasks: 3, ..Preferences::default() }))
            .tasks(),
        Ok(3),
    );
    let background =
        unbounded("").with(|world| (world.app.settings.placement.non_cpu_intensive, world.work) = (true, Vec::new()));
    assert_eq!([background.tasks().ok(), background.with(|world| world.held = held).tasks().ok()], [Some(1), None]);
}

#[test]
fn the_daily_quota_counts_what_has_not_come_back_valid() {
    let day = unbounded("").ask(|_, budget| budget.day);
    for (case, quota, (sent, valid, day), want) in [
        ("for each core", 0, (0, 0, day), Ok(20)),
        ("used up", 0, (20, 0, day), Err("daily quota of 20")),
        ("yesterday's", 0, (20, 0, day - 1), Ok(20)),
        ("some were valid", 0, (20, 3, day), Ok(3)),
        ("lowered", 2, (5, 0, day), Ok(3)),
        ("one a day in all", 1, (0, 0, day), Ok(1)),
    ] {
        let world = unbounded("daily_quota: 5").with(|world| {
            (world.standing().quota, world.standing().valid) = (quota, 70 + valid);
            world.memo = HostMemo {
                day,
                counts: vec![DailyCount { version_id: 1, sent, valid_before: 70 }],
                ..HostMemo::default()
            };
        });
        expect(case, world.tasks(), want);
    }
}

#[test]
fn a_request_is_met_within_memory_disk_and_deadline() {
    fn simulate(world: &mut World, deadline: f64) {
        (world.policy, world.lane.settings.deadline_seconds, world.work[0].delay_seconds) =
            ("deadlines: {check: simulate}".into(), 1500, 1.0);
        world.workload = vec![QueuedTask { deadline: NOW + deadline, seconds_left: 2000.0 }; 4];
    }
    let cases: [(&str, Change, _); 19] = [
        (
            "by time",
            |world| world.work[0] = WorkRequest { processor: "cpu".into(), seconds: 4500.0, ..WorkRequest::default() },
            Ok(5),
        ),
        (
            "on half time",
            |world| (world.work[0].instances, world.work[0].seconds, world.room.availability) = (0.0, 4500.0, 0.5),
            Ok(3),
        ),
        (
            "the volunteer's part of memory",
            |world| world.info.memory_fraction = 0.124,
            Err("1024 MiB of memory; BOINC may use 1015"),
        ),
        ("unknown memory", |world| world.info.memory_bytes = 0.0, Err("may use 61 MiB")),
        ("free disk", |world| (world.room.disk_free_bytes, world.room.disk_reserve_bytes) = (9500.0, 2000.0), Ok(7)),
        (
            "a part of the disk",
            |world| {
                (world.room.disk_total_bytes, world.room.disk_limit_fraction, world.room.disk_used_bytes) =
                    (1e5, 0.1, 4000.0)
            },
            Ok(6),
        ),
        (
            "a limit on disk",
            |world| (world.room.disk_limit_bytes, world.room.disk_used_bytes) = (4999.0, 4000.0),
            Err("disk space"),
        ),
        (
            "the project's share",
            |world| (world.room.project_share_bytes, world.room.project_used_bytes) = (5000.0, 2000.0),
            Ok(3),
        ),
        (
            "the project's reserve",
            |world| world.policy = "hosts: {min_free_disk_mb: 1000000}".into(),
            Err("disk space"),
        ),
        ("each task delays the next", |world| world.lane.settings.deadline_seconds = 1500, Ok(3)),
        (
            "behind other work",
            |world| (world.lane.settings.deadline_seconds, world.work[0].delay_seconds) = (1500, 501.0),
            Err("deadline"),
        ),
        ("an idle host gets one", |world| world.lane.settings.deadline_seconds = 10, Ok(1)),
        (
            "but not if it is strict",
            |world| {
                (
                    world.lane.settings.deadline_seconds,
                    world.lane.settings.placement.strict_deadline,
                    world.dossier.has_credit,
                ) = (1299, true, true)
            },
            Err("deadline"),
        ),
        (
            "unchecked",
            |world| (world.lane.settings.deadline_seconds, world.policy) = (10, "deadlines: {check: never}".into()),
            Ok(8),
        ),
        ("it can go first", |world| simulate(world, 3000.0), Ok(1)),
        ("it would make another late", |world| simulate(world, 2999.0), Err("deadline")),
        ("or later", |world| simulate(world, 1600.0), Err("deadline")),
        ("or be late itself", |world| simulate(world, 1400.0), Err("deadline")),
        (
            "deadlines come forward by the buffer",
            |world| {
                simulate(world, 3000.0);
                world.room.buffer_seconds = 1.0
            },
            Err("deadline"),
        ),
    ];
    cases.into_iter().for_each(|(case, change, want)| expect(case, unbounded("").with(change).tasks(), want));
}

#[test]
fn some_hosts_get_no_work_at_all() {
    for (policy, want) in [
        ("{}", Ok(())),
        ("{min_client_version: 80205}", Err("BOINC 8.2.5")),
        ("{anonymous_platform: false}", Err("app_info.xml")),
        ("{min_work_interval: 61s}", Err("too recent")),
    ] {
        let world = World::new(&[]).with(|world| {
            (world.policy, world.info.platforms) = (format!("hosts: {policy}"), vec!["anonymous".into()])
        });
        expect(policy, world.ask(|host, _| host.admit(60.0).map_err(|why| why.to_string())), want);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..seeded() })]

    #[test]
    fn no_claim_gets_a_host_past_the_limits(seconds: f64, instances: f64, flops: f64, cpus: u32, held in 0..12_000_usize) {
        let world = unbounded("").with(|world| {
            world.work[0] = WorkRequest { seconds, instances, processor: "cpu".into(), delay_seconds: 0.0 };
            (world.info.flops, world.info.cpus, world.held) = (flops, cpus, vec![VersionId(1); held]);
        });
        let tasks = world.tasks().unwrap_or(0);
        prop_assert!(tasks <= MAX_TASKS_PER_REPLY && (tasks == 0 || held + tasks as usize <= 10_000));
        prop_assert_eq!(tasks > 0, held < 10_000);
    }
}
