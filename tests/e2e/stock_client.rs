//! Debian's BOINC client against services in separate processes.

use std::time::{Duration, Instant};

use muster_proto::{BatchState, Job};
use muster_tests::{program, project::Project, stock::StockClient, until};

use crate::{CREDIT, assert_close};

/// Runs without the launcher. Does as its argument says on the client named "unreliable", and behaves on the others.
const MOODY: &str = r#"#!/bin/sh
tr a-z A-Z < in > out
if [ "$(cat ../../name)" = unreliable ]; then
    case $1 in
        fail) echo "bad luck: a < b & c" >&2; exit 3 ;;
        lie) echo wrong > out ;;
        hang) while [ -d ../../slots ] && [ ! -e ../../release ]; do sleep 1; done ;;
    esac
fi
touch boinc_finish_called
"#;

/// Presses Update on each client every few seconds until `done`.
pub async fn drive(what: &str, clients: &[&StockClient], mut done: impl AsyncFnMut() -> bool) {
    let mut pressed = Instant::now();
    until(what, async || {
        if pressed.elapsed() > Duration::from_secs(4) {
            for client in clients {
                client.update().await;
            }
            pressed = Instant::now();
        }
        done().await
    })
    .await;
}

#[tokio::test]
async fn stock_clients_take_batches_to_credit_despite_an_unreliable_one() {
    let project = Project::cluster(1).await;
    project.write("moody.sh", MOODY);
    // Large enough for the size query, object storage and several pieces.
    let input = "the quick brown fox\n".repeat(500_000);
    project.write("staged/in", &input);
    project.run(&["app", "add", "moody", "moody.sh", "--input", "in", "--output", "out", "--boinc-aware"]).await;
    let hasty = "app add hasty moody.sh --input in --output out --boinc-aware --deadline 40s --runtime 1s";
    project.run(&Vec::from_iter(hasty.split(' '))).await;
    project.run(&["app", "add", "primes", program("count-primes").to_str().unwrap()]).await;
    let plain = project.submit(&["moody", "--from", "staged"]).await;
    let sha256 = muster_model::Digest::of(input.as_bytes()).sha256.to_vec();
    let job = |mood: &str| Job {
        name: mood.into(),
        args: vec![mood.into()],
        inputs: vec![sha256.clone().into()],
        ..Job::default()
    };
    let moods = project.submit_jobs("moody", vec![job("fail"), job("lie")]).await.unwrap();
    let hang = project.submit_jobs("hasty", vec![job("hang")]).await.unwrap();

    let mut database = project.database().await;
    let mut results_of = async |name: &str| -> Vec<(String, String, Option<i32>, Option<i64>)> {
        let sql = "SELECT w.name, CASE WHEN r.state = 'success' THEN verdict::text ELSE r.state::text END, exit_status, amount
            FROM result r JOIN workunit w ON w.id = r.id / 1000 JOIN volunteer v ON v.id = volunteer_id
            LEFT JOIN ledger ON result_id = r.id WHERE v.name = $1 AND w.name IS NOT NULL ORDER BY 1";
        sqlx::query_as(sql).bind(name).fetch_all(&mut database).await.unwrap()
    };
    let mut unreliable = StockClient::attach(&project, "unreliable").await;
    drive("it has a copy of every job", &[&unreliable], async || results_of("unreliable").await.len() == 4).await;
    let primes = project.submit(&["primes", "--count", "3"]).await;
    let (mut first, mut second) =
        (StockClient::attach(&project, "first").await, StockClient::attach(&project, "second").await);
    let clients = [&unreliable, &first, &second];
    for batch in [plain, moods, hang, primes] {
        drive("the batch ends", &clients, async || project.batch(batch).await.state() == BatchState::Finished).await;
        let shown = project.run(&["batch", "wait", &batch.to_string()]).await;
        assert_eq!(shown["workunits"]["done"], shown["workunits"]["total"]);
        project.run(&["batch", "fetch", &batch.to_string(), "--out", "answers"]).await;
    }

    for job in ["in", "fail", "lie", "hang"] {
        assert!(project.read(&format!("answers/{job}/out")) == input.to_uppercase(), "{job} has the wrong output");
    }
    // The counts of primes in the first three millions are well known.
    for (job, count) in [78_498, 70_435, 67_883].iter().enumerate() {
        assert!(project.read(&format!("answers/{job}/stdout")).starts_with(&format!("{count} primes")));
    }
    let credit = project.settled().await.progress.unwrap().credit;
    let row = |job: &str, fate: &str, exit_status, credit| (job.to_owned(), fate.to_owned(), exit_status, credit);
    assert_eq!(
        results_of("unreliable").await,
        [
            row("fail", "error", Some(3), None),
            row("hang", "timed_out", None, None),
            row("in", "valid", Some(0), Some(8_333_333)),
            row("lie", "invalid", Some(0), None),
        ]
    );
    assert_close(credit, 2.0 * (6.0 * CREDIT + 0.002315));
    drive("the clients show that credit", &clients, async || {
        let shown = futures::future::join_all(clients.map(StockClient::credit)).await;
        (shown.into_iter().flatten().sum::<f64>() - credit).abs() < 1e-4
    })
    .await;

    project.write("unreliable/release", "");
    for client in [&mut unreliable, &mut first, &mut second] {
        client.stop().await;
    }
    project.finish().await;
}
