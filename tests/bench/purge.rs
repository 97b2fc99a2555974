//! Contacts while a large batch is purged.

use std::time::{Duration, Instant};

use muster_tests::{
    fleet::{Fleet, Shape},
    project::Project,
};

use crate::{
    Options,
    history::{self, Ending},
    load::start,
};

const SECONDS_BEFORE: u64 = 30;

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
    history::end(&project, 1, Ending::Done).await;
    project.execute("UPDATE batch SET state = 'retired', cleared = total, ended_at = now(); VACUUM; CHECKPOINT").await;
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
            fleet.send_more(5000).await;
        }
        let mut record = fleet.record.take();
        assert_eq!(record.errors, [].into());
        p99s.push((
            record.percentile(99),
            record.latencies.len() as f64 / began.elapsed().as_secs_f64(),
            began.elapsed(),
        ));
    }
    project.finish().await;
    let [(before, rate_before, _), (during, rate, took)] = p99s[..] else { unreachable!() };
    format!(
        "contact p99 {before:.2?} at {rate_before:.0}/s before, {during:.2?} at {rate:.0}/s during; ratio {:.2}; the purge took {took:.0?}",
        during.div_duration_f64(before)
    )
}
