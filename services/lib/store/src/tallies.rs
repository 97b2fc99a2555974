//! Keeps the appended deltas short. Each statement leaves every sum as it was.

use sqlx::query_as;

use crate::{Result, Store};

impl Store {
    /// Moves progress deltas into their batches, and marks those that are complete.
    pub async fn fold_progress(&self) -> Result<()> {
        if self.column::<i32>(query_as("SELECT 1 FROM batch_progress LIMIT 1")).await?.is_empty() {
            return Ok(());
        }
        let mut transaction = self.pool.begin().await?;
        let (alone,) = query_as("SELECT pg_try_advisory_xact_lock(1, 1)").fetch_one(&mut *transaction).await?;
        if alone {
            sqlx::query(include_str!("sql/fold_progress.sql")).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Replaces each batch's usage deltas with their sum.
    pub async fn compact_usage(&self) -> Result<()> {
        // The lock keeps two janitors from taking the same rows in different orders.
        let sql = "WITH taken AS (
                DELETE FROM queue_usage
                WHERE (SELECT pg_try_advisory_xact_lock(1, 2))
                    AND (batch_id IN (SELECT batch_id FROM queue_usage GROUP BY batch_id HAVING count(*) > 1)) IS TRUE
                RETURNING *
            )
            INSERT INTO queue_usage (queue_id, batch_id, slots)
            SELECT queue_id, batch_id, sum(slots) FROM taken GROUP BY queue_id, batch_id HAVING sum(slots) <> 0";
        self.execute(query_as(sql)).await
    }
}
