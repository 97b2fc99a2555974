//! Makes a small project with work in every state, for the upgrade test to keep. Its secrets guard nothing.

use std::path::Path;

use muster::server::Role;
use serde::{Deserialize, Serialize};

use crate::{
    host::{Host, Task},
    project::Project,
    until,
};

/// What its users knew when it was stored.
#[derive(Serialize, Deserialize)]
pub struct Witness {
    pub url: String,
    pub token: String,
    pub workunits: u64,
    pub credit: f64,
    pub account_key: String,
    pub host: i32,
    pub held: Vec<Task>,
    pub finished: i64,
    pub open: i64,
    pub failed: i64,
    pub parked: i64,
}

/// Some are too large for Postgres.
pub fn answer(task: &Task) -> Vec<u8> {
    task.workunit.bytes().cycle().take(if task.inputs.is_empty() { 20 } else { 5000 }).collect()
}

pub async fn work(host: &mut Host, want: usize) {
    for task in host.contact(want).await.tasks {
        host.compute(&task, &answer(&task)).await.unwrap();
    }
    host.contact(0).await;
}

pub async fn store(folder: &Path) {
    let mut project = Project::cluster(1).await;
    project.write("queues.yaml", "root: {queues: {default: {}, small: {maximum: 50 cpu, limits: {initialize: 1}}}}");
    project.say("queue apply queues.yaml").await;
    project.apply_policy("retention: {purge_after: 0s}").await;
    project.install("take.sh", "#!/bin/sh\nexit 1");
    project.add_app("app", &["--max-errors", "1"]).await;
    project.add_app("reads", &["--input", "in"]).await;
    project.add_app("hands", &["--assimilator", "take.sh"]).await;
    project.write("inputs/small", "small");
    project.write("inputs/large", "large".repeat(1000));
    let token = project.say("token create lab --expires 3650d").await["token"].as_str().unwrap().to_owned();
    let (mut first, mut second, mut holder) = (
        Host::of(project.url(), "first").await,
        Host::of(project.url(), "second").await,
        Host::of(project.url(), "holder").await,
    );
    for line in ["team add team", "account set 1 --team 1", "account prefs 1 --resource-share 50"] {
        project.say(line).await;
    }

    let mut ended = Vec::new();
    for args in [
        &["app", "--count", "2"][..],
        &["app", "--count", "2"],
        &["reads", "--from", "inputs"],
        &["hands", "--count", "1"],
    ] {
        ended.push(project.submit(args).await);
        for host in [&mut first, &mut second] {
            work(host, 2).await;
        }
    }
    project.say(&format!("batch retire {}", ended[0])).await;
    until("it is purged", async || project.query("SELECT max(purged)::text FROM batch").await != "0").await;
    project.apply_policy("{}").await;
    project.say(&format!("batch retire {}", ended[1])).await;
    until("the assimilator has failed", async || {
        project.query("SELECT max(faults)::text FROM delivery_due").await.as_str() > "0"
    })
    .await;
    project.kill(Role::Assimilator, 0).await;
    project.query("UPDATE delivery_due SET sweep_at = 'infinity' RETURNING ''").await;

    let failed = project.submit(&["app", "--count", "1"]).await;
    for host in [&mut first, &mut second] {
        let task = host.take_one().await;
        host.end(&task, 3, "bad luck");
        host.contact(0).await;
    }
    let cancelled = project.submit(&["app", "--count", "2"]).await;
    first.take_one().await;
    project.say(&format!("batch cancel {cancelled}")).await;
    project.submit(&["app", "--count", "1"]).await;
    for (host, output) in [(&mut first, b"one"), (&mut second, b"two")] {
        let task = host.take_one().await;
        host.deliver(&task, output).await;
    }
    project.settled().await;

    project.submit(&["reads", "--from", "inputs"]).await;
    work(&mut first, 2).await;
    let held = holder.contact(3).await.tasks;
    held[0].outputs[0].upload(&holder.http, &answer(&held[0]), 0).await.unwrap();
    holder.extra = format!(
        "<msg_from_host>\n<result_name>{}</result_name>\n<time>1</time>\nhalf way\n</msg_from_host>",
        held[0].name
    );
    holder.contact(0).await;
    project.submit(&["app", "--count", "1"]).await;
    second.take_one().await;
    project.query("UPDATE result SET deadline = now() WHERE host_id = 2 AND state = 'in_progress' RETURNING ''").await;
    until("it times out", async || {
        project.query("SELECT count(*)::text FROM result WHERE state = 'timed_out'").await == "1"
    })
    .await;

    // One job waits to be paid, and one to be judged.
    for role in [Role::Credit, Role::Transitioner] {
        until("nothing waits to be judged", async || {
            project.query("SELECT count(*)::text FROM transition_due").await == "0"
        })
        .await;
        project.kill(role, 0).await;
        project.submit(&["app", "--count", "1"]).await;
        for host in [&mut first, &mut second] {
            work(host, 5).await;
        }
    }
    let open = project.submit(&["app", "--count", "2", "--open", "--queue", "small", "--token", &token]).await;
    project.submit(&["app", "--count", "2", "--queue", "small"]).await;

    std::fs::create_dir_all(folder).unwrap();
    project
        .run(&[
            "backup",
            std::path::absolute(folder.join("backup")).unwrap().to_str().unwrap(),
            "--signing-key",
            "none",
        ])
        .await;
    let progress = project
        .api()
        .await
        .project()
        .get_status(muster_proto::GetStatusRequest {})
        .await
        .unwrap()
        .into_inner()
        .progress
        .unwrap();
    let witness = Witness {
        url: project.url().into(),
        token,
        workunits: progress.total,
        credit: progress.credit,
        account_key: holder.account_key,
        host: holder.id,
        held,
        finished: ended[2],
        open,
        failed,
        parked: ended[3],
    };
    std::fs::write(folder.join("witness.json"), serde_json::to_string_pretty(&witness).unwrap() + "\n").unwrap();
    project.finish().await;
}
