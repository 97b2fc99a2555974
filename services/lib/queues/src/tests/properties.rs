use proptest::{collection::vec, option, prelude::*};

use super::*;

/// Up to three levels, with weights, ceilings and user limits at random.
fn any_queue() -> impl Strategy<Value = QueueSpec> {
    let maximum = prop_oneof![
        (0..=100_u64).prop_map(|percent| Amount::Percent(percent * MILLION)),
        (0..20_u64).prop_map(|slots| Amount::Slots([(Processor::Cpu, slots)].into()))
    ];
    let shares = (0..4_u64, option::of(maximum)).prop_map(|(weight, maximum)| QueueSpec {
        capacity: Some(Amount::Weight(weight * MILLION)),
        maximum,
        ..Default::default()
    });
    let leaf = (shares.clone(), option::of(1.0..100.0), option::of(0.1..3.0), option::of(Just(Order::Fifo)));
    let leaf = leaf.prop_map(|(shares, min_user_limit_percent, user_limit_factor, order)| QueueSpec {
        min_user_limit_percent,
        user_limit_factor,
        order,
        ..shares
    });
    leaf.prop_recursive(3, 12, 3, move |child| {
        let named =
            |children: Vec<QueueSpec>| (0..).map(|n| format!("q{n}")).zip(children.into_iter().map(Some)).collect();
        (shares.clone(), vec(child, 1..4))
            .prop_map(move |(shares, children)| QueueSpec { queues: named(children), ..shares })
    })
}

proptest! {
    #![proptest_config(muster_model::seeded())]

    #[test]
    fn ceilings_hold_no_host_idles_and_usage_returns_to_zero(
        top in any_queue(),
        size in 0..40_u64,
        jobs in vec((0..99_usize, 0..3_i64, 1..6_u32, 1..9_i64), 1..8),
        events in vec((0..8_usize, 0..8_u32), 60),
    ) {
        let root = QueueSpec { queues: [("top".into(), Some(top)), ("rest".into(), None)].into(), ..Default::default() };
        let tree = Arc::new(Tree::new(Spec { fleet: [(Processor::Cpu, size)].into(), root, ..Default::default() }).unwrap());
        let leaves = Vec::from_iter(tree.queues.iter().filter(|queue| queue.children.is_empty()));
        let mut world = World { tree: tree.clone(), ledger: ledger("", Processor::Cpu), jobs: Vec::new() };
        for (leaf, user, width, tasks) in jobs {
            world.add(&leaves[leaf % leaves.len()].path, user, width, 0, tasks);
        }
        // Kept by increments, to be compared with the books that are made afresh.
        let mut running = world.book();
        for (job, free) in events {
            if free < 2 && let Some(ended) = world.jobs.get_mut(job).filter(|job| job.held > 0) {
                ended.held -= 1;
                running.charge(BatchId(job as i64 + 1), Load::of(-1, ended.width, ended.width.into()));
            } else if let Some(at) = world.send(free) {
                running.charge(BatchId(at as i64 + 1), Load::of(1, world.jobs[at].width, world.jobs[at].width.into()));
            } else {
                // Worked out here from the jobs alone: without a user limit, only a ceiling may refuse.
                for job in world.jobs.iter().filter(|job| job.left > 0 && job.width <= free) {
                    let leaf = tree.leaf(&job.queue).unwrap();
                    let is_full = |at: usize| {
                        let is_under = |other: &&Job| tree.lineage(tree.leaf(&other.queue).unwrap()).any(|up| up == at);
                        let tasks = |other: &Job| other.held + i64::from(other.reserved && !std::ptr::eq(other, job));
                        let under = world.jobs.iter().filter(is_under);
                        let used: i64 = under.map(|other| tasks(other) * i64::from(other.width)).sum();
                        running.shares[at].ceiling.is_some_and(|ceiling| {
                            used as u64 + u64::from(job.width) > ceiling.slots && (used > 0 || ceiling.closed)
                        })
                    };
                    let spec = &tree.queues[leaf].spec;
                    let holds = |other: &Job| {
                        (other.user, &other.queue) == (job.user, &job.queue) && (other.held > 0 || other.reserved)
                    };
                    let user_limited =
                        spec.min_user_limit_percent.or(spec.user_limit_factor).is_some() && world.jobs.iter().any(holds);
                    prop_assert!(user_limited || tree.lineage(leaf).any(is_full), "{job:?} was refused");
                }
            }
            let fresh = world.book();
            for (at, share) in fresh.shares.iter().enumerate() {
                let load = running.load(at);
                prop_assert_eq!(load, Load { reserved: 0, ..fresh.load(at) });
                prop_assert!(share.ceiling.is_none_or(|ceiling| load.slots as u64 <= ceiling.slots || load.tasks == 1 && !ceiling.closed));
            }
        }
        for (batch, job) in (1..).map(BatchId).zip(&world.jobs) {
            running.charge(batch, Load::of(-job.held, job.width, job.width.into()));
        }
        prop_assert!((0..tree.queues.len()).all(|at| running.load(at) == Load::default()));
    }
}
