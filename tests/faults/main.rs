//! The fault suite: two replicas of each service on real Postgres and Redis, under load, while things break.
//!
//! The seed fixes the faults, their order and their lengths. Timing is the machine's, so a failure may need a few tries.

mod cluster;
mod database;
mod disk;
mod hosts;
mod reckoning;
mod submitter;

use std::{
    cell::Cell,
    collections::BTreeMap,
    time::{Duration, Instant},
};

use clap::Parser;
use cluster::{Cluster, Fault};
use muster_tests::until;
use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::SliceRandom};

/// The slots that one of the two queues may hold, in a run with limits.
const CEILING: usize = 40;
const FAULTS_PER_AUDIT: usize = 100;

#[derive(Parser)]
struct Options {
    /// [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// Each kind comes once in every round
    #[arg(long, default_value_t = 500)]
    faults: usize,
    /// The run goes on until it has had this many
    #[arg(long, default_value_t = 100_000)]
    workunits: usize,
    /// Give no queue a ceiling, so that sends take no lock
    #[arg(long)]
    unlimited: bool,
    /// Fail if work is sent later than this many seconds after a fault's end
    #[arg(long, value_name = "SECONDS")]
    resume_within: Option<f64>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (options, disk) = (Options::parse(), disk::Disk::of_our_own());
    let (seed, usual_hook) = (options.seed.unwrap_or_else(rand::random), std::panic::take_hook());
    std::panic::set_hook(Box::new(move |info| {
        usual_hook(info);
        eprintln!("The fault suite failed with --seed {seed}");
    }));

    let mut cluster = Cluster::start(disk).await;
    let ceiling = if options.unlimited { String::new() } else { format!("maximum: {CEILING} cpu") };
    cluster.project.write("queues.yaml", format!("root: {{queues: {{default: {{}}, capped: {{{ceiling}}}}}}}"));
    cluster.project.say("queue apply queues.yaml").await;
    cluster.project.apply_policy("limits: {daily_quota: 1000000}\nretention: {delete_delay: 0s}").await;
    cluster.project.add_app("app", &["--input", "in", "--fixed-credit", "1", "--max-errors", "9"]).await;
    let hosts = hosts::Hosts::enrol(cluster.project.url(), seed, (!options.unlimited).then_some(CEILING)).await;
    let (submitter, is_calm) = (submitter::Submitter::new(cluster.project.api().await), Cell::new(false));

    let sabotage = async {
        let (mut dice, mut round, mut slowest) =
            (SmallRng::seed_from_u64(seed), Vec::new(), BTreeMap::<_, (usize, Duration)>::new());
        for count in 1..=options.faults {
            let due = 2 * options.workunits * count / (options.faults + 1);
            hosts.allow(due);
            until("the run has come this far", async || hosts.record.borrow().tasks.len() >= due).await;
            if round.is_empty() {
                round.extend(Fault::ALL);
                round.shuffle(&mut dice);
            }
            let (fault, length) = (round.pop().unwrap(), Duration::from_millis(dice.random_range(100..1200)));
            let victim = cluster.inflict(fault, length, &mut dice).await;
            let ended = Instant::now();
            until(&format!("work is sent after fault {count}, {fault:?} {victim}"), async || {
                hosts.record.borrow().last_fed > Some(ended)
            })
            .await;
            let (took, worst) = (ended.elapsed(), slowest.entry(format!("{fault:?}")).or_default());
            *worst = (worst.0 + 1, worst.1.max(took));
            eprintln!("{count}: {fault:?} {victim} for {length:?}; work is sent {took:.2?} later");
            if count % FAULTS_PER_AUDIT == 0 {
                cluster.audit().await;
            }
        }
        hosts.allow(usize::MAX);
        is_calm.set(true);
        slowest
    };
    let feeding = async {
        submitter.feed(&hosts, || is_calm.get(), options.workunits).await;
        submitter.wait().await;
        hosts.retire();
    };
    let (slowest, (), ()) = tokio::join!(sabotage, feeding, hosts.work());

    cluster.project.settled().await;
    reckoning::compare(&cluster.project, &hosts.record.into_inner(), &submitter.record.into_inner()).await;
    cluster.finish().await;
    slowest.iter().for_each(|(fault, (count, took))| println!("{count:4} {fault:14} work resumed within {took:.2?}"));
    assert!(
        slowest.values().all(|(_, took)| options.resume_within.is_none_or(|limit| took.as_secs_f64() <= limit)),
        "work resumed too late"
    );
    println!("Seed {seed}: {} faults, and every promise held", options.faults);
}
