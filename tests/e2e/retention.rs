//! Files go when nothing needs them, and history after its batch is retired.

use std::time::{Duration, SystemTime};

use muster_model::Digest;
use muster_tests::{host::Host, project::Project, until};

use crate::{CREDIT, assert_close};

const EAGER: &str = "retention: {delete_delay: 0s, unused_files: 2s, purge_after: 0s, orphans: 8s}";

fn files(project: &Project, folder: &str) -> Vec<std::path::PathBuf> {
    let inside =
        |folder: &std::path::Path| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    Vec::from_iter(
        inside(&project.path("project/data/files").join(folder)).flat_map(|folder| Vec::from_iter(inside(&folder))),
    )
}

#[tokio::test]
async fn a_shared_input_outlives_the_first_batch_and_goes_after_the_second() {
    let project = Project::cluster(1).await;
    project.apply_policy(EAGER).await;
    project.add_app("app", &["--input", "in"]).await;
    let (shared, own) = (vec![1; 5000], vec![2; 50]);
    [("first/shared", &shared), ("first/own", &own), ("second/shared", &shared)]
        .into_iter()
        .for_each(|(path, content)| project.write(path, content));
    let (first, second) = (
        project.submit(&["app", "--from", "first", "--priority", "1"]).await,
        project.submit(&["app", "--from", "second"]).await,
    );
    let stored = async || project.query("SELECT count(*)::text FROM file").await;
    let run = async |tasks| {
        for name in ["one", "two"] {
            let mut host = Host::of(project.url(), name).await;
            for task in host.contact(tasks).await.tasks {
                host.deliver(&task, &[7; 5000]).await;
            }
        }
    };
    run(2).await;
    // Of each job's two outputs only the canonical one stays, and of the files the program and the shared input.
    until("what only the first needed is gone", async || {
        stored().await == "2" && files(&project, "outputs").len() == 2
    })
    .await;
    assert_eq!(files(&project, "inputs").len(), 1);
    run(1).await;
    until("the shared input is gone", async || stored().await == "1" && files(&project, "inputs").is_empty()).await;
    for (batch, outputs) in [(first, 2), (second, 1)] {
        assert_eq!(project.say(&format!("batch fetch {batch}")).await["files"], outputs);
    }

    let again = project.submit(&["app", "--from", "second"]).await;
    assert_eq!(files(&project, "inputs").len(), 1);
    project.say(&format!("batch cancel {again}")).await;
    until("a cancelled batch lets go too", async || files(&project, "inputs").is_empty()).await;
    project.finish().await;
}

/// The jobs in each file of the archive.
fn archived(project: &Project) -> Vec<Vec<serde_json::Value>> {
    let read = |path| {
        let lines = flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap());
        std::io::read_to_string(lines).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    files(project, "archive").into_iter().map(read).collect()
}

#[tokio::test]
async fn history_is_archived_and_purged_and_a_late_report_is_acknowledged() {
    let project = Project::cluster(1).await;
    project.apply_policy(EAGER).await;
    project.add_app("app", &["--quorum", "1"]).await;
    let batch = project.submit(&["app", "--count", "450"]).await;
    let (mut late, mut host) = (Host::of(project.url(), "late").await, Host::of(project.url(), "volunteer").await);
    let task = late.take_one().await;
    late.compute(&task, &[7; 5000]).await.unwrap();
    project.query("UPDATE result SET deadline = now() RETURNING ''").await;
    until("all are done", async || {
        host.work(99).await.tasks.is_empty() && project.settled().await.progress.unwrap().done == 450
    })
    .await;
    let credit = project.settled().await.progress.unwrap().credit;
    assert!(credit > CREDIT);

    project.say(&format!("batch retire {batch}")).await;
    let rows = "SELECT ((SELECT count(*) FROM workunit) + (SELECT count(*) FROM result) + (SELECT count(*) FROM output) + (SELECT count(*) FROM ledger) + (SELECT count(*) FROM lane) + (SELECT count(*) FROM completion))::text";
    until("it is purged", async || {
        assert_eq!(project.say("audit").await["clean"], true);
        project.query(rows).await == "0"
    })
    .await;
    let jobs = archived(&project).concat();
    let archived: i64 = jobs
        .iter()
        .flat_map(|job| job["results"].as_array().unwrap())
        .filter_map(|copy| copy["ledger"][0]["amount"].as_i64())
        .sum();
    assert_eq!((jobs.len(), files(&project, "outputs").len()), (450, 0));
    assert_close(archived as f64 / 1e6, credit);

    assert!(late.contact(0).await.xml.contains("<result_ack>") && late.ended.is_empty());
    let shown = project.say(&format!("batch show {batch}")).await;
    assert_eq!(
        (&shown["state"], &shown["workunits"]["done"], &shown["credit"]["total"]),
        (&"purged".into(), &450.into(), &credit.into())
    );
    project.deny(&format!("batch logs {batch}"), "only its totals").await;
    project.finish().await;
}

#[tokio::test]
async fn what_a_retry_replaced_is_cleared_and_archived_in_stretches() {
    const JOBS: usize = 5100;
    let project = Project::up(&[]).await;
    project.add_app("app", &["--quorum", "1", "--max-errors", "1"]).await;
    let batch = project.submit(&["app", "--count", &JOBS.to_string()]).await;
    // Hosts would be shut out long before they had failed so many.
    Host::of(project.url(), "volunteer").await.contact(0).await;
    project
        .execute(
            "UPDATE workunit SET state = 'too_many_errors', wanted = 0, holders = '{1}';
            INSERT INTO result (id, nonce, batch_id, queue_id, version_id, work, slots, peak_flops, ledger, deadline,
                volunteer_id, host_id, state, exit_status, reported_at, stderr)
            SELECT id * 1000, 0, batch_id, queue_id, 1, fpops, 1, 4e9, 'cpu', now(), 1, 1, 'error', 1, now(), 'a log' FROM workunit;
            INSERT INTO failure SELECT batch_id, id FROM result;
            UPDATE batch SET failed = total, state = 'finished'",
        )
        .await;
    assert_eq!(project.say(&format!("batch retry {batch}")).await["workunits"]["failed"], 0);
    assert_eq!(project.query("SELECT count(*)::text FROM change_log WHERE action LIKE 'retry %'").await, "1");

    project.say(&format!("batch cancel {batch}")).await;
    project.say(&format!("batch retire {batch}")).await;
    until("the logs are gone", async || project.query("SELECT count(stderr)::text FROM result").await == "0").await;
    project.apply_policy(EAGER).await;
    until("it is purged", async || project.query("SELECT count(*)::text FROM workunit").await == "0").await;
    let stretches = archived(&project);
    assert!(stretches.iter().all(|jobs| jobs.len() < JOBS));
    let retried = stretches.iter().flatten().filter(|job| job["state"] == "retried").count();
    assert_eq!((retried, stretches.concat().len()), (JOBS, 2 * JOBS));
    project.finish().await;
}

#[tokio::test]
async fn old_orphans_are_swept_and_nothing_else() {
    let project = Project::up(&[]).await;
    project.add_app("app", &["--quorum", "1", "--input", "in"]).await;
    project.write("inputs/needed", [1; 5000]);
    project.say("submit app --from inputs").await;
    let mut host = Host::of(project.url(), "volunteer").await;
    let task = host.take_one().await;
    host.deliver(&task, &[7; 5000]).await;
    let orphans = [
        format!("inputs/00/{}", "00".repeat(32)),
        format!("outputs/00/{}.0", task.outputs[0].name),
        format!("partial/{}/0", task.outputs[0].name),
    ];
    let others = [format!("inputs/{0:.2}/{0}", hex::encode(Digest::of(b"new").sha256)), "outputs/00/notes.txt".into()];
    let path = |key: &String| project.path("project/data/files").join(key);
    for key in orphans.iter().chain(&others) {
        project.write(&format!("project/data/files/{key}"), "left behind");
    }
    std::fs::File::open(path(&others[0])).unwrap().set_modified(SystemTime::now() + Duration::from_secs(3600)).unwrap();
    project.apply_policy("retention: {orphans: 1s}").await;
    until("the orphans are gone", async || !orphans.iter().any(|key| path(key).exists())).await;
    assert!(others.iter().all(|key| path(key).exists()));
    project.finish().await;
}
