//! Contacts while a large batch is purged.

use std::time::{Duration, Instant};

use muster_tests::{
    fleet::{Fleet, Shape},
    project::Project,
};

use crate::{Options, load::start};

const SECONDS_BEFORE: u64 = 30;

/// Makes each job of the first batch look as it does when two hosts have been paid for it, and retires the batch.
const HISTORY: &str = "
    UPDATE workunit SET state = 'done', wanted = 0, holders = '{1,2}', canonical_result_id = id * 1000 WHERE batch_id = 1;
    INSERT INTO result (id, nonce, batch_id, queue_id, version_id, work, slots, peak_flops, ledger, deadline, volunteer_id, host_id,
                        state, verdict, reported_at, cpu_seconds, elapsed_seconds, exit_status, late)
    SELECT id * 1000 + copy, 0, 1, queue_id, 1, fpops, 1, 4e9, 'cpu', now(), copy + 1, copy + 1, 'success', 'valid', now(), 1, 1, 0, false
    FROM workunit, generate_series(0, 1) AS copy WHERE batch_id = 1 ORDER BY 1;
    INSERT INTO output SELECT id, 0, decode(repeat('00', 56), 'hex') FROM result WHERE batch_id = 1;
    INSERT INTO ledger (result_id, trickle_id, batch_id, volunteer_id, host_id, amount, basis)
    SELECT id, 0, 1, volunteer_id, host_id, 0, to_json(repeat('basis ', 70)) FROM result WHERE batch_id = 1;
    UPDATE batch SET state = 'retired', done = total, cleared = total, ended_at = now() WHERE id = 1";

async fn is_purged(project: &Project) -> bool {
    project.query("SELECT (purged >= total)::text FROM batch WHERE id = 1").await == "true"
}

pub async fn million(options: &Options) -> String {
    let project = start(options, &[]).await;
    project.add_app("app", &[]).await;
    project.submit(&["app", "--count", "1000000"]).await;
    let fleet = Fleet::enrol(
        project.url(),
        Shape { connections: options.connections, tasks_per_contact: 1, ..Shape::default() },
    )
    .await;
    for sql in [HISTORY, "VACUUM", "CHECKPOINT"] {
        sqlx::raw_sql(sql).execute(&mut project.database().await).await.unwrap();
    }
    project.submit(&["app", "--count", "1000000"]).await;

    let mut p99s = Vec::new();
    for is_purging in [false, true] {
        if is_purging {
            project.apply_policy("retention: {purge_after: 0s}").await;
        }
        let began = Instant::now();
        while if is_purging {
            !is_purged(&project).await
        } else {
            began.elapsed() < Duration::from_secs(SECONDS_BEFORE)
        } {
            let sent = fleet.record.borrow().sent;
            futures::future::join_all((0..options.connections).map(|_| fleet.send(sent + 5000))).await;
        }
        let mut latencies = std::mem::take(&mut fleet.record.borrow_mut().latencies);
        latencies.sort();
        p99s.push((
            latencies[latencies.len() * 99 / 100],
            latencies.len() as f64 / began.elapsed().as_secs_f64(),
            began.elapsed(),
        ));
    }
    assert_eq!(fleet.record.borrow().errors, [].into());
    project.finish().await;
    let [(before, rate_before, _), (during, rate, took)] = p99s[..] else { unreachable!() };
    format!(
        "contact p99 {before:.2?} at {rate_before:.0}/s before, {during:.2?} at {rate:.0}/s during; ratio {:.2}; the purge took {took:.0?}",
        during.div_duration_f64(before)
    )
}
