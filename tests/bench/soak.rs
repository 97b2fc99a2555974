//! Whole life cycles at full speed for a long time, with history purged as soon as it can be.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use muster::cli::{LocalFile, upload_missing};
use muster_proto::Job;
use muster_tests::{
    fleet::{Fleet, Shape},
    project::Project,
};

use crate::{Options, load::start, usage::Usage};

const JOBS_PER_BATCH: usize = 5000;
/// The generator stays this many jobs ahead of the hosts.
const LEAD: usize = 2 * JOBS_PER_BATCH;
const POLICY: &str = "retention: {delete_delay: 0s, retire_after: 0s, purge_after: 0s, unused_files: 20s}";
const SIZES: &str = "SELECT format('tables %s MB, indexes %s MB, %s jobs to purge',
        round(sum(pg_table_size(relid)) / 1e6), round(sum(pg_indexes_size(relid)) / 1e6),
        (SELECT sum(greatest(total - purged, 0)) FROM batch WHERE state <> 'running'))
    FROM pg_stat_user_tables";

/// Each job has an input of 1 KiB that no other has.
async fn submit_batch(project: &Project) {
    let folder = project.path("inputs");
    let stage = move || {
        std::fs::create_dir_all(&folder).unwrap();
        Vec::from_iter((0..JOBS_PER_BATCH).map(|n| folder.join(n.to_string())).map(|path| {
            std::fs::write(&path, rand::random::<[u8; 1024]>()).unwrap();
            LocalFile::measure(path).unwrap()
        }))
    };
    let files = tokio::task::spawn_blocking(stage).await.unwrap();
    upload_missing(&project.api().await, &files).await.unwrap();
    let jobs = files.iter().map(|file| Job { inputs: vec![file.sha256()], ..Job::default() });
    project.submit_jobs("app", jobs.collect()).await.unwrap();
}

pub async fn minutes(options: &Options) -> String {
    let project = start(options, &[]).await;
    project.add_app("app", &["--input", "in"]).await;
    project.apply_policy(POLICY).await;
    let fleet = Fleet::enrol(project.url(), Shape { connections: options.connections, ..Shape::default() }).await;

    let sent_before = Cell::new(0);
    let generate = async {
        let mut submitted = 0;
        loop {
            if submitted <= (sent_before.get() + fleet.record.borrow().sent) / 2 + LEAD {
                submit_batch(&project).await;
                submitted += JOBS_PER_BATCH;
            } else {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
    };
    let work = async {
        let mut minutes = Vec::new();
        for minute in 1..=options.minutes {
            let (before, began) = (Usage::now(), Instant::now());
            while began.elapsed() < Duration::from_secs(60) {
                fleet.send_more(JOBS_PER_BATCH).await;
            }
            let (after, mut record) = (Usage::now(), fleet.record.take());
            assert_eq!(record.errors, [].into());
            sent_before.set(sent_before.get() + record.sent);
            let jobs = record.sent / 2;
            eprintln!(
                "minute {minute:>2}: {}; p99 {:.0?}; {}; Muster {:.0} MB, Postgres {:.0} MB, Redis {:.0} MB",
                after.per(&before, jobs, "workunit"),
                record.percentile(99),
                project.query(SIZES).await,
                after.muster_mb,
                after.postgres_mb,
                after.redis_mb
            );
            minutes.push((jobs as f64, (after.at - before.at).as_secs_f64(), after.cpu_ms_since(&before)));
        }
        minutes
    };
    let minutes = tokio::select! { minutes = work => minutes, () = generate => unreachable!() };
    project.finish().await;

    let span = minutes.len().min(5);
    let [(first_rate, first_cost), (rate, cost)] = [&minutes[..span], &minutes[minutes.len() - span..]].map(|part| {
        let (jobs, seconds, cpu_ms) =
            part.iter().fold((0.0, 0.0, 0.0), |sum, one| (sum.0 + one.0, sum.1 + one.1, sum.2 + one.2));
        (jobs / seconds, cpu_ms / jobs)
    });
    format!(
        "first {span} minutes: {first_rate:.0} workunits/s at {first_cost:.3} CPU-ms; last {span}: {rate:.0}/s at {cost:.3}; ratios {:.2} and {:.2}",
        rate / first_rate,
        cost / first_cost
    )
}
