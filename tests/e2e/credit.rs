//! Credit: explained, tallied, and exact whatever dies.

use std::cell::Cell;

use muster::server::Role;
use muster_tests::{
    fleet::{Fleet, Shape},
    host::{Host, text},
    project::Project,
    until,
};

use crate::assert_close;

#[tokio::test]
async fn credit_is_explained_and_reaches_every_tally() {
    let project = Project::cluster(1).await;
    project.add_app("app", &["--credit", "claimed", "--runtime", "10s"]).await;
    project.say("submit app --count 1").await;
    let mut hosts = [Host::of(project.url(), "member").await, Host::of(project.url(), "loner").await];
    project.say("team add Orion").await;
    project.say("account set 1 --team 1").await;
    for host in &mut hosts {
        let task = host.take_one().await;
        project.query("UPDATE result SET sent_at = sent_at - interval '1 hour' RETURNING ''").await;
        host.deliver(&task, b"answer").await;
    }
    project.settled().await;
    // Both claim 2.5 seconds, at the 3.63 GFLOPS that a small fleet is believed.
    let (explained, want) = (project.say("explain result 1001").await, 0.021_007);
    let steps = explained["payments"][0]["steps"].to_string();
    assert!(steps.contains("Result 1000: 2.500 s x 3.6300e9 FLOPS") && steps.contains("come to 0.021007"), "{steps}");
    let totals = [
        &explained["credit"],
        &project.say("team list").await[0]["credit"],
        &project.say("host list").await[1]["credit"],
    ]
    .map(|total| total.as_f64().unwrap());
    totals.into_iter().for_each(|total| assert_close(total, want));
    assert_close(project.say("app show app").await["credit"]["total"].as_f64().unwrap(), 2.0 * want);
    let reply = hosts[0].contact(0).await.xml;
    assert!(
        ["user_expavg_credit", "host_expavg_credit"].iter().all(|tag| text(&reply, tag).parse::<f64>().unwrap() > 0.0)
    );

    project.say("app set app --quorum 1 --fixed-credit 3").await;
    project.write("jobs.csv", "args,credit\nusual,\ndear,40\n");
    let batch = project.submit(&["app", "--from", "jobs.csv"]).await;
    hosts[0].work(2).await;
    project.settled().await;
    assert_eq!(project.batch(batch).await.progress.unwrap().credit, 43.0);
    project.finish().await;
}

#[tokio::test]
async fn a_proven_host_is_mostly_trusted_alone_until_it_is_caught() {
    let project = Project::cluster(1).await;
    project.add_app("app", &["--adaptive"]).await;
    project.say("submit app --count 999").await;
    let (mut proven, mut witness) = (Host::of(project.url(), "proven").await, Host::of(project.url(), "witness").await);
    let alone = async || project.query("SELECT count(*)::text FROM workunit WHERE alone AND state = 'done'").await;
    for host in [&mut proven, &mut witness] {
        host.work(30).await;
    }
    assert_eq!((project.settled().await.progress.unwrap().done, alone().await), (30, "0".into()));
    until("it is trusted", async || {
        proven.work(1).await;
        project.settled().await;
        alone().await != "0"
    })
    .await;

    let task = proven.take_one().await;
    proven.end(&task, 1, "");
    proven.contact(0).await;
    project.settled().await;
    let before = alone().await;
    proven.work(30).await;
    project.settled().await;
    assert_eq!(alone().await, before);
    project.finish().await;
}

#[tokio::test]
async fn totals_equal_the_ledger_after_a_hundred_kills() {
    const JOBS: usize = 5000;
    let mut project = Project::cluster(2).await;
    project.add_app("app", &[]).await;
    let batch = project.submit(&["app", "--count", &JOBS.to_string()]).await;
    let (fleet, kills) = (
        Fleet::enrol(project.url(), Shape { volunteers: 5, hosts: 20, connections: 2, ..Shape::default() }).await,
        Cell::new(0),
    );
    let sabotage = async {
        for kill in 0..100 {
            until("the run has come this far", async || fleet.record.borrow().sent >= kill * 2 * JOBS / 110).await;
            let (role, replica) = ([Role::Credit, Role::Validator, Role::Transitioner][kill % 3], kill as u8 % 2);
            project.kill(role, replica).await;
            project.start(role, replica).await;
            kills.set(kill + 1);
        }
    };
    // The hosts wait for the kills, so that every one falls on a server at work.
    let work = async {
        for kill in 1..=100 {
            until("the kills have kept up", async || kills.get() + 2 >= kill).await;
            fleet.send(kill * 2 * JOBS / 110 + 20).await;
        }
        fleet.run(2 * JOBS).await;
    };
    tokio::join!(work, sabotage);
    project.say(&format!("batch wait {batch}")).await;
    project.settled().await;
    let sums = "SELECT concat_ws(' ', count(*), (SELECT sum(valid) FROM standing), (SELECT array_agg(DISTINCT total - paid) FROM (SELECT sum(total) AS total FROM earnings GROUP BY earner) AS sums)) \
        FROM ledger, (SELECT sum(amount) AS paid FROM ledger) AS whole GROUP BY paid";
    assert_eq!(project.query(sums).await, "10000 10000 {0}");
    project.finish().await;
}

#[tokio::test]
async fn of_two_replicas_that_read_the_same_books_only_the_first_writes() {
    let mut project = Project::cluster(1).await;
    project.kill(Role::Credit, 0).await;
    let store = muster_store::Store::for_upkeep(&project.env["MUSTER_DATABASE_URL"]).unwrap();
    let reads = [store.credit_due(10).await.unwrap(), store.credit_due(10).await.unwrap()];
    assert!(store.write_books(&reads[0], &Default::default()).await.unwrap());
    assert!(!store.write_books(&reads[1], &Default::default()).await.unwrap());
    project.finish().await;
}
