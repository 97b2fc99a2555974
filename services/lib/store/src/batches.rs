//! Batches: loaded out of sight in many commits, made visible in one, and counted.

use muster_model::{AppId, AppSettings, BatchId, Credit, LaneId, Needs, QueueId};
use sqlx::{query_as, types::Json};

use crate::{Error, Result, Store, each};

pub struct NewBatch<'a> {
    pub app: AppId,
    pub queue: QueueId,
    pub name: &'a str,
    pub idempotency_key: Option<&'a str>,
    pub salt: i64,
    pub settings: &'a AppSettings,
}

pub struct NewJob {
    pub lane: LaneId,
    pub name: Option<String>,
    pub command_line: String,
    /// Packed digests.
    pub inputs: Vec<u8>,
    pub fpops: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Loaded {
    Yes,
    /// Another job of the batch has this name. The batch must be discarded.
    NameTaken(String),
    /// The batch stood idle for so long that it was discarded.
    BatchGone,
}

#[derive(Debug, sqlx::FromRow)]
pub struct Progress {
    pub total: i64,
    pub done: i64,
    pub failed: i64,
    pub running: i64,
    pub credit: Credit,
}

#[derive(Debug, sqlx::FromRow)]
pub struct Batch {
    pub id: BatchId,
    pub name: String,
    pub app: String,
    pub queue: String,
    /// Unix time.
    pub created_at: i64,
    #[sqlx(json)]
    pub settings: AppSettings,
    #[sqlx(flatten)]
    pub progress: Progress,
}

#[derive(Debug, sqlx::FromRow)]
pub struct Totals {
    #[sqlx(flatten)]
    pub progress: Progress,
    pub volunteers: i64,
    pub hosts: i64,
    pub transitions_due: i64,
    pub grants_due: i64,
}

impl Store {
    pub async fn leaf_queue(&self, path: &str) -> Result<Option<QueueId>> {
        let sql = "SELECT id FROM queue WHERE path = $1 AND NOT EXISTS (SELECT FROM queue child WHERE child.parent_id = queue.id)";
        Ok(self.column(query_as(sql).bind(path)).await?.pop())
    }

    pub async fn batch_with_key(&self, idempotency_key: &str) -> Result<Option<BatchId>> {
        let sql = "SELECT id FROM batch WHERE idempotency_key = $1 AND state <> 'loading'";
        Ok(self.column(query_as(sql).bind(idempotency_key)).await?.pop())
    }

    pub async fn begin_batch(&self, batch: NewBatch<'_>) -> Result<BatchId> {
        let sql = "INSERT INTO batch (app_id, queue_id, name, idempotency_key, salt, settings)
            VALUES ($1, $2, $3, $4, $5, $6) RETURNING id";
        let NewBatch { app, queue, name, idempotency_key, salt, settings } = batch;
        let statement = query_as(sql).bind(app).bind(queue).bind(name).bind(idempotency_key).bind(salt);
        Ok(self.one::<(BatchId,)>(statement.bind(Json(settings))).await?.0)
    }

    pub async fn add_lane(&self, batch: BatchId, needs: Needs) -> Result<LaneId> {
        let sql = "INSERT INTO lane (batch_id, needs) VALUES ($1, $2) RETURNING id";
        Ok(self.one::<(LaneId,)>(query_as(sql).bind(batch).bind(Json(needs))).await?.0)
    }

    /// Appends jobs to a batch that is loading. Their names must differ from one another.
    pub async fn add_jobs(&self, batch: BatchId, jobs: &[NewJob]) -> Result<Loaded> {
        let sql = "WITH grown AS (
                UPDATE batch SET total = total + cardinality($2::bigint[]), loaded_at = now()
                WHERE id = $1 AND (state = 'loading') IS TRUE
                RETURNING total - cardinality($2) AS first, queue_id, (settings #>> '{replication,copies}')::smallint AS copies
            ), added AS (
                INSERT INTO workunit (batch_id, number, lane_id, queue_id, wanted, name, command_line, inputs, fpops)
                SELECT $1, first + position - 1, lane_id, queue_id, copies, name, command_line, inputs, fpops
                FROM grown, unnest($2, $3::text[], $4::text[], $5::bytea[], $6::bigint[])
                    WITH ORDINALITY AS job (lane_id, name, command_line, inputs, fpops, position)
            ), named AS (
                INSERT INTO job_name SELECT $1, name FROM grown, unnest($3) AS name WHERE name IS NOT NULL
                ON CONFLICT DO NOTHING RETURNING name
            )
            SELECT (SELECT name FROM unnest($3) AS name WHERE name NOT IN (SELECT name FROM named) AND name IS NOT NULL LIMIT 1)
            FROM grown";
        let statement = query_as(sql)
            .bind(batch)
            .bind(each(jobs, |job| job.lane))
            .bind(each(jobs, |job| job.name.as_deref()))
            .bind(each(jobs, |job| job.command_line.as_str()))
            .bind(each(jobs, |job| job.inputs.as_slice()))
            .bind(each(jobs, |job| job.fpops as i64));
        Ok(match self.column(statement).await?.pop() {
            None => Loaded::BatchGone,
            Some(Some(name)) => Loaded::NameTaken(name),
            Some(None) => Loaded::Yes,
        })
    }

    /// Makes a loaded batch visible. Says no if it is gone, or if another has taken its idempotency key meanwhile.
    pub async fn admit_batch(&self, batch: BatchId) -> Result<bool> {
        let sql = "UPDATE batch SET state = 'running' WHERE id = $1 AND (state = 'loading') IS TRUE RETURNING id";
        match self.column::<BatchId>(query_as(sql).bind(batch)).await {
            Err(Error::Failed(sqlx::Error::Database(error))) if error.is_unique_violation() => Ok(false),
            admitted => Ok(!admitted?.is_empty()),
        }
    }

    /// Removes a batch if it was never made visible.
    pub async fn discard_batch(&self, batch: BatchId) -> Result<()> {
        // The lock waits out a chunk that is being added, so that the second statement sees its rows.
        let mut transaction = self.pool.begin().await?;
        let sql = "DELETE FROM batch WHERE id = $1 AND (state = 'loading') IS TRUE";
        if sqlx::query(sql).bind(batch).execute(&mut *transaction).await?.rows_affected() > 0 {
            let sql =
                "WITH names AS (DELETE FROM job_name WHERE batch_id = $1) DELETE FROM workunit WHERE batch_id = $1";
            sqlx::query(sql).bind(batch).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Batches whose submission has been silent for an hour.
    pub async fn abandoned_batches(&self) -> Result<Vec<BatchId>> {
        self.column(query_as("SELECT id FROM batch WHERE state = 'loading' AND loaded_at < now() - interval '1 hour'"))
            .await
    }

    pub async fn batch(&self, id: BatchId) -> Result<Option<Batch>> {
        let sql = "SELECT id, name, settings, date_part('epoch', created_at)::bigint AS created_at,
                (SELECT name FROM app WHERE id = app_id) AS app, (SELECT path FROM queue WHERE id = queue_id) AS queue,
                total, batch.done + recent.done AS done, batch.failed + recent.failed AS failed,
                batch.credit + recent.credit AS credit,
                (SELECT coalesce(sum(slots), 0)::bigint FROM queue_usage WHERE batch_id = $1) AS running
            FROM batch, (
                SELECT coalesce(sum(done), 0)::bigint AS done, coalesce(sum(failed), 0)::bigint AS failed,
                    coalesce(sum(credit), 0)::bigint AS credit
                FROM batch_progress WHERE batch_id = $1
            ) AS recent
            WHERE id = $1 AND (state <> 'loading') IS TRUE";
        self.optional(query_as(sql).bind(id)).await
    }

    pub async fn totals(&self) -> Result<Totals> {
        let sql = "SELECT coalesce(sum(total), 0)::bigint AS total, coalesce(sum(done), 0)::bigint AS done,
                coalesce(sum(failed), 0)::bigint AS failed, coalesce(sum(credit), 0)::bigint AS credit,
                (SELECT coalesce(sum(slots), 0)::bigint FROM queue_usage) AS running,
                (SELECT count(*) FROM volunteer) AS volunteers, (SELECT count(*) FROM host) AS hosts,
                (SELECT count(DISTINCT workunit_id) FROM transition_due) AS transitions_due,
                (SELECT count(*) FROM grant_due) AS grants_due
            FROM (
                SELECT total, done, failed, credit FROM batch WHERE state <> 'loading'
                UNION ALL SELECT 0, done, failed, credit FROM batch_progress
            ) AS parts";
        self.one(query_as(sql)).await
    }
}
