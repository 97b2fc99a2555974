//! What the stock client does with plan classes, its own programs, sticky files, trickles, aborts and transfers.

use muster_proto::BatchState;
use muster_tests::{project::Project, stock::StockClient};

use crate::stock_client::drive;

/// Runs a command that makes a batch, and waits until that has ended well.
async fn finish(project: &Project, client: &StockClient, command: &str) -> i64 {
    let batch = project.say(command).await["id"].as_i64().unwrap();
    drive(command, &[client], async || project.batch(batch).await.state() == BatchState::Finished).await;
    project.say(&format!("batch wait {batch}")).await;
    batch
}

async fn output(project: &Project, batch: i64, path: &str) -> String {
    project.say(&format!("batch fetch {batch} --out {batch}")).await;
    project.read(&format!("{batch}/{path}"))
}

fn stored(client: &StockClient, name: &str) -> std::path::PathBuf {
    std::fs::read_dir(client.dir.join("projects")).unwrap().next().unwrap().unwrap().path().join(name)
}

#[tokio::test]
async fn stock_clients_run_threads_keep_sticky_files_and_move_files() {
    let project = Project::up(&[]).await;
    project
        .apply_policy("hosts: {request_delay: 1s}\nplan_classes: {three: {max_threads: 3, nthreads_cmdline: true}}")
        .await;
    project.write("count.sh", "#!/bin/sh\necho $MUSTER_CORES $(cat data) $*");
    project.write("inputs/job", "kept");
    project.say("app add count count.sh --quorum 1 --plan-class three --input data --sticky data --output stdout --output log --optional log").await;
    let mut client = StockClient::attach(&project, "volunteer").await;
    let (name, cores) = (hex::encode(muster_model::Digest::of(b"kept").sha256), async || {
        project.say("host list").await[0]["cpus"].as_u64().unwrap().min(3)
    });
    let mut written = Vec::new();
    for _ in 0..2 {
        let batch = finish(&project, &client, "submit count --from inputs -- exactly").await;
        assert_eq!(output(&project, batch, "job/stdout").await, format!("{} kept exactly\n", cores().await));
        written.push(stored(&client, &name).metadata().unwrap().modified().unwrap());
    }
    assert!(cores().await > 1 && written[0] == written[1]);
    project.apply_policy("retention: {sticky_files: 0s}\nplan_classes: {three: {}}").await;
    drive("the spent file goes", &[&client], async || !stored(&client, &name).exists()).await;

    project.write("notes.txt", "there and back ".repeat(1000));
    finish(&project, &client, "host put 1 notes.txt").await;
    let fetched = finish(&project, &client, "host get 1 notes.txt").await;
    assert!(
        output(&project, fetched, "notes.txt/file").await == project.read("notes.txt")
            && stored(&client, "notes.txt").exists()
    );
    finish(&project, &client, "host delete 1 notes.txt").await;
    drive("the file goes", &[&client], async || !stored(&client, "notes.txt").exists()).await;
    let missing = project.say("host get 1 missing.txt").await["id"].as_i64().unwrap();
    drive("that fails", &[&client], async || project.batch(missing).await.progress.unwrap().failed == 1).await;
    client.stop().await;
    project.finish().await;
}

#[tokio::test]
async fn stock_clients_trickle_both_ways_and_abort_when_told() {
    let project = Project::up(&[]).await;
    project.write("talk.sh", "#!/bin/sh\necho 'a < b' > $MUSTER_OUTBOX/.new; mv $MUSTER_OUTBOX/.new $MUSTER_OUTBOX/hello\nuntil cat $MUSTER_INBOX/* 2>/dev/null; do sleep 1; done");
    project.say("app add talk talk.sh --quorum 1").await;
    let (answered, ignored) =
        (project.submit(&["talk", "--count", "1"]).await, project.submit(&["talk", "--count", "1"]).await);
    let mut client = StockClient::attach(&project, "volunteer").await;
    for batch in [answered, ignored] {
        let message = async || project.say(&format!("batch messages {batch}")).await[0].clone();
        drive("the task speaks", &[&client], async || !message().await.is_null()).await;
        assert_eq!([&message().await["variety"], &message().await["text"]], ["hello", "a < b"]);
    }
    project.run(&["batch", "tell", &answered.to_string(), "0", "carry on & <finish>"]).await;
    project.say(&format!("batch cancel {ignored}")).await;
    drive("both have ended", &[&client], async || {
        project.outcomes(answered).await == ["valid"] && project.outcomes(ignored).await == ["called back"]
    })
    .await;
    assert_eq!(output(&project, answered, "0/stdout").await, "carry on & <finish>\n");
    client.stop().await;
    project.finish().await;
}

const APP_INFO: &str = "<app_info>
<app><name>listed</name></app>
<file_info><name>mine.sh</name><executable/></file_info>
<app_version>
<app_name>listed</app_name><version_num>5</version_num><api_version>7.20.0</api_version>
<file_ref><file_name>mine.sh</file_name><main_program/></file_ref>
</app_version>
</app_info>
";

#[tokio::test]
async fn stock_clients_on_the_anonymous_platform_run_their_own_program() {
    let project = Project::up(&[]).await;
    for app in ["listed", "unlisted"] {
        project.add_app(app, &["--quorum", "1"]).await;
    }
    let mut client = StockClient::attach(&project, "volunteer").await;
    drive("it has called", &[&client], async || project.settled().await.hosts == 1).await;
    client.stop().await;
    project.install("mine.sh", "#!/bin/sh\necho mine $1 > out; touch boinc_finish_called");
    std::fs::rename(project.path("project/scripts/mine.sh"), stored(&client, "mine.sh")).unwrap();
    std::fs::write(stored(&client, "app_info.xml"), APP_INFO).unwrap();
    client.start().await;
    let unlisted = project.submit(&["unlisted", "--count", "1"]).await;
    let listed = finish(&project, &client, "submit listed --count 1").await;
    assert_eq!(
        (output(&project, listed, "0/out").await, project.outcomes(unlisted).await.len()),
        ("mine 0\n".into(), 0)
    );
    client.stop().await;
    project.finish().await;
}
