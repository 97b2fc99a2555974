//! Jobs that wait for their app's assimilator, and jobs that are parked.

use muster_model::{AppId, BatchId, ResultId, WorkunitId, WorkunitState};
use sqlx::query_as;

use crate::{Result, Store, changes::Change};

/// A delivery that has failed this often is parked.
const MAX_FAULTS: i32 = 10;

#[derive(Debug, sqlx::FromRow)]
pub struct Delivery {
    pub workunit_id: WorkunitId,
    pub batch_id: BatchId,
    pub job: String,
    pub state: WorkunitState,
    pub canonical_result_id: Option<ResultId>,
}

/// Jobs of one batch that are held up for one reason.
#[derive(Debug, sqlx::FromRow)]
pub struct Holdup {
    pub jobs: i64,
    pub sample_job: String,
    pub reason: String,
    pub parked: bool,
}

impl Store {
    pub async fn apps_with_deliveries(&self) -> Result<Vec<AppId>> {
        self.column(query_as("SELECT id FROM app WHERE (SELECT true FROM delivery_due WHERE app_id = app.id AND sweep_at <= now() LIMIT 1)")).await
    }

    /// The delivery that has been due longest, which nobody else is given for so many seconds.
    pub async fn lease_delivery(&self, app: AppId, seconds: f64) -> Result<Option<Delivery>> {
        let sql = "WITH leased AS (
                UPDATE delivery_due SET sweep_at = now() + $2 * interval '1 second', attempts = attempts + 1 WHERE workunit_id = (
                    SELECT workunit_id FROM delivery_due WHERE app_id = $1 AND sweep_at <= now() ORDER BY sweep_at LIMIT 1 FOR UPDATE SKIP LOCKED
                ) RETURNING workunit_id, batch_id, job, ended_as AS state
            )
            SELECT *, (SELECT canonical_result_id FROM workunit WHERE id = workunit_id) FROM leased";
        self.optional(query_as(sql).bind(app).bind(seconds)).await
    }

    /// Unless it was `taken`, its outputs stay.
    pub async fn end_delivery(&self, id: WorkunitId, taken: bool) -> Result<()> {
        let sql = "WITH ended AS (DELETE FROM delivery_due WHERE workunit_id = $1 RETURNING workunit_id)
            INSERT INTO delivered SELECT * FROM ended WHERE $2";
        self.execute(query_as(sql).bind(id).bind(taken)).await
    }

    pub async fn put_off_delivery(&self, id: WorkunitId, error: &str, is_fault: bool) -> Result<()> {
        let sql = "UPDATE delivery_due SET last_error = $2, faults = faults + $3::boolean::integer,
                sweep_at = CASE WHEN faults + $3::integer >= $4 THEN 'infinity' ELSE now() + (1 << least(attempts - 1, 7)) * interval '1 second' END
            WHERE workunit_id = $1";
        self.execute(query_as(sql).bind(id).bind(error).bind(is_fault).bind(MAX_FAULTS)).await
    }

    /// The commonest reasons for which a validator or assimilator has not dealt with a batch's jobs.
    pub async fn holdups(&self, batch: BatchId) -> Result<Vec<Holdup>> {
        let sql = "SELECT count(*) AS jobs, min(job) AS sample_job, reason, parked FROM (
                (SELECT job, max(last_error) AS reason, max(sweep_at) = 'infinity' AS parked
                 FROM (SELECT * FROM transition_due WHERE last_error IS NOT NULL OFFSET 0) AS due, LATERAL (
                     SELECT coalesce(name, number::text, '') AS job FROM workunit WHERE id = workunit_id AND batch_id = $1 OFFSET 0
                 ) AS workunit GROUP BY job)
                UNION ALL SELECT job, last_error, sweep_at = 'infinity' FROM delivery_due WHERE batch_id = $1 AND last_error IS NOT NULL
            ) AS held GROUP BY reason, parked ORDER BY parked DESC, jobs DESC LIMIT 5";
        self.all(query_as(sql).bind(batch)).await
    }

    /// Makes a batch's parked and postponed jobs due now, and says how many there were.
    pub async fn release(&self, change: Change<'_>, batch: BatchId) -> Result<u64> {
        let sql = "WITH judged AS (
                UPDATE transition_due SET (sweep_at, attempts, faults, last_error) = (now(), 0, 0, NULL)
                WHERE (last_error IS NOT NULL OR sweep_at = 'infinity') AND (SELECT batch_id FROM workunit WHERE id = workunit_id) = $1 RETURNING workunit_id
            ), handed AS (
                UPDATE delivery_due SET (sweep_at, attempts, faults, last_error) = (now(), 0, 0, NULL)
                WHERE batch_id = $1 AND last_error IS NOT NULL RETURNING workunit_id
            )
            SELECT count(*) FROM (SELECT * FROM judged UNION SELECT * FROM handed) AS released HAVING count(*) > 0";
        Ok(self.recorded::<(i64,)>(change, query_as(sql).bind(batch)).await?.map_or(0, |(jobs,)| jobs as u64))
    }
}
