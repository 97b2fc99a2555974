//! Large files on a real S3 server. One test, since two servers on a machine would share sockets in /tmp.

use http::Request;
use muster_tests::{
    eventually,
    host::{Host, text},
    project::{Project, end},
    s3::Store,
    stock::StockClient,
};
use rustix::process::Signal;

use crate::{stock_client::drive, transfers::cut_off};

#[tokio::test]
async fn transfers_resume_and_wait_out_a_store_that_is_down_or_full() {
    let store = Store::default();
    let (endpoint, mut s3) = (store.endpoint(), store.start(&[]).await);
    let project =
        Project::cluster_with(2, &[&store.settings()[..], &[("MUSTER_DOWNLOAD_ENDPOINT", endpoint)]].concat()).await;
    let content = String::from_iter((0..1_700_000).map(|n| format!("{n} "))).into_bytes();
    project.write("staged/large", &content);
    project.write("staged/middling", &content[..50_000]);
    project.add_app("app", &["--input", "in", "--tolerance", "1e-9"]).await;
    let batch = project.submit(&["app", "--from", "staged"]).await;
    let mut hosts = [Host::of(project.url(), "first").await, Host::of(project.url(), "second").await];
    let (http, mut tasks) = (hosts[0].http.clone(), Vec::new());
    for host in &mut hosts {
        tasks.push([host.take_one().await, host.take_one().await]);
    }

    let [large, middling] = &tasks[0];
    let redirect = http.send(Request::get(&large.inputs[0].url), "").await.unwrap();
    let link = redirect.headers()["location"].to_str().unwrap();
    assert!(redirect.status() == 307 && link.starts_with(endpoint), "{link}");
    assert!(http.send(Request::get(link).header("range", "bytes=1000-"), "").await.unwrap().body() == &content[1000..]);
    assert_eq!(http.get(link.split('?').next().unwrap()).await.unwrap_err().to_string(), "HTTP 403 Forbidden");
    assert!(http.get(&middling.inputs[0].url).await.unwrap() == content[..50_000]);

    let (cut, busy) = (6_000_000, "HTTP 503 Service Unavailable");
    let file = cut_off(&project, &large.outputs[0], &content, cut).await;
    end(s3, Signal::TERM).await;
    assert_eq!(file.upload(&http, &content, cut).await.unwrap_err().to_string(), busy);
    assert_eq!(http.get(&middling.inputs[0].url).await.unwrap_err().to_string(), busy);
    // No disk has this much room left.
    s3 = store.start(&["-volume.minFreeSpace=1000TiB"]).await;
    eventually("the full store can be read", async || http.get(&middling.inputs[0].url).await.ok()).await;
    assert_eq!(middling.outputs[0].upload(&http, &content[..50_000], 0).await.unwrap_err().to_string(), busy);
    end(s3, Signal::TERM).await;
    s3 = store.start(&[]).await;
    assert_eq!(
        text(&eventually("the store has room", async || file.upload(&http, &content, cut).await.ok()).await, "status"),
        "0"
    );

    for (host, tasks) in hosts.iter_mut().zip(&tasks) {
        for (task, output) in tasks.iter().zip([&content[..], &content[..50_000]]) {
            assert_eq!(text(&task.outputs[0].upload(&http, output, 0).await.unwrap(), "status"), "0");
            host.end(task, 0, "");
        }
        host.contact(0).await;
    }
    project.say(&format!("batch wait {batch}")).await;
    project.say(&format!("batch fetch {batch} --out out")).await;
    assert!(project.read("out/large/out").as_bytes() == content);
    assert_eq!(project.say("backup s3://muster/backups/first").await["lost"], serde_json::json!([]));
    project.say("restore s3://muster/backups/first --dir restored").await;

    // The stock client follows the redirect.
    project.write("count.sh", "#!/bin/sh\nwc -c");
    project.say("app add count count.sh --quorum 1 --input stdin").await;
    let (batch, mut client) =
        (project.submit(&["count", "--from", "staged"]).await, StockClient::attach(&project, "stock").await);
    drive("it is done", &[&client], async || project.batch(batch).await.progress.unwrap().done == 2).await;
    project.say(&format!("batch fetch {batch} --out out")).await;
    assert_eq!(project.read("out/large/stdout").trim(), content.len().to_string());
    client.stop().await;
    assert!(!project.path("project/data/files").exists());
    project.finish().await;
    end(s3, Signal::KILL).await;
}
