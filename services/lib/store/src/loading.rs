//! Makes batches: loaded out of sight in many commits, and made visible in one.

use std::collections::BTreeMap;

use muster_model::{
    Affinity, AppId, AppSettings, BatchId, Credit, Digest, LaneId, Needs, QueueId, SubmitterId, Target, Traits,
};
use muster_queues::{QueueSpec, admission};
use sqlx::{query_as, types::Json};

use crate::{
    Result, Store, each,
    queues::{Lock, Unfinished, lock},
};

/// The running batches in the queue of the batch $1, with only their unfinished jobs counted.
const NEIGHBOURS: &str = "SELECT id, queue_id, owner_id, priority, admission, total - done - failed
        - (SELECT coalesce(sum(done + failed), 0)::bigint FROM batch_progress WHERE batch_id = batch.id) AS total
    FROM batch WHERE state = 'running' AND (queue_id = (SELECT queue_id FROM batch WHERE id = $1)) IS TRUE";

pub struct NewBatch<'a> {
    pub app: AppId,
    pub queue: QueueId,
    pub owner: SubmitterId,
    pub name: &'a str,
    pub idempotency_key: Option<&'a str>,
    pub salt: i64,
    pub settings: &'a AppSettings,
    pub priority: i32,
    pub pinned_version: Option<u32>,
    pub open: bool,
    pub pool: &'a str,
    pub target: Option<Target>,
}

#[derive(serde::Serialize, serde::Deserialize)]
pub struct NewJob {
    pub lane: LaneId,
    pub name: Option<String>,
    /// In the launcher's encoding.
    pub arguments: String,
    pub needs_launcher: bool,
    /// Packed digests.
    pub inputs: Vec<u8>,
    pub fpops: u64,
    pub affinity: Option<Affinity>,
    pub credit: Option<Credit>,
}

/// What jobs for a visible batch are checked against.
#[derive(Clone, Copy, Default)]
pub struct Append<'a> {
    pub request_id: Option<&'a str>,
    /// The batch's queue, if it has limits.
    pub leaf: Option<&'a QueueSpec>,
}

/// What became of jobs that were offered to a batch. All are added, or none.
#[derive(Debug, PartialEq, Eq)]
pub enum Loaded {
    /// By this call, or an earlier one with the same request id.
    Yes,
    /// Another job of the batch has this name.
    NameTaken(String),
    /// An input was deleted, as unused, a moment ago.
    FileGone,
    OverLimit(admission::OverLimit),
    /// The batch is gone or closed, or differs from these jobs in whether they have names.
    Refused,
}

impl Store {
    pub async fn batch_with_key(&self, owner: SubmitterId, idempotency_key: &str) -> Result<Option<BatchId>> {
        let sql = "SELECT id FROM batch WHERE idempotency_key = $1 AND owner_id = $2 AND state <> 'loading'";
        Ok(self.column(query_as(sql).bind(idempotency_key).bind(owner)).await?.pop())
    }

    pub async fn begin_batch(&self, batch: NewBatch<'_>) -> Result<BatchId> {
        let sql = "INSERT INTO batch (app_id, queue_id, owner_id, name, idempotency_key, salt, settings,
            priority, pinned_version, open, pool, target)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12) RETURNING id";
        let statement = query_as(sql)
            .bind(batch.app)
            .bind(batch.queue)
            .bind(batch.owner)
            .bind(batch.name)
            .bind(batch.idempotency_key)
            .bind(batch.salt)
            .bind(Json(batch.settings))
            .bind(batch.priority)
            .bind(batch.pinned_version.map(u32::cast_signed))
            .bind(batch.open)
            .bind(batch.pool)
            .bind(batch.target.map(i64::from));
        Ok(self.one::<(BatchId,)>(statement).await?.0)
    }

    pub async fn add_lane(&self, batch: BatchId, (needs, traits): &(Needs, Traits)) -> Result<LaneId> {
        let sql = "INSERT INTO lane (batch_id, needs, traits) VALUES ($1, $2, $3) RETURNING id";
        Ok(self.one::<(LaneId,)>(query_as(sql).bind(batch).bind(Json(needs)).bind(Json(traits))).await?.0)
    }

    /// Appends jobs to a batch that is loading or open. Either all have names, which differ, or none has.
    pub async fn add_jobs(&self, batch: BatchId, jobs: &[NewJob], append: Append<'_>) -> Result<Loaded> {
        let Some(first) = jobs.first() else { return Ok(Loaded::Yes) };
        let mut transaction = self.pool().begin().await?;
        if append.leaf.is_some() {
            lock(&mut transaction, Lock::Admissions).await?;
        }
        if let Some(id) = append.request_id {
            let claim =
                sqlx::query("INSERT INTO batch_append VALUES ($1, $2) ON CONFLICT DO NOTHING").bind(batch).bind(id);
            if claim.execute(&mut *transaction).await?.rows_affected() == 0 {
                drop(transaction);
                return self.await_standby().await.map(|()| Loaded::Yes);
            }
        }
        // After the claim, so that a repeat of an append that filled the queue still succeeds.
        if let Some(leaf) = append.leaf {
            let batches: Vec<Unfinished> = query_as(NEIGHBOURS).bind(batch).fetch_all(&mut *transaction).await?;
            if let Err(limit) = admission::append(leaf, &each(&batches, Unfinished::entry), batch, jobs.len() as u64) {
                return Ok(Loaded::OverLimit(limit));
            }
        }
        let mut uses = BTreeMap::<_, i64>::new();
        jobs.iter()
            .flat_map(|job| Digest::unpack(&job.inputs))
            .for_each(|input| *uses.entry(input.sha256).or_default() += 1);
        let statement = query_as(include_str!("sql/add_jobs.sql"))
            .bind(batch)
            .bind(each(jobs, |job| job.lane))
            .bind(each(jobs, |job| job.name.as_deref()))
            .bind(each(jobs, |job| job.arguments.as_str()))
            .bind(each(jobs, |job| job.inputs.as_slice()))
            .bind(each(jobs, |job| job.fpops as i64))
            .bind(jobs.iter().any(|job| job.needs_launcher))
            .bind(first.name.is_some())
            .bind(each(jobs, |job| job.affinity))
            .bind(each(jobs, |job| job.credit))
            .bind(Vec::from_iter(uses.keys()))
            .bind(Vec::from_iter(uses.values()));
        let added = match statement.fetch_all(&mut *transaction).await {
            Err(sqlx::Error::Database(error)) if error.is_foreign_key_violation() => return Ok(Loaded::FileGone),
            added => added?.pop(),
        };
        Ok(match added {
            None => Loaded::Refused,
            Some((Some(name),)) => Loaded::NameTaken(name),
            Some((None,)) => transaction.commit().await.map(|()| Loaded::Yes)?,
        })
    }

    /// Removes a batch if it was never made visible.
    pub async fn discard_batch(&self, batch: BatchId) -> Result<()> {
        // The lock waits out a chunk that is being added, so that the second statement sees its rows.
        let mut transaction = self.pool().begin().await?;
        let sql = "DELETE FROM batch WHERE id = $1 AND (state = 'loading') IS TRUE";
        if sqlx::query(sql).bind(batch).execute(&mut *transaction).await?.rows_affected() > 0 {
            let sql =
                "WITH names AS (DELETE FROM job_name WHERE batch_id = $1),
                released AS (DELETE FROM file_use WHERE batch_id = $1 RETURNING sha256),
                checked AS (INSERT INTO file_check (sha256s) SELECT array_agg(sha256) FROM released GROUP BY get_byte(sha256, 0))
                DELETE FROM workunit WHERE batch_id = $1";
            sqlx::query(sql).bind(batch).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Batches whose submission has been silent for an hour.
    pub async fn abandoned_batches(&self) -> Result<Vec<BatchId>> {
        self.column(query_as("SELECT id FROM batch WHERE state = 'loading' AND loaded_at < now() - interval '1 hour'"))
            .await
    }
}
