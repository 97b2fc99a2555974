//! Deletes the outputs and logs of retired batches. Digests stay, so that a late result can still be judged and paid.

use muster_model::BatchId;
use sqlx::query_as;

use crate::{Result, Store, changes::Change};

/// The next stretch of a retired batch's jobs.
#[derive(sqlx::FromRow)]
pub struct Clearance {
    batch_id: BatchId,
    end: i64,
    result_ids: Vec<i64>,
    /// To be deleted from object storage before [`Store::clear`].
    pub objects: Vec<String>,
}

impl Store {
    /// Says whether the batch had ended and was not yet retired.
    pub async fn retire_batch(&self, change: Change<'_>, id: BatchId) -> Result<bool> {
        let sql = "UPDATE batch SET state = 'retired', ended_at = now() WHERE id = $1 AND (
                state = 'cancelled' OR state IN ('running', 'finished') AND NOT open
                    AND total = done + failed + (SELECT coalesce(sum(done + failed), 0) FROM batch_progress WHERE batch_id = $1)
            ) IS TRUE RETURNING id";
        Ok(self.recorded::<(BatchId,)>(change, query_as(sql).bind(id)).await?.is_some())
    }

    /// Retires the batches that have ended and expired, or that ended more than so many seconds ago.
    pub async fn retire_ended(&self, seconds: Option<f64>) -> Result<()> {
        let sql = "UPDATE batch SET state = 'retired', ended_at = now()
            WHERE state IN ('finished', 'cancelled') AND (ended_at < now() - $1 * interval '1 second' OR expires_at < now())";
        self.execute(query_as(sql).bind(seconds)).await
    }

    /// A batch waits until its assimilator has taken all that it is to.
    pub async fn next_clearance(&self, jobs: i64) -> Result<Option<Clearance>> {
        // Workunits that were retried have no number, and go with the first stretch.
        let sql = r#"SELECT batch.id AS batch_id, cleared + $1 AS "end", result_ids, ARRAY(
                SELECT object FROM output WHERE result_id = ANY(result_ids) AND object IS NOT NULL
            ) AS objects
            FROM (SELECT id, cleared FROM batch WHERE state = 'retired' AND cleared < total
                  AND NOT EXISTS (SELECT FROM delivery_due WHERE batch_id = batch.id) LIMIT 1) AS batch, LATERAL (
                SELECT coalesce(array_agg(id * 1000 + copy - 1), '{}') AS result_ids
                FROM (
                    SELECT id, holders FROM workunit WHERE batch_id = batch.id AND number >= cleared AND number < cleared + $1
                    UNION ALL SELECT id, holders FROM workunit WHERE batch_id = batch.id AND number IS NULL AND cleared = 0
                ) AS workunit, generate_series(1, cardinality(holders)) AS copy
            ) AS results"#;
        self.optional(query_as(sql).bind(jobs)).await
    }

    pub async fn clear(&self, clearance: &Clearance) -> Result<()> {
        let sql = "WITH logs AS (UPDATE result SET stderr = NULL WHERE id = ANY($3) AND stderr <> ''),
                outputs AS (UPDATE output SET content = NULL, object = NULL WHERE result_id = ANY($3))
            UPDATE batch SET cleared = greatest(cleared, $2) WHERE id = $1";
        self.execute(query_as(sql).bind(clearance.batch_id).bind(clearance.end).bind(&clearance.result_ids)).await
    }
}
