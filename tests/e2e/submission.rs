//! Making batches.

use std::process::Stdio;

use muster::server::Role;
use muster_proto::Job;
use muster_tests::{
    host::Host,
    project::{Project, end},
    until,
};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

async fn workunits(project: &Project) -> i64 {
    sqlx::query_scalar("SELECT count(*) FROM workunit").fetch_one(&mut project.database().await).await.unwrap()
}

#[tokio::test]
async fn a_bad_submission_is_refused_whole_and_says_why() {
    let project = Project::cluster(1).await;
    project.add_app("app", &[]).await;
    for (args, why) in [
        (&["nothing", "--count", "1"][..], "no app \"nothing\""),
        (&["app", "--count", "0"], "at least one job"),
        (&["app", "--count", "1", "--queue", "root"], "no leaf queue \"root\""),
        (&["app", "--from", "missing"], "missing"),
    ] {
        let message = project.refused(&[&["submit"], args].concat()).await;
        assert!(message.contains(why), "{message}");
    }
    let named = |name: String| Job { name, ..Job::default() };
    for (last, why) in [
        (named("7".into()), "two jobs are named \"7\""),
        (named("5999".into()), "two jobs are named \"5999\""),
        (named("../up".into()), "is not allowed"),
        (Job { args: vec!["a<b".into()], ..named("x".into()) }, "job \"x\": the argument \"a<b\" has a '<'"),
        (Job::default(), "job 6000: either every job has a name"),
        (Job { inputs: vec![vec![0; 32].into()], ..named("x".into()) }, "has not been uploaded"),
    ] {
        let jobs = (0..6000).map(|n| named(n.to_string())).chain([last]).collect();
        let status = project.submit_jobs("app", jobs).await.unwrap_err();
        assert!(status.message().contains(why), "{status}");
    }
    assert_eq!(project.run(&["batch", "list"]).await, json!([]));
    until("nothing is left of them", async || workunits(&project).await == 0).await;
    project.finish().await;
}

#[tokio::test]
async fn a_submission_that_is_cut_off_and_run_again_leaves_one_whole_batch() {
    let mut project = Project::cluster(1).await;
    project.add_app("app", &[]).await;
    let rows = String::from_iter((0..40_000).map(|n| format!("job-{n},{n}\n")));
    let (command, file) = (["submit", "app", "--from", "-"], format!("name,arg\n{rows}"));
    let feed = async |project: &Project, bytes: usize| {
        let mut child =
            project.muster(&command).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        child.stdin.as_mut().unwrap().write_all(&file.as_bytes()[..bytes]).await.unwrap();
        child
    };
    let totals = async |project: &Project| {
        Vec::from_iter(
            project.run(&["batch", "list"]).await.as_array().unwrap().iter().map(|batch| batch["total"].clone()),
        )
    };

    // Half way, first the command dies and then the api.
    for api_dies in [false, true] {
        let child = feed(&project, file.len() / 2).await;
        until("part is stored", async || workunits(&project).await >= 10_000).await;
        assert!(Host::of(project.url(), "volunteer").await.contact(1).await.tasks.is_empty());
        if api_dies {
            project.kill(Role::Api, 0).await;
            assert!(!child.wait_with_output().await.unwrap().status.success());
            project.start(Role::Api, 0).await;
        } else {
            end(child, Signal::KILL).await;
            until("that part is discarded", async || workunits(&project).await == 0).await;
        }
        assert_eq!(totals(&project).await, Vec::<Value>::new());
    }

    // The batch is made, but the command dies before it hears so: the api is kept waiting for the feeder.
    project.signal(Role::Feeder, 0, Signal::STOP);
    let mut child = feed(&project, file.len()).await;
    drop(child.stdin.take());
    until("the batch is made", async || totals(&project).await == [40_000]).await;
    end(child, Signal::KILL).await;
    project.signal(Role::Feeder, 0, Signal::CONT);

    // Only once it has been heard is the same command a new submission.
    for want in [&[40_000][..], &[40_000, 40_000]] {
        let mut child =
            project.muster(&command).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        // A repeat is answered without being read to its end.
        let _ = child.stdin.take().unwrap().write_all(file.as_bytes()).await;
        assert!(child.wait().await.unwrap().success());
        assert_eq!(totals(&project).await, want);
    }
    let keyed = ["app", "--count", "1", "--key", "once"];
    assert_eq!(project.submit(&keyed).await, project.submit(&keyed).await);
    project.finish().await;
}

#[tokio::test]
async fn files_and_folders_give_each_job_its_inputs_and_arguments() {
    let project = Project::up(&[]).await;
    project.add_app("app", &["--input", "model", "--input", "data", "--", "--fast"]).await;
    for (name, content) in [
        ("sheets/model.bin", "m"),
        ("sheets/a, b.txt", "a"),
        ("runs/Zürich/model", "m"),
        ("runs/Zürich/data", "a"),
        ("runs/.DS_Store", ""),
    ] {
        project.write(name, content);
    }
    project.write("sheets/clean.csv", "name,data,model,arg\nZürich,\"a, b.txt\",model.bin,x y\n");
    project.write(
        "sheets/saved.csv",
        "\u{feff}Runs of May;;;\r\n;;;\r\nModel;DATA;Name;Arg\r\nmodel.bin;a, b.txt;Zürich;x y\r\n\r\n",
    );
    project.write(
        "sheets/jobs.jsonl",
        r#"{"name": "Zürich", "inputs": {"data": "a, b.txt", "model": "model.bin"}, "args": ["x y"]}"#,
    );
    let mut host = Host::of(project.url(), "volunteer").await;
    for source in [&["sheets/clean.csv"][..], &["sheets/saved.csv"], &["sheets/jobs.jsonl"], &["runs", "--", "x y"]] {
        let batch = project.submit(&[&["app", "--from"], source].concat()).await.to_string();
        let task = host.take_one().await;
        assert_eq!(task.command_line, "--fast &quot;x y&quot;");
        for (input, want) in task.inputs.iter().zip(["m", "a"]) {
            assert_eq!(host.http.get(&input.url).await.unwrap(), want);
        }
        assert_eq!(project.run(&["batch", "logs", &batch]).await["job"], "Zürich");
    }
    project.write("sheets/bad.csv", "name,data,model\n\none,model.bin,model.bin\ntwo,gone.txt,model.bin\n");
    let message = project.refused(&["submit", "app", "--from", "sheets/bad.csv"]).await;
    assert!(message.contains("sheets/bad.csv: line 4: the input \"data\" is not a file: sheets/gone.txt"), "{message}");
    assert_eq!(project.run(&["status"]).await["workunits"]["total"], 4);
    project.finish().await;
}
