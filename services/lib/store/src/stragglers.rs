//! The slow copies that hold up the end of a batch.

use muster_model::BatchId;
use sqlx::query_as;

use crate::{Result, Store};

/// A running batch that takes no more jobs.
#[derive(sqlx::FromRow)]
pub struct Closing {
    pub id: BatchId,
    pub total: i64,
    pub unfinished: i64,
    /// Of each job.
    pub copies: i64,
    /// How many it has had.
    pub stragglers: i64,
}

impl Store {
    pub async fn closing_batches(&self) -> Result<Vec<Closing>> {
        let sql = "SELECT id, total, total - done - failed AS unfinished, stragglers, (settings #>> '{replication,copies}')::bigint AS copies
            FROM batch WHERE state = 'running' AND NOT open AND done > 0";
        self.all(query_as(sql)).await
    }

    /// Seconds from send to report, of the successes of up to `jobs` jobs spread over the batch.
    pub async fn turnarounds(&self, batch: &Closing, jobs: i64) -> Result<Vec<f64>> {
        let sql = "SELECT seconds FROM generate_series(0, $2 - 1, greatest($2 / $3, 1)) AS wanted_number,
            LATERAL (SELECT id FROM workunit WHERE batch_id = $1 AND number = wanted_number OFFSET 0) AS workunit,
            LATERAL (
                SELECT date_part('epoch', reported_at - sent_at) AS seconds FROM result
                WHERE id BETWEEN workunit.id * 1000 AND workunit.id * 1000 + 999 AND state = 'success' OFFSET 0
            ) AS result";
        self.column(query_as(sql).bind(batch.id).bind(batch.total).bind(jobs)).await
    }

    /// Marks the oldest copies that are older than `age` seconds, until the batch has had `allowance`. Each is then replaced.
    pub async fn mark_stragglers(&self, batch: BatchId, age: f64, allowance: u64) -> Result<()> {
        let sql = "WITH marked AS (
                UPDATE result SET straggling = true WHERE id = ANY(ARRAY(
                    SELECT id FROM result
                    WHERE state = 'in_progress' AND batch_id = $1 AND sent_at < now() - $2 * interval '1 second' AND NOT straggling AND NOT unneeded
                    ORDER BY sent_at LIMIT (SELECT greatest($3 - stragglers, 0) FROM batch WHERE id = $1) FOR NO KEY UPDATE SKIP LOCKED
                )) RETURNING id
            ), counted AS (
                UPDATE batch SET stragglers = stragglers + (SELECT count(*) FROM marked) WHERE id = $1 AND EXISTS (SELECT FROM marked)
            )
            INSERT INTO transition_due (workunit_id, sweep_at) SELECT id / 1000, now() FROM marked";
        self.execute(query_as(sql).bind(batch).bind(age).bind(allowance as i64)).await
    }
}
