//! The slow copies that hold up the end of a batch.

use muster_model::BatchId;
use sqlx::query_as;

use crate::{Result, Store, each};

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

/// A batch whose copies straggle once they are `age` seconds old, until it has had `allowance` that did.
pub struct Tail {
    pub batch: BatchId,
    pub age: f64,
    pub allowance: u64,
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

    /// Marks the oldest stragglers, each of which is then replaced. It reads every task in progress, once for all batches.
    pub async fn mark_stragglers(&self, mut tails: Vec<Tail>) -> Result<()> {
        tails.sort_by_key(|tail| tail.batch);
        let statement = query_as(include_str!("sql/mark_stragglers.sql"))
            .bind(each(&tails, |tail| tail.batch))
            .bind(each(&tails, |tail| tail.age))
            .bind(each(&tails, |tail| tail.allowance as i64));
        self.execute(statement).await
    }
}
