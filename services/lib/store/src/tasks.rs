//! The tasks that a host holds, for contacts in which it has lost some, has others, or is to give some up.

use muster_model::{BatchId, LaneId, ResultId, ResultState, TaskName, VersionId, VolunteerId};
use sqlx::query_as;

use crate::{Result, Store, contacts::Sent};

/// A copy that is to be sent again.
#[derive(Debug, sqlx::FromRow)]
pub struct Resend {
    #[sqlx(flatten)]
    pub sent: Sent,
    pub lane_id: LaneId,
    pub version_id: VersionId,
    pub still_needed: bool,
    pub seconds_left: f64,
}

#[derive(Debug, sqlx::FromRow)]
pub struct ChargedResult {
    #[sqlx(flatten)]
    pub task: TaskName,
    pub batch_id: BatchId,
    pub ledger: String,
    pub slots: i32,
    pub work: f64,
    /// Seconds since it was sent.
    pub age: f64,
}

impl Store {
    /// What each of these results is charged, newest first.
    pub async fn charged_results(&self, ids: &[ResultId]) -> Result<Vec<ChargedResult>> {
        let sql = "SELECT id, nonce, batch_id, ledger, slots, work, date_part('epoch', now() - sent_at) AS age
            FROM result WHERE id = ANY($1) ORDER BY sent_at DESC, id DESC";
        self.all(query_as(sql).bind(ids)).await
    }

    pub async fn to_resend(&self, ids: &[ResultId]) -> Result<Vec<Resend>> {
        let sql = "SELECT id, nonce, version_id, date_part('epoch', deadline)::bigint AS deadline,
                date_part('epoch', deadline - now()) AS seconds_left, workunit.*
            FROM result, LATERAL (
                SELECT lane_id, fpops, arguments, inputs, state = 'open' AS still_needed
                FROM workunit WHERE id = result.id / 1000 OFFSET 0
            ) AS workunit
            WHERE id = ANY($1) AND reported_at IS NULL";
        self.all(query_as(sql).bind(ids)).await
    }

    /// Notes that their host is being told these results' later deadlines.
    pub async fn extensions_told(&self, ids: &[ResultId]) -> Result<()> {
        self.execute(query_as("UPDATE result SET extended = false WHERE id = ANY($1)").bind(ids)).await
    }

    /// Has results time out now, so that other hosts get the work.
    pub async fn write_off(&self, ids: &[ResultId]) -> Result<()> {
        let sql = "UPDATE result SET deadline = now() WHERE id = ANY($1) AND reported_at IS NULL AND deadline > now()";
        self.execute(query_as(sql).bind(ids)).await
    }

    /// The state of each of these results that is the volunteer's.
    pub async fn result_states(
        &self,
        volunteer: VolunteerId,
        ids: &[ResultId],
    ) -> Result<Vec<(TaskName, ResultState)>> {
        let sql = "SELECT id, nonce, state FROM result WHERE id = ANY($1) AND volunteer_id = $2";
        let rows = self.all(query_as(sql).bind(ids).bind(volunteer)).await?;
        Ok(rows.into_iter().map(|(id, nonce, state)| (TaskName { id, nonce }, state)).collect())
    }
}
