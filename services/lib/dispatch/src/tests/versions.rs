use muster_proto::{Keywords, OwnVersion, Preferences, Redundancy, Validator};

use super::*;
use crate::{Program, facts, hardware, policy::Stragglers, stragglers};

fn prefer(world: &mut World) -> &mut Preferences {
    world.dossier.preferences.get_or_insert_default()
}

#[test]
fn a_host_gets_its_fastest_version_among_the_newest() {
    let cases: [(&str, Change, _); 17] = [
        ("the only one", |_| {}, Ok(1)),
        ("a faster plan class", |world| _ = world.publish(1, LINUX, "sse3"), Ok(2)),
        ("a newer one", |world| _ = world.publish(2, LINUX, ""), Ok(2)),
        ("not a deprecated one", |world| world.publish(2, LINUX, "").state = VersionState::Deprecated, Ok(1)),
        ("not a beta one", |world| world.publish(2, LINUX, "").state = VersionState::Beta, Ok(1)),
        (
            "but for a tester",
            |world| (world.publish(2, LINUX, "").state, world.dossier.beta_tester) = (VersionState::Beta, true),
            Ok(2),
        ),
        ("pinned", |world| world.lane.pinned_version = Some(world.publish(2, LINUX, "").number - 1), Ok(1)),
        (
            "pinned to another platform's",
            |world| world.lane.pinned_version = Some(world.publish(2, "arm", "").number),
            Err("does not run"),
        ),
        (
            "one that can take the arguments",
            |world| (world.publish(2, LINUX, "").build.launched, world.lane.needs_launcher) = (false, true),
            Ok(1),
        ),
        ("no platform", |world| world.info.platforms = vec!["arm".into()], Err("no program")),
        ("of equals, the primary platform", |world| _ = world.publish(1, "i686-pc-linux-gnu", ""), Ok(1)),
        ("a faster one for an alternate platform", |world| _ = world.publish(1, "i686-pc-linux-gnu", "sse3"), Ok(2)),
        (
            "unless the primary is preferred",
            |world| {
                world.policy = {
                    world.publish(1, "i686-pc-linux-gnu", "mt");
                    "versions: {prefer_primary_platform: true}".into()
                }
            },
            Ok(1),
        ),
        (
            "or the job outgrows 32 bits",
            |world| {
                world.lane.needs.memory_bytes = {
                    world.publish(1, "i686-pc-linux-gnu", "sse3");
                    (3 << 30) + 1
                }
            },
            Ok(1),
        ),
        (
            "one measured to be faster",
            |world| {
                world.publish(1, LINUX, "mt");
                (world.standing().pace, world.standing().work_ratio) = (average(50, 1e-11), average(50, 1.0))
            },
            Ok(1),
        ),
        (
            "not one that has only failed",
            |world| {
                world.app.versions[0].plan_class = "mt".into();
                world.publish(1, LINUX, "");
                world.standing().quota = 1
            },
            Ok(2),
        ),
        (
            "not on a refused processor",
            |world| prefer(world).refused_processors = vec!["cpu".into()],
            Err("cpu processor"),
        ),
    ];
    cases.into_iter().for_each(|(case, change, want)| expect(case, World::new(&[""]).with(change).version(), want));
}

#[test]
fn chance_tries_each_version_until_there_are_results() {
    let slower_wins = |policy: &str, samples| {
        let world = World::new(&["", "avx2"])
            .with(|world| (world.policy, world.info.cpu_features) = (policy.into(), "avx2".into()));
        let settled = |(id, pace)| Standing {
            pace: average(samples, pace),
            work_ratio: average(samples, 1.0),
            ..Standing::new(HostId(5), VersionId(id))
        };
        let world = world.with(|world| world.dossier.standings = [(1, 1.0 / 4e9), (2, 1.0 / 5e9)].map(settled).into());
        (0..40).filter(|&seed| world.with(|world| world.seed = seed * 1000).version() == Ok(1)).count()
    };
    assert!((8..32).contains(&slower_wins("", 0)));
    assert_eq!([slower_wins("", 100), slower_wins("versions: {random_factor: 0}", 0)], [0, 0]);
}

#[test]
fn examples_16_and_19_expected_speed() {
    let benchmarks = Benchmarks::of((1..=40).map(|n| f64::from(n) * 1e9).collect());
    assert_eq!(
        (benchmarks, Benchmarks::of(vec![1e10; 9])),
        (Benchmarks { median: 2.1e10, top: 3.9e10 }, Benchmarks::default())
    );
    assert_close(benchmarks.believed(1e12), 4.29e10);
    let cases: [(Change, f64); 10] = [
        (|_| {}, 4e9),
        (|world| world.info.flops = 0.0, 3e9),
        (|world| world.info.flops = 1e12, 5.5e9),
        (|world| world.standing().pace = average(11, 2.5e-10), 4e9),
        (|world| world.standing().pace = average(11, 1e-13), 1e12),
        (|world| world.standing().pace = average(10, 1e-13), 4e9),
        (
            |world| {
                (world.standing().pace, world.policy) = (average(11, 1e-13), "versions: {max_speed_factor: 2}".into())
            },
            8e9,
        ),
        (
            |world| {
                (world.standing().pace, world.policy) = (average(11, 1e-13), "versions: {use_statistics: false}".into())
            },
            4e9,
        ),
        (|world| _ = world.facts.work_ratios.insert(VersionId(1), average(101, 2.0)), 2e9),
        (
            |world| (world.app.versions[0].plan_class, world.info.gpus) = ("cuda_fermi".into(), vec![nvidia()]),
            4.142_857_143e10,
        ),
    ];
    cases.into_iter().for_each(|(change, want)| {
        assert_close(World::new(&[""]).with(change).fit(|_, fit| fit.offer.flops).unwrap(), want)
    });
}

#[test]
fn an_anonymous_host_runs_its_own_versions_on_scaled_estimates() {
    let own = |app: &str, number, flops| OwnVersion {
        app: app.into(),
        number,
        flops,
        processor: "cpu".into(),
        ..OwnVersion::default()
    };
    let world = World::new(&[""]).with(|world| {
        (world.info.platforms, world.info.own_versions) =
            (vec!["anonymous".into()], vec![own("other", 9, 9e9), own("app", 3, 1e9), own("app", 2, 2e9)])
    });
    let cases: [(&str, Change, _); 6] = [
        ("the fastest", |_| {}, Ok((2, 1.0))),
        ("new enough", |world| world.app.settings.placement.min_own_version = 3, Ok((3, 1.0))),
        (
            "measured",
            |world| {
                *world.standing() = Standing {
                    pace: average(11, 1.0 / 8e9),
                    ..Standing::new(HostId(5), VersionId::own(AppId(1), Processor::Cpu))
                }
            },
            Ok((2, 0.25)),
        ),
        ("none listed", |world| world.info.own_versions.truncate(1), Err("app_info.xml")),
        ("arguments for the launcher", |world| world.lane.needs_launcher = true, Err("app_info.xml")),
        ("one version", |world| world.lane.settings.placement.same_version = Some(true), Err("own programs")),
    ];
    cases.into_iter().for_each(|(case, change, want)| {
        expect(
            case,
            world
                .with(change)
                .fit(|_, fit| (fit.offer.program.identity().0, (fit.estimate_scale() * 1e6).round() / 1e6)),
            want,
        )
    });
}

#[test]
fn a_container_app_runs_its_best_variant_under_the_wrapper() {
    let world = World::new(&["docker"]).with(|world| {
        [("intel", "docker"), ("arm", "docker_mt"), ("intel", "docker_nvidia_cuda")]
            .into_iter()
            .for_each(|(cpu, class)| world.publish(1, cpu, class).build.variant = true);
        world.info.container_engine = "docker".into();
    });
    let cases: [(Change, _); 4] = [
        (|_| {}, Ok((1, 2))),
        (|world| world.info.gpus = vec![nvidia()], Ok((1, 4))),
        (|world| world.info.containers_forbidden = true, Err("forbid")),
        (|world| world.info.platforms[0] = "arm64-apple-darwin".into(), Err("no program")),
    ];
    for (change, want) in cases {
        let ids = |fit: &Fit| match fit.offer.program {
            Program::Variant { wrapper, variant } => (wrapper.id.0, variant.id.0),
            _ => (0, 0),
        };
        expect("a variant", world.with(change).fit(|_, fit| ids(fit)), want);
    }
}

#[test]
fn a_lane_is_refused_whatever_the_version() {
    let cases: [(Change, _); 12] = [
        (|world| world.lane.target = Some(Target::Host(HostId(6))), Err("other computers")),
        (|world| world.lane.target = Some(Target::Volunteer(VolunteerId(6))), Ok(1)),
        (|world| (world.lane.target, world.dossier.team) = (Some(Target::Team(TeamId(1))), Some(TeamId(1))), Ok(1)),
        (|world| world.app.settings.placement.beta = true, Err("beta testers")),
        (|world| prefer(world).apps = vec!["other".into()], Err("jobs of app")),
        (|world| (prefer(world).apps, prefer(world).other_apps) = (vec!["other".into()], true), Ok(1)),
        (
            |world| {
                (world.lane.traits.keywords, prefer(world).keywords) =
                    (vec![3], Some(Keywords { yes: vec![], no: vec![3] }))
            },
            Err("keyword 3"),
        ),
        (
            |world| {
                (world.lane.traits.keywords, prefer(world).keywords, world.room.keywords) =
                    (vec![3], Some(Keywords { yes: vec![], no: vec![3] }), Some(Keywords::default()))
            },
            Ok(1),
        ),
        (
            |world| (world.lane.settings.placement.download_rate, world.room.download_rate) = (2000, 1999.0),
            Err("2 kB/s"),
        ),
        (|world| world.lane.settings.placement.download_rate = 2000, Ok(1)),
        (|world| world.lane.settings.placement.strict_deadline = true, Err("earned credit")),
        (
            |world| {
                (world.lane.settings.placement.same_hardware, world.info.os) =
                    (Redundancy::Coarse.into(), "Haiku".into())
            },
            Err("known kind"),
        ),
    ];
    cases
        .into_iter()
        .enumerate()
        .for_each(|(case, (change, want))| expect(&case.to_string(), World::new(&[""]).with(change).version(), want));
}

#[test]
fn hosts_fall_into_hardware_classes() {
    for (os, cpu_vendor, cpu_model, coarse, fine) in [
        ("Linux", "GenuineIntel", "Intel(R) Xeon(R) Gold", Some(258), Some(267)),
        ("Microsoft Windows 11", "AuthenticAMD", "Ryzen 9", Some(386), Some(387)),
        ("Linux", "AuthenticAMD", "Athlon(tm) 64 X2", Some(258), Some(265)),
        ("Linux", "GenuineIntel", "Pentium(R) III", Some(258), Some(271)),
        ("Darwin", "Apple", "Apple M2", Some(534), Some(534)),
        ("Linux", "Loongson", "3A5000", None, None),
        ("Haiku", "GenuineIntel", "Core", None, None),
    ] {
        let host = HostInfo {
            os: os.into(),
            cpu_vendor: cpu_vendor.into(),
            cpu_model: cpu_model.into(),
            ..HostInfo::default()
        };
        assert_eq!(
            [Redundancy::Coarse, Redundancy::Fine].map(|kind| hardware::class(&host, kind)),
            [coarse, fine],
            "{cpu_model}"
        );
    }
}

#[test]
fn copies_are_bound_where_they_must_agree_to_the_byte() {
    let cases: [(Change, _); 6] = [
        (|_| {}, Bond::NONE),
        (|world| _ = world.publish(1, "windows_x86_64", ""), Bond::new(Some(VersionId(1)), 0)),
        (
            |world| {
                world.publish(1, "windows_x86_64", "");
                world.app.settings.validation.set_validator(Validator::Numbers)
            },
            Bond::NONE,
        ),
        (
            |world| {
                world.publish(1, "windows_x86_64", "");
                world.lane.settings.placement.same_version = Some(false)
            },
            Bond::NONE,
        ),
        (
            |world| {
                world.publish(1, "windows_x86_64", "");
                world.lane.settings.replication.copies = 1
            },
            Bond::NONE,
        ),
        (|world| world.lane.settings.placement.set_same_hardware(Redundancy::Fine), Bond::new(None, 267)),
    ];
    cases
        .into_iter()
        .for_each(|(change, want)| expect("a bond", World::new(&[""]).with(change).fit(|_, fit| fit.bond), Ok(want)));

    // Once the newer has nothing left, the older takes only what is tied to it.
    let world = World::new(&[""])
        .with(|world| world.lane.settings.placement.same_version = Some(world.publish(2, LINUX, "").number > 1));
    let tracks = world.ask(|host, budget| {
        host.tracks(&host.fit((&world.lane, 0), None, budget, |id| id == VersionId(2), drop).unwrap())
    });
    assert!(tracks.len() == 2 && tracks.iter().all(|track| track.bond.version() == Some(VersionId(1))));
}

#[test]
fn retries_come_first_and_reliable_hosts_get_less_time() {
    use Urgency::*;
    let cases: [(&str, Change, &[Urgency], u32); 7] = [
        ("a new host", |_| {}, &[Retry, Usual], 1_000_000),
        ("kept from retries", |world| world.policy = "retries: {reliable_only: true}".into(), &[Usual], 1_000_000),
        (
            "reliable",
            |world| (world.policy, world.standing().streak) = ("retries: {reliable_only: true}".into(), 10),
            &[Straggler, Retry, Usual],
            500_000,
        ),
        (
            "with a lowered quota",
            |world| (world.standing().quota, world.standing().streak) = (499, 10),
            &[Straggler, Retry, Usual],
            1_000_000,
        ),
        (
            "slow to report",
            |world| {
                (world.policy, world.standing().streak, world.standing().turnaround) =
                    ("retries: {max_turnaround: 1h}".into(), 10, average(11, 3601.0));
                world.facts.census.turnarounds.insert(AppId(1), 3600.0);
            },
            &[Retry, Usual],
            1_000_000,
        ),
        (
            "twice the task's time",
            |world| (world.lane.settings.deadline_seconds, world.standing().streak) = (3000, 10),
            &[Straggler, Retry, Usual],
            2000,
        ),
        (
            "too long for a shorter time",
            |world| (world.lane.settings.deadline_seconds, world.standing().streak) = (1500, 10),
            &[Straggler, Retry, Usual],
            1500,
        ),
    ];
    for (case, change, urgencies, seconds) in cases {
        let world = World::new(&[""]).with(change);
        let got = world.fit(|host, fit| {
            (
                Vec::from_iter(host.tracks(fit).iter().map(|track| track.urgency)),
                host.seconds_allowed(&world.lane, fit, Retry, 0.0),
            )
        });
        expect(case, got, Ok((urgencies.to_vec(), seconds)));
    }
}

#[test]
fn example_13_and_the_other_terms_of_the_score() {
    let bounds = facts::size_bounds((1..=10).map(|n| f64::from(n) * 1e9).collect(), 3);
    assert_eq!(
        (&bounds[..], [3.9e9, 4e9, 7e9].map(|speed| facts::size_class(&bounds, speed))),
        (&[4e9, 7e9][..], [0, 1, 2])
    );
    let cases: [(Change, bool, i32); 8] = [
        (|_| {}, false, 0),
        (|_| {}, true, 10),
        (|world| world.lane.traits.size_class = Some(1), false, 5),
        (|world| world.lane.traits.size_class = Some(2), false, -2),
        (|world| world.lane.traits.size_class = Some(0), false, -1),
        (|world| (world.lane.traits.size_class, world.room.availability) = (Some(0), 0.5), false, 5),
        (|world| (world.app.settings.placement.beta, world.dossier.beta_tester) = (true, true), false, 1),
        (
            |world| {
                (world.lane.traits.keywords, world.room.keywords) =
                    (vec![1, 2, 3], Some(Keywords { yes: vec![2, 3, 4], no: vec![] }))
            },
            false,
            2,
        ),
    ];
    for (change, holds_file, want) in cases {
        let world = World::new(&[""])
            .with(change)
            .with(|world| _ = world.facts.census.size_bounds.insert(AppId(1), bounds.clone()));
        expect(
            "a score",
            world.fit(|host, fit| {
                (host.score(&world.lane, holds_file, Some(fit)), host.score(&world.lane, holds_file, None) >= want)
            }),
            Ok((want, true)),
        );
    }
}

#[test]
fn stragglers_are_the_slow_copies_of_a_tail() {
    assert_eq!(
        [(1000, 150), (1000, 149), (30, 19), (5, 5)].map(|(jobs, left)| stragglers::is_in_its_tail(jobs, left)),
        [false, true, true, false]
    );
    let rules = Stragglers::default();
    assert_eq!(
        [vec![1e4; 2], vec![1.0; 3], (1..=100).map(|n| f64::from(n) * 100.0).collect()]
            .map(|times| rules.patience(times)),
        [None, Some(600.0), Some(18_200.0)]
    );
    assert_eq!(
        [rules.allowance(10), rules.allowance(1000), Stragglers { max_extra_percent: 0.0, ..rules }.allowance(1000)],
        [2, 40, 0]
    );
}
