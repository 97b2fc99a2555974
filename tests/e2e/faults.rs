//! Faults in the middle of a run.

use clap::ValueEnum;
use muster::server::Role;
use muster_tests::{
    eventually,
    fleet::{Fleet, Shape},
    host::Host,
    project::Project,
    until,
};

use crate::{CREDIT, assert_close, lifecycle::next_copy};

const JOBS_PER_FAULT: usize = 400;

#[derive(Debug, Clone, Copy)]
enum Fault {
    FlushRedis,
    Kill(Role),
}

/// Runs one batch through every fault in turn. With a second replica, the one that is killed stays dead.
async fn survive_every_fault(replicas: u8) {
    let mut project = Project::cluster(replicas).await;
    let kills = Role::value_variants().iter().map(|&role| Fault::Kill(role));
    let faults: Vec<Fault> = [Fault::FlushRedis].into_iter().chain(kills).chain([Fault::FlushRedis]).collect();
    let jobs = JOBS_PER_FAULT * (faults.len() + 1);
    project.add_app("app", &["--input", "in", "--fixed-credit", &CREDIT.to_string()]).await;
    project.write_inputs("inputs", jobs);
    let batch = project.submit(&["app", "--from", "inputs"]).await.to_string();
    let fleet = Fleet::enrol(project.url(), Shape { volunteers: 5, hosts: 20, ..Shape::default() }).await;

    let sabotage = async {
        for (step, fault) in (1..).zip(faults) {
            let progress = || {
                let record = fleet.record.borrow();
                (record.sent, record.latencies.len() + record.errors.values().sum::<usize>())
            };
            until("the run has come this far", async || progress().0 >= step * JOBS_PER_FAULT * 3 / 2).await;
            assert!(fleet.record.borrow().acknowledged < 2 * jobs, "the run ended before {fault:?}");
            match fault {
                Fault::FlushRedis => {
                    let mut redis =
                        redis::Client::open(&*project.env["MUSTER_REDIS_URL"]).unwrap().get_connection().unwrap();
                    redis::cmd("FLUSHALL").exec(&mut redis).unwrap();
                }
                Fault::Kill(role) => {
                    project.kill(role, 0).await;
                    if replicas == 1 {
                        let exchanges = progress().1;
                        until("the fleet has felt the loss", async || progress().1 > exchanges + 16).await;
                        project.start(role, 0).await;
                    }
                }
            }
        }
    };
    tokio::join!(fleet.run(2 * jobs), sabotage);

    let shown = project.run(&["batch", "wait", &batch]).await;
    assert_eq!(shown["workunits"], serde_json::json!({"total": jobs, "done": jobs, "failed": 0, "cancelled": 0}));
    assert_eq!(fleet.record.borrow().acknowledged, 2 * jobs);
    let progress = project.settled().await.progress.unwrap();
    assert_close(progress.credit, 2.0 * jobs as f64 * CREDIT);
    assert_eq!(progress.running_copies, 0);
    project.finish().await;
}

#[tokio::test]
async fn a_batch_survives_a_flush_and_the_restart_of_each_service() {
    survive_every_fault(1).await;
}

#[tokio::test]
async fn a_batch_survives_a_flush_and_the_loss_of_one_replica_of_each_service() {
    survive_every_fault(2).await;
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
