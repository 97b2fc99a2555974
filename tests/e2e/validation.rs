//! Validators: the built-in ones, scripts and servers, well and badly behaved.

use std::io::Write;

use muster_tests::{host::Host, project::Project, until};

use crate::{CREDIT, assert_close, docs::python};

/// Has a new volunteer run the next copy for each output, and gives what became of all the batch's copies.
pub async fn run<T: AsRef<[u8]>>(project: &Project, batch: i64, outputs: &[T]) -> Vec<String> {
    for output in outputs {
        let mut host = Host::of(project.url(), &format!("v{}", rand::random::<u64>())).await;
        let task = host.wait_for_one().await;
        host.deliver(&task, output.as_ref()).await;
    }
    project.outcomes(batch).await
}

const DIFFERS: &str = "output differs from another copy's";
const REFUSED: &str = "refused by the validator";

fn gzip(time: u32, content: &[u8]) -> Vec<u8> {
    let mut packer = flate2::GzBuilder::new().mtime(time).write(Vec::new(), flate2::Compression::none());
    packer.write_all(content).and_then(|()| packer.finish()).unwrap()
}

#[tokio::test]
async fn built_in_validators_are_chosen_live_and_can_be_tried() {
    let project = Project::up(&[]).await;
    project.add_app("app", &[]).await;
    let submit = async || project.submit(&["app", "--count", "1"]).await;
    let batch = submit().await;
    assert_eq!(run(&project, batch, &["x 1.0000", "x 1.5"]).await, [DIFFERS; 2]);
    project.say("app set app --tolerance 0.001").await;
    assert_eq!(run(&project, batch, &["x  1.0001"]).await, ["valid", DIFFERS, "valid"]);
    [("a", "1.0"), ("b", "1.0001")].into_iter().for_each(|(name, content)| project.write(name, content));
    assert_eq!(project.say("validator test app a b").await["agree"], true);
    assert_eq!(project.say("validator test a b --validator bytes --api http://127.0.0.1:1").await["agree"], false);

    project.say("app set app --ignore-gzip-headers").await;
    assert_eq!(run(&project, submit().await, &[gzip(1, &[7; 9000]), gzip(2, &[7; 9000])]).await, ["valid"; 2]);
    project.say("app set app --validator any").await;
    assert_eq!(run(&project, submit().await, &["a", "b"]).await, ["valid"; 2]);
    project.say("app set app --validator bytes --unchecked out").await;
    assert_eq!(run(&project, submit().await, &["a", "b"]).await, ["valid"; 2]);

    // The only result of a job at a quorum of 1 is refused, and replaced.
    project.say("app set app --quorum 1 --substring done --reject-if-present").await;
    let batch = submit().await;
    assert_eq!(run(&project, batch, &["a"]).await, [REFUSED]);
    project.say("app set app --substring done").await;
    assert_eq!(run(&project, batch, &["a"]).await, [REFUSED, "valid"]);
    project.deny("app set app --validator numbers --substring done", "no use for a substring").await;
    project.deny("app set app --check-script ../../bin/sh", "folder of scripts").await;
    project.write("program", "");
    project
        .deny(
            &format!("app add own program --check-script check --token {}", project.token("user", "apps").await),
            "admin",
        )
        .await;
    project.finish().await;
}

#[tokio::test]
async fn the_python_validators_judge_and_assign_credit() {
    let project = Project::up(&[]).await;
    project.install("check_root.py", include_str!("../../docs/examples/check_root.py"));
    project
        .add_app("app", &["--quorum", "1", "--check-script", "check_root.py", "--compare-script", "check_root.py"])
        .await;
    let batch = project.submit(&["app", "--count", "1"]).await;
    assert_eq!(
        run(&project, batch, &["nonsense", "0", "1.4142", "1.41421"]).await,
        [REFUSED, DIFFERS, "valid", "valid"]
    );
    assert_eq!(project.say("explain result 1000").await["remark"], "the output is not a number");
    project.write("zero", "0");
    assert_eq!(
        project.say("validator test app zero zero --scripts project/scripts").await["copies"][0]["quality"],
        "suspicious"
    );

    let address = project.address(2, 9000).to_string();
    project.say(&format!("app set app --quorum 2 --validator-server http://{address} --credit validator")).await;
    let batch = project.submit(&["app", "--count", "1"]).await;
    let _server = python(&project, "validator_server.py").await.arg(&address).spawn().unwrap();
    assert_eq!(run(&project, batch, &["1.4142", "nonsense", "1.41421"]).await, ["valid", REFUSED, "valid"]);
    assert_eq!(project.batch(batch).await.progress.unwrap().credit, 25.0);

    // Neither a check script alone nor a server with no Compare lets copies that differ agree.
    for validator in
        ["--check-script check_root.py".into(), format!("--validator-server {}", project.env["MUSTER_API"])]
    {
        project.say(&format!("app set app --credit none {validator}")).await;
        let batch = project.submit(&["app", "--count", "1"]).await;
        assert_eq!(run(&project, batch, &["1", "2", "1"]).await, ["valid", DIFFERS, "valid"]);
    }
    project.finish().await;
}

/// Does as its job's name says until it is mended, and notes each call's arguments and environment.
const MOODY: &str = r#"#!/bin/sh
here=$(dirname "$0")
printf '%s|%s|%s\n' "$1" "$#" "$(env | grep -c MUSTER)" >> "$here/calls"
[ -e "$here/mended" ] && exit 0
case $1 in
    later) exit 3 ;;
    hang) sleep 600 & echo $! >> "$here/children"; wait ;;
    crash) kill -SEGV $$ ;;
    flood) yes ;;
    blame) grep -q overheated "$2" && echo "muster: host-fault" ;;
esac
exit 0
"#;

#[tokio::test]
async fn a_validator_that_misbehaves_on_some_jobs_stalls_no_other_and_loses_nothing() {
    let project = Project::cluster(1).await;
    project.install("moody", MOODY);
    project
        .add_app(
            "app",
            &[
                "--quorum",
                "1",
                "--check-script",
                "moody wu_name files stderr",
                "--validator-timeout",
                "2s",
                "--check-failures",
            ],
        )
        .await;
    let hostile = "$(touch pwned); `id` 'a\" -rf *";
    let jobs = ["hang", "later", "crash", "flood", hostile, "plain"]
        .map(|name| muster_proto::Job { name: name.into(), ..Default::default() });
    let batch = project.submit_jobs("app", jobs.into()).await.unwrap();
    let mut host = Host::of(project.url(), "volunteer").await;
    host.work(6).await;
    until("the others are done", async || project.batch(batch).await.progress.unwrap().done == 2).await;
    let calls = || project.read("project/scripts/calls");
    assert!(calls().contains(&format!("{hostile}|3|0\n")));

    until("three are parked", async || project.say("status").await["parked"] == 3).await;
    // Many more tries than would park a job, brought forward so that the test need not wait for them.
    until("it has been put off often", async || {
        project
            .query(
                "WITH hastened AS (UPDATE transition_due SET sweep_at = now() WHERE sweep_at < 'infinity') SELECT ''",
            )
            .await;
        calls().matches("later|").count() > 8
    })
    .await;
    let obstacles = project.batch(batch).await.diagnosis.unwrap().obstacles.join("\n");
    for reason in [
        "parked, such as hang: the script moody took more than 2 s",
        "crashed (signal: 11",
        "printed more than 1 MiB",
        "tried again, such as later",
    ] {
        assert!(obstacles.contains(reason), "{obstacles}");
    }
    let has_ended =
        |pid: &str| std::fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z"));
    assert!(
        project.read("project/scripts/children").lines().all(has_ended)
            && Host::of(project.url(), "other").await.contact(9).await.tasks.is_empty()
    );

    project.write("project/scripts/mended", "");
    project.say(&format!("batch release {batch}")).await;
    project.say(&format!("batch wait {batch}")).await;
    assert_eq!(project.outcomes(batch).await, ["valid"; 6]);
    assert_close(project.settled().await.progress.unwrap().credit, 6.0 * CREDIT);

    std::fs::remove_file(project.path("project/scripts/mended")).unwrap();
    let batch = project
        .submit_jobs("app", vec![muster_proto::Job { name: "blame".into(), ..Default::default() }])
        .await
        .unwrap();
    let task = host.take_one().await;
    host.end(&task, 1, "overheated");
    host.contact(0).await;
    assert_eq!(project.outcomes(batch).await, ["a fault of its host, by the validator"]);
    assert_eq!(project.query("SELECT quota::text FROM standing WHERE host_id = 1").await, "1");
    project.finish().await;
}
