//! The audit names each promise that the stored data breaks.

use muster::server::Role;
use muster_tests::{host::Host, project::Project};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Executor};

/// Every row of the tables that jobs write.
const TABLES: [&str; 11] = [
    "batch",
    "batch_progress",
    "workunit",
    "result",
    "output",
    "file",
    "ledger",
    "outcome_due",
    "earnings",
    "queue_usage",
    "transition_due",
];

pub async fn broken_promises(project: &Project) -> Value {
    let output = project.try_run(&["audit"]).await;
    let broken = serde_json::from_slice::<Value>(&output.stdout).unwrap()["broken_promises"].take();
    assert_eq!(output.status.success(), broken == json!([]));
    broken
}

#[tokio::test]
async fn each_broken_promise_is_named() {
    let mut project = Project::cluster(1).await;
    project.add_app("app", &["--input", "in"]).await;
    project.write_inputs("inputs", 3);
    project.submit(&["app", "--from", "inputs"]).await;
    // Job 0 is done, with a large output; job 1 is running; job 2 waits.
    for volunteer in ["first", "second"] {
        let mut host = Host::of(project.url(), volunteer).await;
        let task = host.take_one().await;
        host.take_one().await;
        host.deliver(&task, &[7; 5000]).await;
    }
    assert_eq!(project.settled().await.progress.unwrap().done, 1);
    for role in [Role::Transitioner, Role::Credit, Role::Janitor] {
        project.kill(role, 0).await;
    }

    let mut database = project.database().await;
    let mut execute = async |sql: String| database.execute(AssertSqlSafe(sql)).await.unwrap();
    execute(TABLES.map(|table| format!("CREATE TEMP TABLE saved_{table} AS TABLE {table};")).concat()).await;
    let restore = TABLES
        .map(|table| format!("DELETE FROM {table}; INSERT INTO {table} OVERRIDING SYSTEM VALUE TABLE saved_{table};"));
    for (promise, damage) in [
        (1, "DELETE FROM workunit WHERE number = 2"),
        (1, "UPDATE workunit SET holders = '{1}' WHERE number = 2"),
        (2, "UPDATE result SET volunteer_id = 1, host_id = 1 WHERE state = 'in_progress'"),
        (2, "UPDATE result SET host_id = 1 WHERE state = 'in_progress'"),
        (3, "UPDATE workunit SET canonical_result_id = id * 1000 WHERE number = 1"),
        (3, "UPDATE batch SET settings = jsonb_set(settings, '{replication,quorum}', '3')"),
        (3, "UPDATE output SET digest = set_byte(digest, 0, get_byte(digest, 0) # 1) WHERE result_id % 1000 = 1"),
        (3, "UPDATE batch SET cancelled_at = now()"),
        (4, "INSERT INTO outcome_due (result_ids, outcomes) SELECT ARRAY[result_id], '{valid}' FROM ledger"),
        (4, "UPDATE earnings SET total = total + 1 WHERE earner = 'app'"),
        (4, "DELETE FROM ledger"),
        (5, "UPDATE workunit SET wanted = 0 WHERE number = 2"),
        (5, "UPDATE workunit SET lane_id = 0 WHERE number = 2"),
        (5, "UPDATE batch SET failed = 1"),
        (6, "INSERT INTO queue_usage SELECT queue_id, id, 'cpu', 0, -1, 0, 0 FROM batch"),
        (7, "DELETE FROM file WHERE sha256 IN (SELECT sha256s_of(inputs) FROM workunit WHERE number = 2)"),
        (7, "DELETE FROM output WHERE result_id % 1000 = 0"),
    ] {
        execute(damage.into()).await;
        assert_eq!(broken_promises(&project).await, json!([promise]), "{damage}");
        execute(format!("SET session_replication_role = replica; {}", restore.concat())).await;
    }
    assert_eq!(broken_promises(&project).await, json!([]));

    let (outputs, aside) = (project.path("project/data/files/outputs"), project.path("aside"));
    std::fs::rename(&outputs, &aside).unwrap();
    assert_eq!(broken_promises(&project).await, json!([7]));
    std::fs::rename(&aside, &outputs).unwrap();
    project.finish().await;
}
