//! A workunit's life, through all the services.

use muster_tests::{
    eventually,
    host::{Host, Task, text},
    project::Project,
    until,
};

use crate::{CREDIT, assert_close};

/// A new volunteer's host, once it has been sent a task.
pub async fn next_copy(project: &Project, volunteer: &str) -> (Host, Task) {
    let mut host = Host::of(project.url(), volunteer).await;
    let task = eventually("a copy is sent", async || host.contact(1).await.tasks.pop()).await;
    (host, task)
}

#[tokio::test]
async fn a_late_report_is_paid_once_however_often_it_comes() {
    let project = Project::up(&[]).await;
    project.add_app("app", &["--quorum", "1", "--deadline", "1s"]).await;
    project.submit(&["app", "--count", "1"]).await;
    let (mut slow, late) = next_copy(&project, "slow").await;
    let (mut quick, replacement) = next_copy(&project, "quick").await;
    assert_eq!(replacement.workunit, late.workunit);
    assert_eq!(text(text(&slow.contact(0).await.xml, "result_abort_if_not_started"), "name"), late.name);
    quick.deliver(&replacement, b"answer").await;
    assert_close(project.settled().await.progress.unwrap().credit, CREDIT);

    for exit_status in [0, 0, 194] {
        slow.compute(&late, b"answer").await.unwrap();
        slow.end(&late, exit_status, "");
        slow.contact(0).await;
        assert!(slow.ended.is_empty());
        assert_close(project.settled().await.progress.unwrap().credit, 2.0 * CREDIT);
    }
    assert_close(text(&slow.contact(0).await.xml, "user_total_credit").parse().unwrap(), CREDIT);
    project.finish().await;
}

#[tokio::test]
async fn a_job_fails_past_its_error_limit() {
    let project = Project::up(&[]).await;
    project.add_app("app", &["--max-errors", "1"]).await;
    let batch = project.submit(&["app", "--count", "1"]).await.to_string();
    let (mut honest, task) = next_copy(&project, "honest").await;
    honest.deliver(&task, b"answer").await;
    // One claims a success and uploads nothing. The other fails, with bytes that Postgres would refuse.
    for (volunteer, exit_status, stderr) in [("empty", 0, ""), ("broken", 1, "a\0b &#0; &#255;")] {
        let (mut host, task) = next_copy(&project, volunteer).await;
        host.end(&task, exit_status, stderr);
        host.contact(0).await;
    }
    assert!(project.refused(&["batch", "wait", &batch]).await.contains("1 of 1 jobs failed"));
    assert_eq!(project.settled().await.progress.unwrap().credit, 0.0);
    assert!(Host::of(project.url(), "next").await.contact(1).await.tasks.is_empty());
    assert_eq!(project.run(&["batch", "fetch", &batch]).await["files"], 0);
    project.finish().await;
}

#[tokio::test]
async fn an_owned_fleet_reaches_a_quorum_across_hosts() {
    let project = Project::up(&[]).await;
    project.add_app("app", &["--distinct", "host"]).await;
    let batch = project.submit(&["app", "--count", "1"]).await;
    for output in ["one", "another", "one"] {
        let (mut host, task) = next_copy(&project, "owner").await;
        host.deliver(&task, output.as_bytes()).await;
        assert!(host.contact(1).await.tasks.is_empty());
    }
    until("the job is done", async || project.batch(batch).await.progress.unwrap().done == 1).await;
    project.run(&["batch", "fetch", &batch.to_string(), "--out", "out"]).await;
    assert_eq!(project.read("out/0/out"), "one");
    assert_close(project.settled().await.progress.unwrap().credit, 2.0 * CREDIT);
    project.finish().await;
}
