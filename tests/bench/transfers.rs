//! One file's whole way, from the submitter to a host and back, through a directory and through S3.

use std::time::Instant;

use muster_tests::{
    host::{Host, md5, text},
    project::{Project, end},
    s3,
};
use rustix::process::Signal;

use crate::{submit::timed, usage::Usage};

const SIZES: [(&str, usize); 3] = [("1 KiB", 1 << 10), ("1 MiB", 1 << 20), ("1 GiB", 1 << 30)];

async fn round_trip(project: &Project, host: &mut Host, size: usize) -> String {
    let mut content = vec![0; size];
    rand::fill(&mut content[..]);
    project.write("inputs/file", &content);
    let (submit, _) = timed(project, &["submit", "app", "--from", "inputs"]).await;
    let task = host.wait_for_one().await;

    let began = Instant::now();
    let downloaded = host.http.get(&task.inputs[0].url).await.unwrap();
    let download = began.elapsed();
    assert!(downloaded == content);

    let body = [task.outputs[0].upload_head(size, &md5(&content), 0).as_bytes(), &content].concat();
    let began = Instant::now();
    assert_eq!(text(&host.http.post(&task.outputs[0].url, body).await.unwrap(), "status"), "0");
    let upload = began.elapsed();

    host.end(&task, 0, "");
    host.contact(0).await;
    let batch = project.say("batch list").await[0]["id"].to_string();
    project.say(&format!("batch wait {batch}")).await;
    let (fetch, _) = timed(project, &["batch", "fetch", &batch, "--out", &batch]).await;
    assert!(std::fs::read(project.path(format!("{batch}/file/out"))).unwrap() == content);
    let peak = Usage::now().peaks_mb.into_values().fold(0.0, f64::max);
    format!(
        "submit {submit:.1?}, download {download:.1?}, upload {upload:.1?}, fetch {fetch:.1?}; largest service {peak:.0} MB"
    )
}

pub async fn each() -> String {
    let store = s3::Store::default();
    let server = store.start(&[]).await;
    let mut lines = Vec::new();
    for (place, settings) in [("a directory", &[][..]), ("S3", &store.settings())] {
        let project = Project::cluster_with(1, settings).await;
        project.add_app("app", &["--input", "in", "--quorum", "1", "--max-output", "1GiB", "--disk", "4GiB"]).await;
        let mut host = Host::of(project.url(), "volunteer").await;
        for (name, size) in SIZES {
            lines.push(format!("{name} in {place}: {}", round_trip(&project, &mut host, size).await));
        }
        project.finish().await;
    }
    end(server, Signal::KILL).await;
    lines.join("\n           ")
}
