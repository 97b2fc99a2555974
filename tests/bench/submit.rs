//! A batch of a million jobs, through the command line.

use std::{
    cell::Cell,
    process::Stdio,
    time::{Duration, Instant},
};

use muster_tests::{host::Host, project::Project};

use crate::usage::{Usage, megabytes};

const JOBS: usize = 1_000_000;
const CONTACT_INTERVAL: Duration = Duration::from_millis(20);

/// Runs a command, and gives its time and peak memory.
pub async fn timed(project: &Project, args: &[&str]) -> (Duration, f64) {
    let (started, mut peak_mb) = (Instant::now(), 0.0_f64);
    let mut child = project.muster(args).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let pid = child.id().unwrap();
    loop {
        if let Ok(status) = tokio::time::timeout(Duration::from_millis(10), child.wait()).await {
            assert!(status.unwrap().success(), "{args:?}");
            return (started.elapsed(), peak_mb);
        }
        peak_mb = peak_mb.max(megabytes(pid, "status", "VmHWM:"));
    }
}

pub async fn million() -> String {
    let project = Project::up(&[]).await;
    project.run(&["app", "add", "app", "/bin/true", "--quorum", "1"]).await;
    project.write(
        "jobs.csv",
        String::from_iter(
            ["name,arg1,arg2\n".into()].into_iter().chain((0..JOBS).map(|n| format!("run-{n},{n},0.5\n"))),
        ),
    );
    project.submit(&["app", "--count", "10000", "--", "other"]).await;
    let mut host = Host::of(project.url(), "volunteer").await;
    let (token, mut lines) = (project.token("other", "submit").await, Vec::new());

    for (source, args) in [("a count", &["--count", "1000000"]), ("CSV", &["--from", "jobs.csv"])] {
        let busy = Cell::new(true);
        let work = async {
            let batch = project.run(&["batch", "list"]).await[0]["id"].as_i64().unwrap() + 1;
            let (took, cli_mb) = timed(&project, &[&["submit", "app"], &args[..]].concat()).await;
            let started = Instant::now();
            let small = project.submit(&["app", "--count", "200", "--token", &token, "--", "other"]).await;
            while project.batch(small).await.progress.is_some_and(|jobs| jobs.running_copies + jobs.done == 0) {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            let overtake = started.elapsed();
            let mut shows = Vec::new();
            for _ in 0..11 {
                shows.push(timed(&project, &["batch", "show", &batch.to_string()]).await.0);
            }
            let (cancel, _) = timed(&project, &["batch", "cancel", &batch.to_string()]).await;
            busy.set(false);
            (took, cli_mb, shows.into_iter().max().unwrap(), cancel, overtake)
        };
        // Every contact must bring a task, whatever the large batch is doing.
        let dispatch = async {
            let mut slowest = Duration::ZERO;
            while busy.get() {
                let started = Instant::now();
                let task = host.take_one().await;
                slowest = slowest.max(started.elapsed());
                host.compute(&task, b"answer").await.unwrap();
                tokio::time::sleep(CONTACT_INTERVAL).await;
            }
            slowest
        };
        let ((took, cli_mb, show, cancel, overtake), slowest) = tokio::join!(work, dispatch);
        let after = host.contact(100).await.tasks;
        assert!(
            after.len() == 100 && after.iter().all(|task| task.command_line.contains("other")),
            "the cancelled batch is still sent"
        );
        let server_mb = Usage::now().peaks_mb.into_values().fold(0.0, f64::max);
        lines.push(format!(
            "from {source}: {:.0} jobs/s; peak memory {cli_mb:.0} MB in the command, {server_mb:.0} MB in Muster; slowest show {show:.1?}; \
             cancel {cancel:.1?}; slowest contact meanwhile {slowest:.1?}; another submitter's batch starts in {overtake:.1?}",
            JOBS as f64 / took.as_secs_f64()
        ));
    }
    project.finish().await;
    lines.join("\n           ")
}
