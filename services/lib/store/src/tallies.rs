//! Keeps the appended deltas short. Each statement leaves every sum as it was.

use sqlx::query_as;

use crate::{Result, Store};

impl Store {
    /// Moves progress deltas into their batches, and marks those that are complete.
    pub async fn fold_progress(&self) -> Result<()> {
        // The advisory locks keep two janitors from taking the same rows in different orders.
        let sql = "WITH taken AS (
                DELETE FROM batch_progress WHERE (SELECT pg_try_advisory_xact_lock(1, 1)) RETURNING *
            ), sums AS (
                SELECT array_agg(batch_id) AS ids, array_agg(done) AS done, array_agg(failed) AS failed, array_agg(credit) AS credit
                FROM (
                    SELECT batch_id, sum(done) AS done, sum(failed) AS failed, sum(credit) AS credit
                    FROM taken GROUP BY batch_id ORDER BY batch_id
                ) AS per_batch
            )
            UPDATE batch SET (done, failed, credit, state) = (
                SELECT batch.done + sums.done[i], batch.failed + sums.failed[i], batch.credit + sums.credit[i],
                    CASE WHEN batch.done + sums.done[i] + batch.failed + sums.failed[i] = total THEN 'finished' ELSE state END
                FROM sums, width_bucket(id, ids) AS i
            )
            WHERE id = ANY((SELECT ids FROM sums)::bigint[])";
        self.execute(query_as(sql)).await
    }

    /// Replaces each batch's usage deltas with their sum.
    pub async fn compact_usage(&self) -> Result<()> {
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
