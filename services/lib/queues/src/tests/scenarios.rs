//! Situations that Hadoop's capacity schedulers are known to meet, with exact figures. Where Muster's rule gives
//! another figure, a comment says why. Hadoop's default limits are spelt out, since Muster has none.

use muster_model::Principal;

use super::*;
use crate::{admission::*, reclaim::*};

fn leaf(capacity: f64, percent: u32, factor: u32, more: &str) -> String {
    format!(
        "{{capacity: {capacity}%, min_user_limit_percent: {percent}, user_limit_factor: {factor}, order: fifo, {more}}}"
    )
}

#[test]
fn a_ceiling_holds_in_each_ledger() {
    for processor in [Processor::Cpu, Processor::Nvidia] {
        let mut world = World::new(4, &format!("a: {}, b: {{capacity: 75%}}", leaf(25.0, 1, 2, "maximum: 50%")));
        world.ledger.processor = processor;
        world.add("a", 1, 1, 0, 4);
        assert_eq!([1, 1, 1].map(|free| world.call(free)), ["0", "0", ""]);
    }
}

/// Hadoop 1 rounds the small queue's guarantee to nothing, and serves it last. Here it keeps its fraction, so its one
/// task comes early. Both end at 1 and 7.
#[test]
fn a_growing_fleet() {
    let queues = format!("a: {}, b: {}", leaf(10.0, 25, 1, ""), leaf(90.0, 25, 1, ""));
    let mut world = World::new(4, &queues);
    world.add("a", 1, 1, 0, 10);
    world.add("b", 1, 1, 0, 10);
    for (size, guarantees, sent) in [(4, [0, 3], "10"), (6, [0, 5], "11"), (8, [0, 7], "11"), (10, [1, 9], "11")] {
        world.configure(size, &queues);
        assert_eq!(([1, 2].map(|at| world.book().shares[at].guarantee), &*world.call(2)), (guarantees, sent));
    }
}

#[test]
fn users_arriving() {
    let mut world = World::new(10, &format!("q: {}", leaf(100.0, 25, 1, "")));
    world.add("q", 1, 1, 0, 10);
    assert_eq!(world.call(6), "000000");
    world.add("q", 2, 1, 0, 4);
    assert_eq!(world.call(4), "1111");
    for (user, tasks) in [(1, 10), (1, 10), (1, 10), (2, 10), (3, 2)] {
        world.add("q", user, 1, 0, tasks);
    }
    for (ends, want) in [(0, "6"), (0, "6"), (1, "0")] {
        world.jobs[ends].held -= 1;
        assert_eq!(world.call(1), want);
    }
}

#[test]
fn wide_tasks_and_user_weights() {
    for (weights, want) in [("", "0000011"), ("user_weights: {u2: 3}", "000111")] {
        let mut world =
            World::new(10, &format!("q: {}", leaf(100.0, if weights.is_empty() { 50 } else { 1 }, 1, weights)));
        world.add("q", 1, 1, 0, 6);
        world.add("q", 2, 2, 0, 6);
        assert_eq!(world.call(10), want);
    }
}

#[test]
fn users_are_active_in_each_ledger_apart() {
    let queues = format!("a: {}, b: {{capacity: 60%}}", leaf(40.0, 50, 1, ""));
    let (mut maps, mut reduces) = (World::new(10, &queues), World::new(5, &queues));
    maps.add("a", 1, 1, 0, 10);
    reduces.add("a", 1, 1, 0, 10);
    assert_eq!([maps.call(2), reduces.call(1)], ["00", "0"]);
    maps.add("a", 2, 1, 0, 6);
    reduces.add("a", 2, 1, 0, 0);
    assert_eq!([(); 3].map(|()| [maps.call(2), reduces.call(1)]), [["11", "0"], ["01", ""], ["01", ""]]);
}

#[test]
fn admission_by_counts_and_tasks() {
    let limits = "limits: {accept: 6, initialize: 6}, user_limits: {accept: 3, initialize: 3, active_tasks: 4}";
    let world = World::new(1, &format!("q: {{{limits}}}"));
    let spec = &world.tree.queues[1].spec;
    let entry =
        |(batch, user)| Entry { batch: BatchId(batch), owner: SubmitterId(user), priority: 0, tasks: 2, waiting: true };
    let mut entries = Vec::from_iter((1..).zip([1, 1, 2, 2, 3, 3]).map(entry));
    assert_eq!(initialize(spec, &entries).iter().filter(|(_, decision)| decision.is_ok()).count(), 6);
    let refusal =
        |entries: &[Entry], user, tasks| accept(spec, entries, SubmitterId(user), tasks).unwrap_err().to_string();
    assert_eq!(refusal(&entries, 4, 2), "the queue would have 7 unfinished batches, and the limit is 6");
    assert_eq!(refusal(&[], 4, 5), "the submitter would have 5 active jobs, and the limit is 4");

    entries = [0, 1, 2, 4].map(|at| Entry { waiting: false, ..entries[at] }).into();
    assert_eq!(accept(spec, &entries, SubmitterId(1), 2), Ok(()));
    entries.push(entry((7, 1)));
    assert_eq!(refusal(&entries, 1, 2), "the submitter would have 4 unfinished batches, and the limit is 3");
    // A higher priority moves it ahead, and touches no count.
    entries.push(Entry { priority: 9, ..entry((8, 2)) });
    let decisions = Vec::from_iter(
        initialize(spec, &entries)
            .into_iter()
            .map(|(batch, decision)| (batch.0, decision.map_err(|why| why.to_string()))),
    );
    assert_eq!(decisions, [(8, Ok(())), (7, Err("the submitter would have 6 active jobs, and the limit is 4".into()))]);
}

#[test]
fn appends_obey_the_limits_on_active_jobs() {
    let world = World::new(1, "q: {limits: {active_tasks: 10}, user_limits: {active_tasks: 6}}");
    let entries =
        [(1, 1, 2, false), (2, 1, 3, false), (3, 2, 2, false), (4, 1, 4, true)].map(|(batch, user, tasks, waiting)| {
            Entry { batch: BatchId(batch), owner: SubmitterId(user), priority: 0, tasks, waiting }
        });
    for (case, batch, more, want) in [
        ("a waiting batch takes no room", 1, 1, None),
        ("a submitter's started batches add up", 1, 2, Some("the submitter would have 7")),
        ("the queue can be filled", 3, 3, None),
        ("but no more", 3, 4, Some("the queue would have 11")),
        ("a waiting batch need only fit alone", 4, 2, None),
        ("or it could never start", 4, 3, Some("the submitter would have 7")),
    ] {
        let refusal = crate::admission::append(&world.tree.queues[1].spec, &entries, BatchId(batch), more).err();
        let refusal = refusal.map(|why| why.to_string());
        assert_eq!(refusal.as_deref().and_then(|why| why.split(" active").next()), want, "{case}");
    }
}

#[test]
fn a_parents_ceiling_binds_its_children() {
    let child = leaf(50.0, 100, 100, "");
    let mut world = World::new(
        24,
        &format!("a: {{capacity: 50%, maximum: 50%, queues: {{a1: {child}, a2: {child}}}}}, b: {{capacity: 50%}}"),
    );
    world.add("a1", 1, 1, 9, 0);
    let batch = world.add("a2", 1, 2, 1, 1);
    let book = world.book();
    assert_eq!(
        book.room(batch, 2),
        Err(Refusal::Ceiling { queue: "root.a".into(), used: 11, reserved: 0, ceiling: 12, width: 2 })
    );
    assert_eq!((book.room(batch, 1), book.batch_headroom(batch, 1)), (Ok(1), 1));
    assert_eq!((&*world.call(24), world.used("a")), ("", 11));
}

#[test]
fn headroom_follows_users_and_the_fleet() {
    let queues = format!("a: {}, b: {{capacity: 90%}}", leaf(10.0, 50, 5, ""));
    let mut world = World::new(1600, &queues);
    for (size, new_user, want) in [(1600, Some(1), 160), (1600, Some(1), 160), (1600, Some(2), 80), (1440, None, 72)] {
        world.configure(size, &queues);
        new_user.map(|user| world.add("a", user, 1, 0, 2));
        assert!(
            (1..=world.jobs.len() as i64).all(|batch| world.book().batch_headroom(BatchId(batch), 1) == want),
            "{want}"
        );
    }
}

#[test]
fn order_is_redone_on_release() {
    let mut world = World::new(10, "a: , b: , c: , d: ");
    for (queue, held, left) in [("a", 3, 0), ("b", 2, 1), ("c", 3, 0), ("d", 4, 1)] {
        world.add(queue, 1, 1, held, left);
    }
    world.jobs[3].held -= 3;
    assert_eq!((&*world.call(1), ["a", "b", "c", "d"].map(|queue| world.used(queue))), ("3", [3, 2, 3, 2]));
}

fn tiny(percent: u32, factor: u32, maximum: u32) -> String {
    format!("q: {}, rest: {{capacity: 91.5%}}", leaf(8.5, percent, factor, &format!("maximum: {maximum}%")))
}

/// YARN lets a user end one task above their limit, so it reaches 2. Here the new task counts, so it is 1.
#[test]
fn a_tiny_queue_makes_progress() {
    let mut world = World::new(8, &tiny(100, 1, 100));
    world.add("q", 1, 1, 0, 3);
    world.add("q", 1, 1, 0, 2);
    assert_eq!(world.call(8), "0");
    world.configure(8, &tiny(100, 10, 100));
    assert_eq!(world.call(3), "001");
    world.configure(8, &tiny(100, 10, 50));
    assert_eq!((&*world.call(8), world.used("q")), ("", 4));
}

/// For the same reason, the first and the last user each end one below YARN's 3, 3, 2.
#[test]
fn several_users_in_a_tiny_queue() {
    let mut world = World::new(8, &tiny(25, 1, 100));
    world.add("q", 0, 1, 0, 10);
    world.add("q", 0, 1, 0, 10);
    assert_eq!(world.call(8), "0");
    world.add("q", 1, 3, 0, 1);
    world.add("q", 2, 1, 0, 2);
    world.configure(8, &tiny(25, 10, 100));
    assert_eq!([world.send(8), world.send(8)], [Some(2), Some(0)]);
    for (queues, want) in [(tiny(25, 10, 50), ""), (tiny(25, 1, 100), "3")] {
        world.configure(8, &queues);
        assert_eq!(world.call(8), want);
    }
    assert_eq!(Vec::from_iter(world.jobs.iter().map(|job| job.held * i64::from(job.width))), [2, 0, 3, 1]);
}

/// YARN rounds guarantees up and Muster down, so the first figure of each half is one less than its 9 and 69.
#[test]
fn headroom_is_the_lesser_of_the_users_and_the_trees() {
    let mut world = World::new(16, &format!("a: {}, b: {{capacity: 20%}}", leaf(80.0, 100, 1, "")));
    let first = world.add("a", 0, 4, 1, 1);
    assert_eq!(world.book().batch_headroom(first, 4), 8);
    let second = world.add("a", 1, 4, 1, 1);
    assert_eq!([first, second].map(|batch| world.book().batch_headroom(batch, 4)), [8, 8]);

    let [a1, a2, b1, b2, b3] = [30.0, 70.0, 79.2, 0.8, 20.0].map(|capacity| leaf(capacity, 100, 100, ""));
    let queues = format!(
        "a: {{capacity: 10.5%, queues: {{a1: {a1}, a2: {a2}}}}}, b: {{capacity: 89.5%, queues: {{b1: {b1}, b2: {b2}, b3: {b3}}}}}"
    );
    let mut world = World::new(100, &queues);
    let batch = world.add("b1", 0, 1, 1, 9);
    for (other, held, want) in [("b3", 0, 68), ("b2", 41, 56), ("a1", 25, 30)] {
        world.add(other, 0, 1, held, 0);
        world.jobs[0].held += 1;
        assert_eq!(world.book().batch_headroom(batch, 1), want);
    }
}

#[test]
fn order_across_levels() {
    let queues = |maximum| {
        let b = "b: {capacity: 50%, queues: {b1: {capacity: 10%}, b2: {capacity: 20%}, b3: {capacity: 70%}}}";
        format!(
            "a: {{capacity: 10%, maximum: {maximum}%, queues: {{a1: , a2: }}}}, {b}, c: {{capacity: 19.5%}}, d: {{capacity: 20.5%}}"
        )
    };
    let mut world = World::new(30, &queues(100));
    for (queue, width, held, left) in
        [("c", 1, 1, 0), ("b2", 1, 4, 0), ("a1", 1, 0, 1), ("b3", 2, 0, 1), ("c", 2, 0, 1)]
    {
        world.add(queue, 1, width, held, left);
    }
    assert_eq!((&*world.call(10), ["a", "b", "c"].map(|queue| world.used(queue))), ("243", [1, 6, 3]));
    world.configure(30, &queues(10));
    for (queue, width) in [("a2", 2), ("a1", 1), ("b1", 1), ("b3", 1), ("c", 1)] {
        world.add(queue, 1, width, 0, 1);
    }
    assert_eq!((&*world.call(10), ["a", "b", "c"].map(|queue| world.used(queue))), ("5789", [3, 8, 4]));
}

#[test]
fn trees_are_checked_whole() {
    let parent = |own, [x, y, z]: [u32; 3]| {
        format!(
            "p: {{capacity: {own}%, queues: {{x: {{capacity: {x}%}}, y: {{capacity: {y}%}}, z: {{capacity: {z}%}}}}}}, q: "
        )
    };
    for (queues, want) in [
        ("a: {capacity: 30%}, b: {capacity: 70%}", ""),
        ("a: {capacity: 30%}, b: {capacity: 70.005%}", ""),
        ("a: {capacity: 30%}, b: {capacity: 70.5%}", "root: its children's capacities sum to 100.5%, not 100%"),
        (&parent(50, [0, 0, 0]), "root.p: its children's capacities sum to 0%, not 100%"),
        (&parent(0, [10, 20, 70]), "root.p: its capacity is 0%, but its children's sum to 100%"),
        (&parent(0, [0, 0, 0]), ""),
        ("a: {capacity: 100%, maximum: 50%}", "root.a: its capacity is above its maximum"),
        (
            "a: {capacity: 4 cpu, queues: {b: {capacity: 5 cpu}}}",
            "root.a: its children's slots sum to more than its own",
        ),
        (
            "a: {limits: {accept: 1}, user_limits: {accept: 2}}",
            "root.a: a limit for one submitter is above the queue's",
        ),
        ("a: {stopped: true, queues: {b: {stopped: false}}}", "root.a.b: it cannot run under a stopped parent"),
        ("a: {pools: {lab: {}}}", "root.a: the pool \"lab\" is not declared, or its parent may not use it"),
    ] {
        let checked = Tree::new(Spec::from_yaml(&format!("root: {{queues: {{{queues}}}}}")).unwrap());
        assert_eq!(checked.err().map(|why| why.to_string()).unwrap_or_default(), want);
    }
    assert!(Spec::from_yaml("root: {queues: {a: {capacity: 60}}}").unwrap_err().contains("30%"));
}

#[test]
fn forms_of_capacity_mix_exactly_at_any_size() {
    let guarantees =
        |size, queues| Vec::from_iter(World::new(size, queues).book().shares[1..].iter().map(|share| share.guarantee));
    assert_eq!(guarantees(32, "a: {capacity: 16 cpu}, b: {capacity: 75%}, c: {capacity: 1w}"), [16, 12, 4]);
    assert_eq!(guarantees(30, "a: {capacity: 40 cpu}, b: {capacity: 20 cpu}"), [20, 10]);
    assert_eq!(guarantees(999_999_999, "a: , b: , c: "), [333_333_333; 3]);
}

/// In YARN a reservation blocks a host. Here it is a hold under a ceiling, which any host can fulfil, so these are its
/// figures with a ceiling of 16 in place of two hosts of 8. Continue-looking is always on, and a wide task is
/// overtaken once before room is kept for it.
#[test]
fn a_wide_task_has_room_kept_and_takes_it_at_any_host() {
    let mut world = World::new(24, "q: {maximum: 16 cpu, order: fifo}");
    world.add("q", 1, 5, 0, 2);
    world.add("q", 1, 1, 12, 99);
    assert_eq!((&*world.call(8), world.used("q"), world.book().load(1).reserved), ("1", 13, 5));
    world.jobs[1].held = 12;
    assert_eq!(world.call(1), "");
    // Its own hold is not counted against it, and landing on the limit is allowed.
    world.jobs[1].held = 11;
    assert_eq!((world.send(8), world.used("q"), world.book().load(1).reserved), (Some(0), 16, 0));
    // A host that is too small neither runs it nor reserves for it.
    world.jobs[1].held = 10;
    assert_eq!((&*world.call(4), world.book().load(1).reserved), ("1", 0));
    world.jobs[1].held = 10;
    assert_eq!((&*world.call(8), world.book().load(1).reserved), ("1", 5));
    // The limit is checked again when the hold is used.
    world.jobs[1].held = 6;
    world.configure(24, "q: {maximum: 15 cpu, order: fifo}");
    assert_eq!(world.call(8), "");
}

#[test]
fn pools_have_their_own_access_capacity_and_ceilings() {
    let all = "{capacity: 100%}";
    let pools = tree(&format!(
        "{{fleet: {{cpu: 2}}, pools: {{x: {{fleet: {{cpu: 2}}}}, y: {{fleet: {{cpu: 4}}}}, z: {{fleet: {{cpu: 2}}}}}}, root: {{queues: {{
            a: {{capacity: 10%, maximum: 10%, pools: {{x: {all}, y: {{capacity: 50%, maximum: 50%}}}},
                queues: {{a1: {{default_pool: x, pools: {{x: {all}, y: {all}}}}}}}}},
            b: {{capacity: 90%, pools: {{y: {{capacity: 50%}}, z: {all}}}, queues: {{
                b1: {{capacity: 50%, maximum: 50%, pools: {{}}}}, b2: {{capacity: 50%, maximum: 50%, pools: {{y: {all}, z: {all}}}}}}}}}}}}}}}"
    ));
    assert_eq!(["a1", "b1", "b2"].map(|name| pools.queues[pools.leaf(name).unwrap()].pools.concat()), ["xy", "", "yz"]);
    for (pool, queue, guarantee, sent) in
        [("x", "a1", 2, 3), ("y", "a1", 2, 2), ("", "b1", 0, 1), ("", "b2", 0, 1), ("y", "b2", 2, 3), ("z", "b2", 2, 3)]
    {
        let mut world = World { tree: pools.clone(), ledger: ledger(pool, Processor::Cpu), jobs: Vec::new() };
        world.add(queue, 1, 1, 0, 3);
        assert_eq!(
            (world.book().shares[pools.leaf(queue).unwrap()].guarantee, world.call(9).len()),
            (guarantee, sent),
            "{queue} in {pool}"
        );
    }
}

/// Hadoop kills running tasks by these figures. Muster calls back unstarted ones.
#[test]
fn who_gives_work_back() {
    let given = |stakes: &[[u8; 3]]| {
        let stakes =
            Vec::from_iter(stakes.iter().map(|stake| stake.map(f64::from)).map(|[guarantee, used, wanted]| Stake {
                guarantee,
                used,
                wanted,
            }));
        Vec::from_iter(excesses(&stakes, 100.0, 1.0).iter().map(|excess| excess.round() as u8))
    };
    assert_eq!(given(&[[10, 30, 20], [40, 60, 5], [20, 10, 20], [30, 0, 0]]), [10, 0, 0, 0]);
    assert_eq!(given(&[[40, 39, 10], [40, 43, 0], [20, 21, 0]]), [0, 0, 0]);
}

#[test]
fn hadoops_faults_are_absent() {
    for (fault, size, queues, jobs, want) in [
        (
            "a user limit below one task",
            4,
            &*format!("q: {}", leaf(100.0, 25, 1, "")),
            &[("q", 1, 3, 0), ("q", 2, 3, 0)][..],
            "01",
        ),
        ("a ceiling that rounds to nothing", 9, "q: {maximum: 10%}", &[("q", 1, 1, 0)], "0"),
        ("a ceiling of nothing", 9, "q: {maximum: 0%}", &[("q", 1, 1, 0)], ""),
        (
            "queues with no guarantee go by usage",
            9,
            "a: {capacity: 0%}, b: {capacity: 0%}, c: ",
            &[("a", 1, 1, 2), ("b", 1, 1, 0)],
            "110101",
        ),
        (
            "a blocked job is passed over",
            9,
            "q: {maximum: 4 cpu, order: fifo, user_limit_factor: 0.4}",
            &[("q", 1, 3, 1), ("q", 2, 1, 0)],
            "1",
        ),
    ] {
        let mut world = World::new(size, queues);
        for &(queue, user, width, held) in jobs {
            world.add(queue, user, width, held, 9);
        }
        assert_eq!(world.call(6), want, "{fault}");
    }
}

#[test]
fn access_and_placement() {
    let tree = tree(
        "{mappings: [{who: '*', queue: 'own.%user'}, {who: '@lab', queue: '%primary_group'}], root: {submit: [], queues: {
            default: {submit: ['*']}, lab: {submit: ['@lab']}, own: {administer: [head], queues: {u1: {submit: [u1]}}}}}}",
    );
    for (name, group, named, placed, may_submit) in [
        ("u1", "lab", "", "own.u1", "default lab u1"),
        ("u2", "lab", "", "lab", "default lab"),
        ("u2", "lab", "default", "default", "default lab"),
        ("head", "", "", "root.default", "default u1"),
    ] {
        let who = Principal { name: name.into(), groups: vec![group.into()], scopes: vec![], ..Principal::operator() };
        let open = ["default", "lab", "u1"].into_iter().filter(|leaf| tree.may_submit(&who, tree.leaf(leaf).unwrap()));
        assert_eq!((&*tree.place(&who, named), &*Vec::from_iter(open).join(" ")), (placed, may_submit));
    }
}
