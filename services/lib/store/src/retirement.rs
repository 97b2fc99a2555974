//! Deletes the outputs and logs of retired batches. Digests stay, so that a late result can still be judged and paid.

use muster_model::{BatchId, WorkunitId};
use sqlx::query_as;

use crate::{Result, Store, changes::Change};

/// The next stretch of a retired batch's jobs.
#[derive(sqlx::FromRow)]
pub struct Clearance {
    batch_id: BatchId,
    end: i64,
    last_retried: Option<WorkunitId>,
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

    pub async fn next_clearance(&self, jobs: i64) -> Result<Option<Clearance>> {
        self.optional(query_as(include_str!("sql/next_clearance.sql")).bind(jobs)).await
    }

    pub async fn clear(&self, clearance: &Clearance) -> Result<()> {
        let sql = "WITH logs AS (UPDATE result SET stderr = NULL WHERE id = ANY($3) AND stderr <> ''),
                outputs AS (UPDATE output SET content = NULL, object = NULL WHERE result_id = ANY($3))
            UPDATE batch SET cleared = greatest(cleared, $2), last_retried_cleared = greatest(last_retried_cleared, $4)
            WHERE id = $1";
        let Clearance { batch_id, end, result_ids, last_retried, .. } = clearance;
        self.execute(query_as(sql).bind(batch_id).bind(end).bind(result_ids).bind(last_retried)).await
    }
}
