//! Keeps the appended deltas short. Each statement leaves every sum as it was.

use sqlx::query_as;

use crate::{Result, Store};

impl Store {
    /// Moves progress deltas into their batches, and marks those that are complete.
    pub async fn fold_progress(&self) -> Result<()> {
        self.bounded(async {
            if self.column::<i32>(query_as("SELECT 1 FROM batch_progress LIMIT 1")).await?.is_empty() {
                return Ok(());
            }
            let mut transaction = self.pool().begin().await?;
            let (alone,) = query_as("SELECT pg_try_advisory_xact_lock(1, 1)").fetch_one(&mut *transaction).await?;
            if alone {
                sqlx::query(include_str!("sql/fold_progress.sql")).execute(&mut *transaction).await?;
            }
            Ok(transaction.commit().await?)
        })
        .await
    }

    /// Replaces each batch's usage deltas with their sum, and moves an ended batch's recent work to its submitter.
    pub async fn compact_usage(&self) -> Result<()> {
        // The lock keeps two janitors from taking the same rows in different orders.
        let sql = "WITH taken AS (
                DELETE FROM queue_usage
                WHERE (SELECT pg_try_advisory_xact_lock(1, 2)) AND EXISTS (SELECT FROM queue_usage WHERE owner_id IS NULL)
                RETURNING queue_id, batch_id, ledger, tasks, slots, work, recent * faded(made_at) AS recent, owner_id
            ), sums AS (
                SELECT queue_id, batch_id, ledger, sum(tasks) AS tasks, sum(slots) AS slots, sum(work) AS work, sum(recent) AS recent,
                    coalesce(max(owner_id), (SELECT owner_id FROM batch WHERE id = batch_id)) AS owner_id,
                    sum(tasks) <> 0 OR sum(slots) <> 0 OR (SELECT state = 'running' FROM batch WHERE id = batch_id) IS TRUE AS live
                FROM taken WHERE batch_id <> 0 GROUP BY queue_id, batch_id, ledger
            )
            INSERT INTO queue_usage (queue_id, owner_id, ledger, batch_id, tasks, slots, work, recent)
            SELECT queue_id, owner_id, ledger, batch_id, tasks, slots, work, recent FROM sums WHERE live
            UNION ALL
            SELECT queue_id, owner_id, ledger, 0, 0, 0, 0, sum(recent) FROM (
                SELECT queue_id, owner_id, ledger, recent FROM sums WHERE NOT live
                UNION ALL SELECT queue_id, owner_id, ledger, recent FROM taken WHERE batch_id = 0
            ) AS ended GROUP BY 1, 2, 3 HAVING sum(recent) >= 1";
        self.execute(query_as(sql)).await
    }

    /// Jobs done and failed in each of the last `steps` of so many minutes, oldest first.
    pub async fn throughput(&self, steps: i64, minutes: i64) -> Result<Vec<(i64, i64)>> {
        let sql = "SELECT counts.* FROM generate_series($1 - 1, 0, -1) AS ago,
                LATERAL (SELECT (floor(date_part('epoch', now()) / 60)::bigint / $2 - ago) * $2 AS first) AS step, LATERAL (
                    SELECT coalesce(sum(done), 0)::bigint, coalesce(sum(failed), 0)::bigint FROM throughput
                    WHERE minute >= first AND minute < first + $2
                ) AS counts";
        self.all(query_as(sql).bind(steps).bind(minutes)).await
    }
}
