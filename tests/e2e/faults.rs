//! Faults in the middle of a run.

use muster::server::Role;
use muster_tests::{eventually, host::Host, program, project::Project, until};

use crate::lifecycle::next_copy;

#[tokio::test]
async fn every_promise_holds_through_one_round_of_the_fault_suite() {
    let run = tokio::process::Command::new(program("muster-faults"))
        .args(["--seed", "1", "--faults", "25", "--workunits", "2000"])
        .output()
        .await
        .unwrap();
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
}

#[tokio::test]
async fn work_goes_on_without_one_replica_of_each_service() {
    let mut project = Project::cluster(2).await;
    for (role, _) in muster_tests::project::everyone(1) {
        project.kill(role, 0).await;
    }
    project.add_app("app", &["--quorum", "1"]).await;
    project.submit(&["app", "--count", "5"]).await;
    Host::of(project.url(), "volunteer").await.work(5).await;
    assert_eq!(project.settled().await.progress.unwrap().done, 5);
    project.finish().await;
}

#[tokio::test]
async fn the_length_of_an_outage_is_added_to_deadlines() {
    let mut project = Project::cluster(1).await;
    project.add_app("app", &["--quorum", "1", "--deadline", "1h", "--runtime", "1s"]).await;
    project.apply_policy(muster_tests::NO_GROWTH).await;
    let batch = project.submit(&["app", "--count", "1201"]).await;
    let mut hosts = Vec::new();
    for _ in 0..3 {
        let host = hosts.push_mut(Host::of(project.url(), "volunteer").await);
        assert_eq!(host.contact(400).await.tasks.len(), 400);
    }
    let overdue = hosts[0].take_one().await;
    project.kill(Role::Gateway, 0).await;
    // As if three hours had passed since, and one task had been late already.
    let sql = "UPDATE uptime SET seen_at = now() - interval '3 hours';
        UPDATE result SET sent_at = sent_at - interval '3 hours', deadline = deadline - interval '3 hours';
        UPDATE result SET deadline = deadline - interval '2 hours' WHERE id = (SELECT id FROM result ORDER BY sent_at DESC LIMIT 1);
        INSERT INTO transition_due (workunit_id, sweep_at) SELECT min(id), now() FROM workunit RETURNING ''";
    project.query(sql).await;
    project.settled().await;
    assert_eq!(project.batch(batch).await.progress.unwrap().running_copies, 1201);

    project.start(Role::Gateway, 0).await;
    until("the late task times out", async || project.batch(batch).await.progress.unwrap().running_copies < 1201).await;
    let before = hosts[2].tasks[0].deadline;
    hosts[2].http = Default::default();
    let told = hosts[2].contact(0).await.tasks;
    assert!(told.len() == 400 && told.iter().all(|task| (before - 2..before + 240).contains(&task.deadline)));
    let others = Host::of(project.url(), "other").await.wait_for_one().await;
    assert_eq!(
        (others.workunit, project.batch(batch).await.progress.unwrap().running_copies),
        (overdue.workunit, 1201)
    );
    project.finish().await;
}

#[tokio::test]
async fn reports_are_taken_while_redis_is_down() {
    let mut project = Project::cluster(1).await;
    project.add_app("app", &["--quorum", "1"]).await;
    project.submit(&["app", "--count", "2"]).await;
    let (mut host, task) = next_copy(&project, "volunteer").await;

    project.backends().stop_redis().await;
    host.compute(&task, b"answer").await.unwrap();
    let reply = host.contact(1).await;
    assert!(host.ended.is_empty() && reply.xml.contains("Reports are still taken"), "{}", reply.xml);
    assert_eq!(project.settled().await.progress.unwrap().done, 1);

    project.backends().start_redis().await.unwrap();
    assert_eq!(eventually("work flows again", async || host.contact(1).await.tasks.pop()).await.command_line, "1");
    project.finish().await;
}

#[tokio::test]
async fn an_outage_is_told_in_terms_that_clients_retry() {
    let mut project = Project::cluster(1).await;
    project.add_app("app", &["--input", "in"]).await;
    project.write_inputs("inputs", 1);
    project.submit(&["app", "--from", "inputs"]).await;
    let mut host = Host::of(project.url(), "volunteer").await;
    let task = host.take_one().await;

    for role in [Role::Scheduler, Role::Api] {
        project.kill(role, 0).await;
    }
    let reply = host.http.post(&host.scheduler, host.request(1)).await.unwrap();
    assert!(reply.contains("<project_is_down/>") && reply.contains("<request_delay>"), "{reply}");
    assert!(task.outputs[0].upload(&host.http, b"answer", 0).await.unwrap_err().to_string().contains("503"));
    assert!(host.http.get(&task.inputs[0].url).await.unwrap_err().to_string().contains("503"));

    for role in [Role::Scheduler, Role::Api] {
        project.start(role, 0).await;
    }
    until("transfers work again", async || host.compute(&task, b"answer").await.is_ok()).await;
    project.finish().await;
}
