//! Jobs are handed to their app's own script or server.

use muster::server::Role;
use muster_proto::Job;
use muster_tests::{host::Host, project::Project, until};

use crate::docs::python;

/// Submits a job that is done with `answer`, and one that fails.
async fn one_of_each(project: &Project, answer: &[u8]) -> i64 {
    let batch = project
        .submit_jobs("app", ["it's; $(good)", "bad"].map(|name| Job { name: name.into(), ..Job::default() }).into())
        .await
        .unwrap();
    let mut host = Host::of(project.url(), "first").await;
    let good = host.take_one().await;
    host.deliver(&good, answer).await;
    for name in ["first", "second"] {
        let mut host = Host::of(project.url(), name).await;
        let bad = host.wait_for_one().await;
        host.end(&bad, 1, "");
        host.contact(0).await;
    }
    batch
}

const KEEPER: &str = r#"#!/bin/sh
here=$(dirname "$0")
[ -e "$here/mended" ] || { echo "no database" >&2; exit 1; }
if [ "$1" = --error ]; then echo "$*"; else echo "$1 $3 $(wc -c < "$2")"; fi > "$here/got-$MUSTER_IDEMPOTENCY_KEY"
"#;

#[tokio::test]
async fn a_script_is_handed_every_job_and_nothing_is_deleted_before_that() {
    let project = Project::cluster(1).await;
    project.apply_policy("retention: {delete_delay: 0s}").await;
    project.install("keep", KEEPER);
    project.add_app("app", &["--quorum", "1", "--max-errors", "1", "--assimilator", "keep wu_name files2"]).await;
    let batch = one_of_each(&project, &[7; 5000]).await;
    until("both are parked", async || {
project.query("WITH hastened AS (UPDATE delivery_due SET sweep_at = now(), faults = 9 WHERE faults BETWEEN 1 AND 8) SELECT ''").await;
project.say("status").await["parked"] == 2
}).await;
    assert!(
        project.batch(batch).await.diagnosis.unwrap().obstacles.concat().contains("ended with status 1: no database")
    );
    assert_eq!(project.say(&format!("batch fetch {batch}")).await["files"], 1);

    project.write("project/scripts/mended", "");
    project.say(&format!("batch release {batch}")).await;
    project.settled().await;
    let files = std::fs::read_dir(project.path("project/scripts")).unwrap().map(|entry| entry.unwrap().path());
    let mut got = Vec::from_iter(
        files
            .filter(|path| path.to_string_lossy().contains("got-w"))
            .map(|path| std::fs::read_to_string(path).unwrap()),
    );
    got.sort();
    assert_eq!(got, [format!("--error 2 bad 2 {batch}\n"), "it's; $(good) out 5000\n".into()]);
    until("the output goes", async || !project.path("project/data/files/outputs").exists()).await;
    project.deny(&format!("batch fetch {batch} --out again"), "its assimilator took them").await;
    project.finish().await;
}

#[tokio::test]
async fn the_python_assimilator_gets_each_job_though_it_and_the_service_were_down() {
    let mut project = Project::cluster(1).await;
    let address = project.address(2, 9000).to_string();
    project
        .add_app("app", &["--quorum", "1", "--max-errors", "1", "--assimilator", &format!("http://{address}")])
        .await;
    let batch = one_of_each(&project, b"answer").await;
    until("it has been tried", async || {
        project.batch(batch).await.diagnosis.unwrap().obstacles.concat().contains("2 jobs will be tried again")
    })
    .await;
    project.kill(Role::Assimilator, 0).await;
    let _server =
        python(&project, "assimilator_server.py").await.arg(&address).arg(project.path("jobs.db")).spawn().unwrap();
    project.start(Role::Assimilator, 0).await;
    project.say(&format!("batch release {batch}")).await;
    assert_eq!(project.settled().await.parked, 0);
    let read = "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute('SELECT name, failure, output FROM job ORDER BY 1'))";
    let rows = tokio::process::Command::new("python")
        .args(["-c", read])
        .arg(project.path("jobs.db"))
        .output()
        .await
        .unwrap()
        .stdout;
    assert_eq!(
        String::from_utf8(rows).unwrap(),
        "('bad', 'too many copies failed', None) (\"it's; $(good)\", '', b'answer')\n"
    );
    project.finish().await;
}
