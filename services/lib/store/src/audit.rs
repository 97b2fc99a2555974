//! Checks Muster's promises against the rows.
//!
//! `sql/audit.sql` holds the checks. Each begins with its promise and rule, and selects one line for each violation.

use muster_model::{Digest, QueueId};
use sqlx::{AssertSqlSafe, Executor, query_as};

use crate::{Result, Store, digest};

pub const MAX_EXAMPLES: usize = 5;

#[derive(Debug)]
pub struct Check {
    pub promise: u32,
    pub rule: &'static str,
    pub violations: u64,
    pub examples: Vec<String>,
}

/// A leaf's results in progress in one ledger.
#[derive(Debug, sqlx::FromRow)]
pub struct Holding {
    pub queue_id: QueueId,
    pub ledger: String,
    pub tasks: i64,
    pub slots: i64,
    /// Whether one was sent under the limits that are in force now.
    pub sent_since_change: bool,
}

#[derive(Debug)]
pub struct Audit {
    pub checks: Vec<Check>,
    /// Of the catalogue.
    pub generation: i64,
    pub holdings: Vec<Holding>,
    /// What object storage must hold: each file, with its key if it is an output.
    pub large_files: Vec<(Digest, Option<String>)>,
}

pub(crate) async fn large_files(snapshot: &mut sqlx::PgConnection) -> Result<Vec<(Digest, Option<String>)>> {
    let sql = "SELECT digest, NULL FROM file WHERE content IS NULL
        UNION ALL SELECT digest, object FROM output JOIN result ON result.id = result_id JOIN batch ON batch.id = batch_id
        WHERE object IS NOT NULL AND batch.state NOT IN ('retired', 'purged')";
    let rows: Vec<(Vec<u8>, Option<String>)> = query_as(sql).fetch_all(snapshot).await?;
    rows.into_iter().map(|(packed, object)| Ok((digest(&packed)?, object))).collect()
}

impl Store {
    /// Reads one snapshot, so a busy server shows no false violations.
    pub async fn audit(&self) -> Result<Audit> {
        let mut snapshot = self.pool().begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
        // Unlike all else, these statements read whole tables.
        let planner = "SET LOCAL enable_seqscan = on; SET LOCAL enable_hashjoin = on; SET LOCAL enable_mergejoin = on;
            SET LOCAL enable_hashagg = on; SET LOCAL enable_nestloop = off; SET LOCAL work_mem = '64MB'";
        snapshot.execute(planner).await?;
        let mut checks = Vec::new();
        for check in include_str!("sql/audit.sql").split("-- promise ").skip(1) {
            let (promise, rule, select) = parse(check).expect("each check begins `-- promise N: rule`");
            let sql = format!("SELECT line, count(*) OVER () FROM ({select}) AS found (line) LIMIT {MAX_EXAMPLES}");
            let rows: Vec<(String, i64)> = query_as(AssertSqlSafe(sql)).fetch_all(&mut *snapshot).await?;
            let violations = rows.first().map_or(0, |(_, count)| *count as u64);
            checks.push(Check {
                promise,
                rule,
                violations,
                examples: rows.into_iter().map(|(line, _)| line).collect(),
            });
        }
        let large_files = large_files(&mut snapshot).await?;
        // The two seconds are for sends that were under way.
        let sql = "SELECT queue_id, ledger, count(*) AS tasks, sum(slots) AS slots,
                max(sent_at) > (SELECT limits_changed_at + interval '2 seconds' FROM project) AS sent_since_change
            FROM result WHERE state = 'in_progress' GROUP BY queue_id, ledger";
        let holdings = query_as(sql).fetch_all(&mut *snapshot).await?;
        let (generation,) = query_as("SELECT generation FROM project").fetch_one(&mut *snapshot).await?;
        snapshot.commit().await?;
        Ok(Audit { checks, generation, holdings, large_files })
    }
}

fn parse(check: &str) -> Option<(u32, &str, &str)> {
    let (title, select) = check.split_once('\n')?;
    let (promise, rule) = title.split_once(": ")?;
    Some((promise.parse().ok()?, rule, select.trim().strip_suffix(';')?))
}
