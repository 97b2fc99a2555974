//! Backups, and life after a restore.

use std::fs;

use muster_tests::{
    fleet::{Fleet, Shape},
    host::Host,
    project::Project,
    stock::StockClient,
    until,
};
use rustix::process::Signal;

use crate::stock_client::drive;

const JOBS: usize = 3000;

#[tokio::test]
async fn a_backup_taken_under_load_restores_and_clients_carry_on() {
    let mut project = Project::up(&[]).await;
    project.apply_policy("retention: {delete_delay: 0s}\nhosts: {request_delay: 1s}").await;
    project.install("lib/kept.sh", "#!/bin/sh");
    project.write("wait.sh", format!("#!/bin/sh\nuntil [ -e {:?} ]; do sleep 1; done\ncat", project.path("release")));
    project.write("staged/job", "large enough for a file of its own\n".repeat(1000));
    project.say("app add waits wait.sh --quorum 1 --input stdin").await;
    let (held, mut client) =
        (project.submit(&["waits", "--from", "staged"]).await, StockClient::attach(&project, "stock").await);
    drive("it has the task", &[&client], async || project.batch(held).await.progress.unwrap().running_copies == 1)
        .await;
    client.command(&["--project", project.url(), "nomorework"]).await;

    project.add_app("app", &["--input", "in"]).await;
    (0..JOBS).for_each(|n| {
        project.write(&format!("inputs/{n}"), format!("{n} ").repeat(if n % 10 == 0 { 3000 } else { 1 }))
    });
    let batch = project.submit(&["app", "--from", "inputs"]).await;
    let fleet = Fleet::enrol(project.url(), Shape { volunteers: 5, hosts: 20, ..Shape::default() }).await;
    let mut saved = None;
    let backup = async {
        until("the run is under way", async || fleet.record.borrow().acknowledged > JOBS / 2).await;
        saved = Some(project.say("backup --dir project saved").await);
    };
    tokio::join!(fleet.send(2 * JOBS - 100), backup);
    assert_eq!(saved.unwrap()["keys"], serde_json::json!(["secrets.env", "signing-key"]));
    project.deny("backup --dir project saved", "is not empty").await;
    project.say("key show --signing-key another").await;
    let with_another_key = project.say("backup --dir project --signing-key another keyless").await;
    assert_eq!(with_another_key["keys"], serde_json::json!(["secrets.env"]));
    let later = project.submit(&["waits", "--from", "staged"]).await;

    project.stop_up(Signal::TERM).await;
    project.deny("restore saved --dir project", "there is a project here already").await;
    let key = project.read("key");
    fs::remove_dir_all(project.path("project")).and(fs::remove_file(project.path("key"))).unwrap();
    project.deny("restore staged --dir project", "not a finished backup").await;
    let table = fs::read(project.path("saved/tables/workunit.gz")).unwrap();
    fs::copy(project.path("saved/tables/trash.gz"), project.path("saved/tables/workunit.gz")).unwrap();
    project.deny("restore saved --dir project", "cannot restore tables/workunit.gz").await;
    project.write("saved/tables/workunit.gz", table);
    assert_eq!(project.say("restore saved --dir project").await["master_url"], project.url());
    let token = project.env["MUSTER_TOKEN"].clone();
    project.start_up(&[]).await;
    assert_eq!(
        (project.read("key"), &project.env["MUSTER_TOKEN"], &*project.read("project/scripts/lib/kept.sh")),
        (key, &token, "#!/bin/sh")
    );
    assert_eq!(project.say("audit").await["clean"], true);
    assert!(
        (1..JOBS as u64).contains(&project.batch(batch).await.progress.unwrap().done),
        "the backup was not taken under load"
    );

    // The hosts drop what they held, and are sent again what the backup has as theirs.
    let mut hosts: Vec<Host> = fleet.into_hosts();
    until("the batch ends", async || {
        for host in &mut hosts {
            host.tasks.clear();
            host.work(20).await;
        }
        project.batch(batch).await.progress.unwrap().done == JOBS as u64
    })
    .await;
    project.write("release", "");
    drive("the task that it held throughout is paid", &[&client], async || {
        project.batch(held).await.progress.unwrap().credit > 0.0
    })
    .await;
    assert!(project.submit(&["waits", "--from", "staged"]).await > later);
    client.stop().await;
    project.finish().await;
}

#[tokio::test]
async fn no_file_is_deleted_during_a_backup() {
    let project = Project::cluster(1).await;
    project.add_app("app", &["--quorum", "1"]).await;
    let (batch, mut host) =
        (project.submit(&["app", "--count", "1"]).await, Host::of(project.url(), "volunteer").await);
    let task = host.take_one().await;
    host.deliver(&task, &[b'x'; 5000]).await;
    project.say(&format!("batch wait {batch}")).await;
    let output = project.path("project/data/files").join(project.query("SELECT object FROM output").await);

    let store = muster_store::Store::for_upkeep(&project.env["MUSTER_DATABASE_URL"]).unwrap();
    let dump = store.dump().await.unwrap().unwrap();
    project.say(&format!("batch retire {batch}")).await;
    // The janitor asks once a second while it waits.
    let (asks, mut seen) = (
        "SELECT max(query_start)::text FROM pg_stat_activity WHERE query LIKE 'SELECT NOT pg_try%'",
        std::collections::HashSet::new(),
    );
    until("the janitor has long been waiting", async || seen.insert(project.query(asks).await) && seen.len() > 8).await;
    assert!(output.exists());
    dump.finish().await.unwrap();
    until("the output goes", async || !output.exists()).await;
    project.finish().await;
}
