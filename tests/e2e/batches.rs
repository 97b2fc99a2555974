//! Following and managing batches.

use std::process::Stdio;

use muster_proto::{AppendJobsRequest, Job, JobState, WatchCompletionsRequest, WatchDemandRequest};
use muster_tests::{
    host::{Host, text},
    project::Project,
    until,
};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::lifecycle::next_copy;

#[tokio::test]
async fn submit_and_wait_say_why_the_fleet_cannot_finish() {
    let project = Project::up(&[]).await;
    project.add_app("app", &["--memory", "8GiB"]).await;
    let said = async |args: &[&str]| String::from_utf8(project.try_run(args).await.stderr).unwrap();
    assert!(said(&["submit", "app", "--count", "1"]).await.contains("No host has made contact"));

    let mut host = Host { platform: "windows_x86_64", ..Host::of(project.url(), "first").await };
    host.contact(0).await;
    assert!(said(&["batch", "show", "1"]).await.contains("No attached host can run a version of app"));
    let mut host = Host { memory_bytes: 1 << 30, ..Host::of(project.url(), "first").await };
    host.contact(0).await;
    assert!(said(&["batch", "show", "1"]).await.contains("8192 MiB of memory"));
    host.memory_bytes = 16 << 30;
    let task = host.take_one().await;
    host.deliver(&task, b"answer").await;
    assert!(said(&["submit", "app", "--count", "1"]).await.contains("only 1 can run these jobs"));

    let mut waiting =
        project.muster(&["batch", "wait", "1"]).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let told = BufReader::new(waiting.stderr.as_mut().unwrap()).lines().next_line().await.unwrap().unwrap();
    assert!(
        told.contains("quorum of 2") && told.contains("--distinct host") && told.contains("another account"),
        "{told}"
    );
    let (mut second, _) = next_copy(&project, "second").await;
    second.contact(1).await;
    for task in second.tasks.clone() {
        second.deliver(&task, b"answer").await;
    }
    assert!(waiting.wait().await.unwrap().success());
    assert_eq!(said(&["batch", "show", "2"]).await, "");
    project.finish().await;
}

#[tokio::test]
async fn failures_are_shown_retried_and_streamed_in_a_resumable_order() {
    let project = Project::up(&[]).await;
    project.add_app("app", &["--quorum", "1", "--max-errors", "1"]).await;
    let id = project.submit(&["app", "--count", "4"]).await;
    let batch = id.to_string();
    let api = project.api().await;
    let watch = async |resume_token: &str| {
        let request = WatchCompletionsRequest { batch_id: id, resume_token: resume_token.into() };
        let (mut stream, mut seen, mut token) =
            (api.jobs().watch_completions(request).await.unwrap().into_inner(), Vec::new(), String::new());
        while let Some(message) = stream.message().await.unwrap() {
            seen.extend(message.jobs.iter().map(|job| (job.number, job.state())));
            token = message.resume_token;
        }
        seen.sort();
        (seen, token)
    };

    let mut first = Host::of(project.url(), "first").await;
    let tasks = first.contact(4).await.tasks;
    for task in &tasks {
        match &*task.command_line {
            "0" | "1" => first.compute(task, b"answer").await.unwrap(),
            _ => first.end(task, 3, "out of \u{1b}[2Jluck"),
        }
    }
    first.contact(0).await;
    project.settled().await;
    assert!(project.run(&["batch", "show", &batch]).await["estimated_finish"].is_string());
    let fail_again = async {
        for exit_status in [3, 196] {
            let (mut host, task) = next_copy(&project, &format!("host-{exit_status}")).await;
            host.end(&task, exit_status, "");
            host.contact(0).await;
            project.settled().await;
        }
    };
    let ((seen, token), ()) = tokio::join!(watch(""), fail_again);
    assert_eq!(seen, [(0, JobState::Done), (1, JobState::Done), (2, JobState::Failed), (3, JobState::Failed)]);

    let shown = project.run(&["batch", "show", &batch]).await;
    let causes = Vec::from_iter(
        shown["failures"].as_array().unwrap().iter().map(|group| json!([group["cause"], group["copies"]])),
    );
    assert_eq!(causes, [json!(["exit status 3", 3]), json!(["over its disk limit", 1])]);
    for (args, copies) in [(&["--failed"][..], 4), (&[], 6), (&["2"], 2)] {
        let logs = project.muster(&[&["batch", "logs", &batch], args].concat()).output().await.unwrap().stdout;
        let logs = String::from_utf8(logs).unwrap();
        assert!(logs.matches(" on host ").count() == copies && logs.contains("| out of \u{fffd}[2Jluck"), "{logs}");
    }

    assert_eq!(
        project.run(&["batch", "retry", &batch]).await["workunits"],
        json!({"total": 4, "done": 2, "failed": 0, "cancelled": 0})
    );
    for task in first.contact(4).await.tasks {
        first.deliver(&task, b"second try").await;
    }
    assert_eq!(watch(&token).await.0, [(2, JobState::Done), (3, JobState::Done)]);
    assert_eq!(watch("1").await.0.len(), 3);
    assert_eq!(project.run(&["batch", "wait", &batch]).await["failures"], json!([]));
    project.finish().await;
}

#[tokio::test]
async fn priority_orders_a_submitters_batches_and_cancel_stops_one() {
    let project = Project::up(&[]).await;
    project.add_app("app", &["--quorum", "1"]).await;
    let low = project.submit(&["app", "--count", "50", "--", "low"]).await.to_string();
    project.submit(&["app", "--count", "50", "--priority", "5", "--", "high"]).await;
    let mut host = Host::of(project.url(), "volunteer").await;
    for want in ["high 0", "high 1", "high 2"] {
        assert_eq!(host.take_one().await.command_line, want);
    }
    project.run(&["batch", "set", &low, "--priority", "9"]).await;
    let (done, running, late) = (host.take_one().await, host.take_one().await, host.take_one().await);
    assert_eq!(late.command_line, "low 2");
    host.deliver(&done, b"answer").await;
    project.settled().await;

    project.run(&["batch", "extend", &low, "--by", "1d"]).await;
    let told = host.clone().contact(0).await.tasks;
    assert_eq!(Vec::from_iter(told.iter().map(|task| (task.deadline - running.deadline + 60) / 3600)), [24, 24]);
    host.sequence += 1;
    assert!(host.contact(0).await.tasks.is_empty());

    assert!(project.refused(&["batch", "retire", &low]).await.contains("is running"));
    project.run(&["batch", "cancel", &low]).await;
    let reply = host.deliver(&late, b"too late").await;
    assert_eq!(text(text(&reply.xml, "result_abort"), "name"), running.name);
    host.end(&running, 202, "");
    assert_eq!(host.take_one().await.command_line, "high 3");
    project.settled().await;
    let shown = project.run(&["batch", "show", &low]).await;
    assert_eq!(shown["workunits"], json!({"total": 50, "done": 1, "failed": 0, "cancelled": 49}));
    assert_eq!((&shown["running_copies"], &shown["failures"]), (&json!(0), &json!([])));
    assert!(project.refused(&["batch", "wait", &low]).await.contains("was cancelled"));
    assert!(project.refused(&["batch", "retry", &low]).await.contains("cannot be retried"));
    assert_eq!(project.run(&["batch", "fetch", &low]).await["files"], 1);
    project.finish().await;
}

#[tokio::test]
async fn fetch_resumes_and_spares_other_files_and_retire_deletes() {
    let project = Project::up(&[]).await;
    project.add_app("app", &["--quorum", "1"]).await;
    let batch = project.submit(&["app", "--count", "3"]).await.to_string();
    let (mut host, large) = (Host::of(project.url(), "volunteer").await, "0123456789".repeat(300_000));
    for output in [&*large, "", "small"] {
        let task = host.take_one().await;
        host.deliver(&task, output.as_bytes()).await;
    }
    project.run(&["batch", "wait", &batch]).await;
    let fetch = ["batch", "fetch", &batch, "--out", "out"];
    let unfinished = format!("out/0/.out.{:.16}", hex::encode(muster_model::Digest::of(large.as_bytes()).sha256));
    // A start that is wrong shows that the rest is all that is sent.
    project.write(&unfinished, "wrong");
    assert!(project.refused(&fetch).await.contains("SHA-256"));
    project.write(&unfinished, &large[..1_234_567]);
    assert_eq!(project.run(&fetch).await["files"], 3);
    assert!([0, 1, 2].map(|job| project.read(&format!("out/{job}/out"))) == [&*large, "", "small"]);

    project.write("out/2/out", "mine!");
    assert!(project.refused(&fetch).await.contains("out/2/out has other content"));
    assert_eq!(project.read("out/2/out"), "mine!");
    let again = project.run(&[&fetch[..], &["--overwrite"]].concat()).await;
    assert_eq!((&again["files"], &again["already_there"]), (&json!(1), &json!(2)));

    let credit = project.settled().await.progress.unwrap().credit;
    assert_eq!(project.run(&["batch", "retire", &batch]).await["state"], "retired");
    assert!(project.refused(&["batch", "fetch", &batch]).await.contains("retired"));
    until("the large output is deleted", async || !project.path("project/data/files/outputs").exists()).await;
    until("so is the log", async || project.run(&["batch", "logs", &batch, "0"]).await["stderr"] == "").await;
    assert_eq!(project.settled().await.progress.unwrap().credit, credit);
    project.finish().await;
}

#[tokio::test]
async fn a_work_generator_keeps_an_open_batch_topped_up() {
    let project = Project::up(&[]).await;
    project.add_app("app", &["--quorum", "1"]).await;
    let batch_id = project.submit(&["app", "--open"]).await;
    let (api, batch) = (project.api().await, batch_id.to_string());
    let mut demand =
        api.batches().watch_demand(WatchDemandRequest { batch_id, low_water: 3 }).await.unwrap().into_inner();
    let mut low = async || demand.message().await.unwrap().map(|low| (low.waiting, low.total));
    assert_eq!(low().await, Some((0, 0)));

    let append = AppendJobsRequest { batch_id, jobs: vec![Job::default(); 4], request_id: "first".into() };
    for _ in 0..2 {
        assert_eq!(
            api.batches()
                .append_jobs(append.clone())
                .await
                .unwrap()
                .into_inner()
                .batch
                .unwrap()
                .progress
                .unwrap()
                .total,
            4
        );
    }
    let mut host = Host::of(project.url(), "volunteer").await;
    for task in host.contact(4).await.tasks {
        host.deliver(&task, b"answer").await;
    }
    assert_eq!(low().await, Some((0, 4)));
    project.settled().await;
    assert_eq!(project.run(&["batch", "append", &batch, "--count", "1"]).await["state"], "running");
    assert_eq!(low().await, Some((1, 5)));
    let task = host.take_one().await;
    assert_eq!(task.command_line, "4");
    host.deliver(&task, b"answer").await;
    project.settled().await;

    assert_eq!(project.run(&["batch", "close", &batch]).await["state"], "finished");
    while low().await.is_some() {}
    assert!(project.refused(&["batch", "append", &batch, "--count", "1"]).await.contains("not open"));
    project.finish().await;
}
