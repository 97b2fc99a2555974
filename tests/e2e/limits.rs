//! Limits, quotas, deadlines, and what becomes of work that is late or not needed.

use futures::future::join_all;
use muster_proto::HostMemo;
use muster_tests::{
    host::{Host, text},
    project::Project,
    until,
};
use prost::Message;

#[tokio::test]
async fn a_host_is_held_to_its_limit_by_our_records_and_told_so() {
    let project = Project::cluster(2).await;
    project.add_app("app", &[]).await;
    project.submit(&["app", "--count", "999"]).await;
    let mut new = Host::of(project.url(), "new").await;
    assert_eq!(new.contact(99).await.tasks.len(), 32);
    assert_eq!(
        new.contact(99).await.reason(),
        "This computer is at its limit of 32 tasks in progress, which grows with valid results."
    );

    project.apply_policy("limits: {in_progress: {total: 5}, per_request: {total: 2}}").await;
    let mut host = Host::of(project.url(), "unlucky").await;
    for _ in 0..20 {
        host.clone().contact(99).await;
    }
    assert_eq!(project.query("SELECT count(*)::text FROM result WHERE volunteer_id = 2").await, "2");
    until("it is at its limit", async || {
        host.contact(99).await.reason() == "This computer is at its limit of 5 tasks in progress."
    })
    .await;
    assert_eq!(host.tasks.len(), 5);

    // It neither lists its tasks nor waits for a reply before it asks again.
    let mut greedy = Host::of(project.url(), "greedy").await;
    greedy.contact(0).await;
    let request = greedy.request(99).replace("other_results", "nothing");
    for _ in 0..5 {
        join_all((0..20).map(|_| greedy.http.post(&greedy.scheduler, request.clone()))).await;
    }
    assert_eq!(project.query("SELECT count(*)::text FROM result WHERE volunteer_id = 3").await, "5");
    project.finish().await;
}

async fn next_day(project: &Project) {
    let mut database = project.database().await;
    let (memo,): (Vec<u8>,) = sqlx::query_as("SELECT memo FROM host").fetch_one(&mut database).await.unwrap();
    let memo = HostMemo::decode(&*memo).unwrap();
    sqlx::query("UPDATE host SET memo = $1")
        .bind(HostMemo { day: memo.day - 1, ..memo }.encode_to_vec())
        .execute(&mut database)
        .await
        .unwrap();
}

#[tokio::test]
async fn a_host_that_fails_everything_falls_to_one_job_a_day_and_recovers() {
    let project = Project::cluster(1).await;
    project.apply_policy("limits: {daily_quota: 8}").await;
    project.add_app("app", &["--quorum", "1"]).await;
    project.submit(&["app", "--count", "999"]).await;
    let mut host = Host::of(project.url(), "volunteer").await;
    for want in [32, 1, 1] {
        assert_eq!(host.contact(99).await.tasks.len(), want);
        host.tasks.clone().iter().for_each(|task| host.end(task, 1, ""));
        host.contact(0).await;
        project.settled().await;
        assert_eq!(host.contact(99).await.reason(), "This computer has used its daily quota of 1 tasks.");
        next_day(&project).await;
    }
    assert_eq!(host.work(99).await.tasks.len(), 1);
    project.settled().await;
    assert_eq!(host.contact(99).await.tasks.len(), 32);

    host.tasks.clone().iter().for_each(|task| host.end(task, 1, ""));
    host.contact(0).await;
    project.settled().await;
    assert_eq!(project.say("host forgive").await["hosts"], 1);
    assert_eq!(host.contact(99).await.tasks.len(), 32);
    project.finish().await;
}

#[tokio::test]
async fn retries_go_first_to_reliable_hosts_with_less_time_and_a_grace_period() {
    let project = Project::cluster(1).await;
    project.apply_policy("retries: {reliable_only: true}\ndeadlines: {grace: 1h}").await;
    project.add_app("app", &["--quorum", "1", "--deadline", "10h"]).await;
    project.submit(&["app", "--count", "99"]).await;
    let (mut proven, mut new) = (Host::of(project.url(), "proven").await, Host::of(project.url(), "new").await);
    proven.work(10).await;
    let failed = new.take_one().await;
    new.end(&failed, 1, "");
    new.contact(0).await;
    project.settled().await;
    assert_eq!(Host::of(project.url(), "other").await.take_one().await.command_line, "11");
    let retry = muster_tests::eventually("the retry comes", async || {
        proven.work(1).await.tasks.pop().filter(|task| task.command_line == "10")
    })
    .await;
    assert_eq!((failed.deadline - retry.deadline + 1800) / 3600, 5);
    assert_eq!(project.query("SELECT max(deadline - sent_at)::text FROM result").await, "11:00:00");
    project.finish().await;
}

#[tokio::test]
async fn a_straggler_gets_a_copy_on_a_quick_host_and_is_then_called_off() {
    let project = Project::up(&[]).await;
    project.apply_policy("stragglers: {min_age: 1s}").await;
    project.add_app("app", &["--quorum", "1"]).await;
    let batch = project.submit(&["app", "--count", "5"]).await;
    let (mut slow, mut quick) = (Host::of(project.url(), "slow").await, Host::of(project.url(), "quick").await);
    let held = slow.take_one().await;
    quick.work(4).await;
    let mut unproven = Host::of(project.url(), "unproven").await;
    until("the quick host has run it", async || {
        assert!(unproven.contact(1).await.tasks.is_empty());
        quick.work(1).await.jobs() == ["0"]
    })
    .await;
    assert_eq!(project.outcomes(batch).await[..2], ["running", "valid"]);
    assert_eq!(text(text(&slow.contact(0).await.xml, "result_abort_if_not_started"), "name"), held.name);
    project.finish().await;
}
