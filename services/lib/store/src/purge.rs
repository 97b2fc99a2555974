//! Removes the history of batches that were retired long ago. Their own rows and totals stay.

use muster_model::{BatchId, WorkunitId};
use sqlx::query_as;

use crate::{Result, Store};

/// The next stretch of a batch's jobs.
#[derive(sqlx::FromRow)]
pub struct Stretch {
    pub batch_id: BatchId,
    /// The number of its first job.
    first: i64,
    end: i64,
    /// Set if it has only workunits that were retried.
    first_retried: Option<WorkunitId>,
    workunit_ids: Vec<i64>,
    result_ids: Vec<i64>,
    /// Outputs that arrived after the batch was cleared.
    pub objects: Vec<String>,
    /// JSON Lines, if they were asked for.
    pub archive: Option<String>,
}

impl Stretch {
    /// The same whenever this stretch is read, so a repeated purge writes the same archive.
    pub fn name(&self) -> String {
        self.first_retried.map_or_else(|| format!("{:012}", self.first), |workunit| format!("retried-{workunit}"))
    }
}

impl Store {
    /// From here on, late reports for these batches are acknowledged and dropped.
    pub async fn begin_purges(&self, retired_seconds: f64) -> Result<()> {
        let sql = "UPDATE batch SET state = 'purged'
            WHERE state = 'retired' AND cleared >= total AND ended_at < now() - $1 * interval '1 second'
              AND (SELECT coalesce(sum(tasks), 0) FROM queue_usage WHERE batch_id = batch.id) = 0";
        self.execute(query_as(sql).bind(retired_seconds)).await
    }

    pub async fn next_purge(&self, jobs: i64, archive: bool) -> Result<Option<Stretch>> {
        self.optional(query_as(include_str!("sql/next_purge.sql")).bind(jobs).bind(archive)).await
    }

    pub async fn purge(&self, stretch: &Stretch) -> Result<()> {
        let statement =
            query_as(include_str!("sql/purge.sql")).bind(stretch.batch_id).bind(stretch.first).bind(stretch.end);
        self.execute(statement.bind(&stretch.workunit_ids).bind(&stretch.result_ids)).await
    }
}
