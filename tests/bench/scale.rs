//! A contact in a very large project, beside one in a small project.

use std::collections::VecDeque;

use muster_model::{ResultId, TaskName};
use muster_tests::{
    fleet::{Fleet, Shape},
    host::{Host, Task},
    project::Project,
};

use crate::{
    Options, history,
    load::{LATER_STAGES, start},
    usage::Usage,
};

/// So many of the hosts, from all over the table, each about to report the task that it holds.
async fn callers(project: &Project, first: &Host, count: usize) -> VecDeque<Host> {
    let sql = "SELECT result.id, host_id, account_key FROM result JOIN volunteer ON volunteer.id = volunteer_id
        ORDER BY random() LIMIT $1";
    let rows = sqlx::query_as(sql).bind(count as i64).fetch_all(&mut project.database().await).await.unwrap();
    let caller = |(result, id, account_key)| {
        let mut host = Host { id, account_key, ..first.clone() };
        host.end(&Task { name: TaskName { id: ResultId(result), nonce: 0 }.to_string(), ..Task::default() }, 0, "");
        host
    };
    rows.into_iter().map(caller).collect()
}

pub async fn both(options: &Options) -> String {
    let (mut costs, mut lines) = (Vec::new(), String::new());
    for (waiting, hosts, contacts) in [(10_000, 10_000, 10_000), (10 * options.size, options.size, options.size / 10)] {
        let project = start(options, &LATER_STAGES).await;
        project.add_app("app", &["--quorum", "1"]).await;
        let first = history::add_hosts(&project, hosts).await;
        history::send(&project, project.submit(&["app", "--count", &hosts.to_string()]).await).await;
        project.say("app set app --quorum 2").await;
        project.submit(&["app", "--count", &waiting.to_string()]).await;
        history::settle(&project).await;

        let shape = Shape { connections: options.connections, tasks_per_contact: 1, files: false, ..Shape::default() };
        let fleet = Fleet::of(callers(&project, &first, contacts).await, shape);
        let before = Usage::now();
        fleet.send_more(contacts - options.connections).await;
        let (after, mut record) = (Usage::now(), fleet.record.take());
        assert!(record.errors.is_empty() && record.acknowledged >= record.sent, "{:?}", record.errors);
        costs.push(after.cpu_ms_since(&before) / record.sent as f64);
        lines += &format!(
            "{waiting} waiting, {hosts} in progress and hosts: {}; p99 {:.1?}; Redis {:.0} MB, Muster {:.0} MB, database {}\n           ",
            after.per(&before, record.sent, "contact"),
            record.percentile(99),
            after.redis_mb,
            after.muster_mb,
            project.query("SELECT pg_size_pretty(pg_database_size(current_database()))").await
        );
        project.finish().await;
    }
    format!("{lines}ratio {:.2}", costs[1] / costs[0])
}
