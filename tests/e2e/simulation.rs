//! What the rules come to over a whole fleet. Run with `--nocapture` for the figures.

mod world;

use std::iter::repeat_n;

use rand::{RngExt, SeedableRng, rngs::SmallRng};
use world::{HOUR, Machine, World};

/// From 0.2 to 10 GFLOPS, evenly by ratio.
fn spread(hosts: usize) -> Vec<Machine> {
    (0..hosts).map(|n| Machine::honest(0.2e9 * 50_f64.powf(n as f64 / (hosts - 1) as f64))).collect()
}

#[test]
fn straggler_copies_end_a_batch_three_times_sooner_for_little_more_work() {
    for seed in 0..3 {
        let (mut machines, mut dice) = (spread(300), SmallRng::seed_from_u64(seed));
        for first in (0..270).step_by(30) {
            machines[first + dice.random_range(0..30)].vanishes_at = dice.random_range(0.0..24.0) * HOUR;
        }
        let [without, with] = [false, true].map(|copies| {
            let mut world = World::new(seed, machines.clone(), repeat_n(1.0, 10_000), 2, false);
            if !copies {
                world.policy.stragglers.max_extra_percent = 0.0;
            }
            world.run()
        });
        let (sooner, extra) = (without.now / with.now, with.copies_per_job() / without.copies_per_job() - 1.0);
        println!(
            "stragglers: {:.0} h against {:.0} h, {sooner:.1} times sooner, for {:.2} % more copies",
            with.now / HOUR,
            without.now / HOUR,
            extra * 100.0
        );
        assert!(sooner >= 3.0 && extra <= 0.05);
    }
}

#[test]
fn equal_jobs_earn_alike_on_any_host_and_larger_ones_in_proportion() {
    for quorum in [1, 2] {
        let world = World::new(1, spread(40), repeat_n(3.0, 30_000), quorum, false).run();
        let means = Vec::from_iter((0..40).map(|own| world.mean_credit(|host, job| host == own && job > 10_000)));
        let ratio = means.iter().copied().fold(0.0, f64::max) / means.iter().copied().fold(f64::MAX, f64::min);
        println!("equal jobs at quorum {quorum}: the best-paid host gets {ratio:.3} times what the worst-paid does");
        // Three hours at 1 GFLOPS are worth 25, whatever the estimate says.
        assert!(ratio < 1.1 && (means[0] / 25.0 - 1.0).abs() < 0.1, "{means:?}");
    }
    let mut dice = SmallRng::seed_from_u64(1);
    let world = World::new(1, spread(40), (0..30_000).map(|_| if dice.random() { 2.0 } else { 0.5 }), 2, false).run();
    let [large, small] =
        [2.0, 0.5].map(|size| world.mean_credit(|_, job| job > 10_000 && world.jobs[job].size == size));
    println!("jobs of four times the work earn {:.2} times as much", large / small);
    assert!((3.2..4.8).contains(&(large / small)));
}

#[test]
fn a_host_gains_little_by_inflating_its_claims_from_its_first_job() {
    for (quorum, lies) in [(1, (16.0, 1.0)), (1, (1.0, 16.0)), (2, (16.0, 1.0)), (2, (1.0, 16.0))] {
        // Host 40 is slow enough for its lie about speed to pass the cap, and has an honest twin in host 41.
        let flops = if lies.0 > 1.0 { 0.5e9 } else { 8e9 };
        let run = |lies| {
            World::new(
                2,
                [spread(40), vec![Machine { lies, ..Machine::honest(flops) }, Machine::honest(flops / lies.1)]]
                    .concat(),
                repeat_n(0.3, 20_000),
                quorum,
                false,
            )
            .run()
        };
        let (world, honest_world) = (run(lies), run((1.0, 1.0)));
        let earned = |own| {
            Vec::from_iter(
                world.books.entries.iter().filter(|entry| entry.host.0 == own).map(|entry| entry.amount.credits()),
            )
        };
        let (liar, twin) = (earned(40), earned(41));
        let worst = (1..=liar.len().min(twin.len()))
            .map(|jobs| liar[..jobs].iter().sum::<f64>() / twin[..jobs].iter().sum::<f64>())
            .fold(0.0, f64::max);
        let overall = world.mean_credit(|host, _| host == 40) / honest_world.mean_credit(|host, _| host == 41);
        println!(
            "quorum {quorum}, lies {lies:?}: at most {worst:.3} times its twin's total, and {overall:.3} times its pay in an honest fleet"
        );
        assert!(liar.len() > 50 && worst < 1.2 && overall < 1.2);
    }
}

#[test]
fn adaptive_replication_runs_little_more_than_one_copy() {
    // Of 200 hosts, two are always wrong and four are wrong one time in twenty.
    let mut machines = spread(200);
    [(50, 1.0), (150, 1.0), (20, 0.05), (80, 0.05), (130, 0.05), (180, 0.05)]
        .into_iter()
        .for_each(|(host, rate)| machines[host].error_rate = rate);
    let world = World::new(3, machines, repeat_n(1.0, 100_000), 2, true).run();
    let wrong = world
        .jobs
        .iter()
        .filter(|job| job.unit.canonical.is_some_and(|id| job.answers[id.0 as usize % 1000] != 0))
        .count();
    let made = world.jobs.iter().flat_map(|job| &job.answers).filter(|&&answer| answer != 0).count();
    println!(
        "adaptive: {:.3} copies a job; of {made} wrong results, {wrong} became answers among 100,000",
        world.copies_per_job()
    );
    assert!(world.copies_per_job() < 1.15 && wrong < 200);
}
