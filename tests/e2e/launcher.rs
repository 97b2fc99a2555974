//! Ordinary programs under Debian's BOINC client.

use std::fs;

use muster_proto::{BatchState, Job};
use muster_tests::{eventually, project::Project, stock::StockClient, until};

use crate::stock_client::drive;

/// Appends its arguments to its output, and then waits for leave to end, in a grandchild that has left its session.
const PATIENT: &str = r#"#!/bin/sh
client=$(cd ../../.. && pwd)
printf '[%s]\n' "$@" >> out
cat extra.txt >> out
echo "$LC_ALL$MUSTER_TOKEN" >> out
setsid sh -c 'echo $$ > "$0/spinner.new"; mv "$0/spinner.new" "$0/spinner"; while [ -d "$0" ]; do :; done' "$client" &
until [ -e "$client/release" ]; do sleep 0.2; done
"#;

const AWKWARD: [&str; 9] = [
    "two words",
    "it's \"quoted\"",
    "$HOME `id`",
    "a&b &amp;",
    "<tag> </command_line>",
    "Zürich 東京",
    "",
    "100%,",
    "line\nbreak",
];

async fn finished(project: &Project, client: &StockClient, batch: i64) {
    drive("the batch ends", &[client], async || project.batch(batch).await.state() == BatchState::Finished).await;
    project.run(&["batch", "fetch", &batch.to_string(), "--out", "out"]).await;
}

/// A process's state letter and the CPU ticks that it has used, while it exists.
fn process(pid: &str) -> Option<(char, u64)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields = Vec::from_iter(stat.rsplit_once(") ")?.1.split(' '));
    Some((fields[0].chars().next()?, fields[11].parse::<u64>().ok()? + fields[12].parse::<u64>().ok()?))
}

/// The process id of the next spinner to start.
async fn spinner(client: &StockClient) -> String {
    let path = client.dir.join("spinner");
    drive("the program runs", &[client], async || path.exists()).await;
    let pid = fs::read_to_string(&path).unwrap().trim().to_owned();
    fs::remove_file(path).unwrap();
    pid
}

async fn order(client: &StockClient, project: &Project, order: &str) {
    let tasks = client.command(&["--get_tasks"]).await.unwrap();
    let name = tasks.lines().find_map(|line| line.trim().strip_prefix("name: ")).unwrap();
    client.command(&["--task", project.url(), name, order]).await.unwrap();
}

#[tokio::test]
async fn a_script_obeys_the_client_and_gets_its_arguments_unchanged() {
    let project = Project::up(&[]).await;
    project.write("app/patient.sh", PATIENT);
    project.write("app/extra.txt", "extra\n");
    project.write(
        "app/app.toml",
        "name = 'patient'\nprogram = 'patient.sh'\nfiles = ['extra.txt']\noutputs = ['out']\nquorum = 1\n",
    );
    project.run(&["app", "add", "--config", "app/app.toml"]).await;
    let job = Job { name: "awkward".into(), args: AWKWARD.map(String::from).into(), ..Job::default() };
    let batch = project.submit_jobs("patient", vec![job]).await.unwrap();
    let mut client = StockClient::attach(&project, "client").await;

    let pid = spinner(&client).await;
    order(&client, &project, "suspend").await;
    let ticks = eventually("the grandchild stops", async || process(&pid).filter(|(state, _)| *state == 'T')).await.1;
    // Meanwhile the client is told of a later deadline and a new key, which it must take without losing the task.
    let told = async || {
        client
            .command(&["--get_tasks"])
            .await
            .unwrap()
            .lines()
            .find(|line| line.contains("deadline"))
            .unwrap()
            .to_owned()
    };
    let deadline = told().await;
    project.run(&["batch", "extend", &batch.to_string(), "--by", "2d"]).await;
    let new_key =
        project.run(&["key", "rotate", "--new-key", "new-key"]).await["public_key"].as_str().unwrap().trim().to_owned();
    drive("the client has both", &[&client], async || {
        told().await != deadline && project.read("client/client_state.xml").contains(&new_key)
    })
    .await;
    assert_eq!(process(&pid), Some(('T', ticks)));
    order(&client, &project, "resume").await;
    until("it computes again", async || process(&pid).unwrap().1 > ticks + 20).await;

    // The task starts over from the client's state file, and what the first run wrote is gone.
    client.stop().await;
    until("the grandchild has ended", async || process(&pid).is_none()).await;
    client.start().await;
    let pid = spinner(&client).await;
    until("it has used a second", async || process(&pid).unwrap().1 > 100).await;
    project.write("client/release", "");
    finished(&project, &client, batch).await;
    assert_eq!(
        project.read("out/awkward/out"),
        String::from_iter(AWKWARD.map(|arg| format!("[{arg}]\n"))) + "extra\nC.UTF-8\n"
    );
    assert!(project.run(&["batch", "logs", &batch.to_string()]).await["cpu_seconds"].as_f64().unwrap() >= 1.0);
    assert_eq!(process(&pid), None);

    fs::remove_file(client.dir.join("release")).unwrap();
    let doomed = project.submit(&["patient", "--count", "1"]).await;
    let pid = spinner(&client).await;
    project.run(&["batch", "cancel", &doomed.to_string()]).await;
    drive("the client aborts and says so", &[&client], async || {
        project.batch(doomed).await.progress.unwrap().running_copies == 0
    })
    .await;
    assert_eq!(process(&pid), None);
    client.stop().await;
    project.finish().await;
}

#[tokio::test]
async fn a_system_program_runs_unmodified_and_failures_say_why() {
    let project = Project::up(&[]).await;
    project.run(&["app", "add", "sort", "/usr/bin/sort", "--input", "stdin", "--quorum", "1", "--", "-n"]).await;
    project.write("numbers/few", "10\n9\n100\n");
    let sorted = project.submit(&["sort", "--from", "numbers", "--", "-r"]).await;
    project.write(
        "faulty.sh",
        "#!/bin/sh\necho \"job $1 says: a < b\"\ncase $1 in 0) exit 3 ;; 1) kill -SEGV $$ ;; esac\n",
    );
    project.run(&["app", "add", "faulty", "faulty.sh", "--output", "result", "--quorum", "1"]).await;
    let faulty = project.submit(&["faulty", "--count", "3"]).await;
    let mut client = StockClient::attach(&project, "client").await;
    finished(&project, &client, sorted).await;
    assert_eq!(project.read("out/few/stdout"), "100\n10\n9\n");

    let failures = async || project.batch(faulty).await.diagnosis.unwrap().failures;
    drive("each job has failed once", &[&client], async || failures().await.len() == 3).await;
    for (cause, stderr) in [
        ("left no output", "did not write its output \"result\""),
        ("exit status 139", "signal 11"),
        ("exit status 3", "job 0 says: a < b"),
    ] {
        let groups = failures().await;
        assert!(
            groups.iter().any(|group| group.cause.ends_with(cause) && group.sample_stderr.contains(stderr)),
            "{groups:#?}"
        );
    }

    // With one volunteer the jobs cannot go on, until the program is mended and they are retried.
    assert!(
        project.batch(faulty).await.diagnosis.unwrap().obstacles[0].contains(&format!("muster batch retry {faulty}"))
    );
    project.write("faulty.sh", "#!/bin/sh\necho $1 > result\n");
    project.run(&["app", "add", "faulty", "faulty.sh"]).await;
    project.run(&["batch", "retry", &faulty.to_string()]).await;
    finished(&project, &client, faulty).await;
    assert_eq!(project.read("out/2/result"), "2\n");
    client.stop().await;
    project.finish().await;
}
