//! Batches that are visible: their counts, and what their owners do to them.

use std::sync::Arc;

use muster_model::{Admission, AppId, AppSettings, BatchId, BatchState, Credit, QueueId, SubmitterId, Target};
use sqlx::query_as;

use crate::{Page, Result, Store, changes::Change};

const COPIES_PER_EXTENSION: usize = 2000;
const JOBS_PER_RETRY: usize = 5000;

#[derive(Debug, sqlx::FromRow)]
pub struct Progress {
    pub total: i64,
    pub done: i64,
    pub failed: i64,
    pub cancelled: i64,
    pub running: i64,
    pub credit: Credit,
}

#[derive(Debug, sqlx::FromRow)]
pub struct Batch {
    pub id: BatchId,
    pub name: String,
    pub owner_id: SubmitterId,
    pub owner: String,
    pub app_id: AppId,
    pub app: String,
    pub queue: String,
    pub queue_id: QueueId,
    pub admission: Admission,
    pub pool: String,
    pub state: BatchState,
    pub priority: i32,
    pub salt: i64,
    pub pinned_version: Option<i32>,
    target: Option<i64>,
    pub open: bool,
    /// Whether its jobs have names of their own. Unset until it has a job.
    pub named: Option<bool>,
    /// Unix time.
    pub created_at: f64,
    /// How often a job has ended.
    pub completions: i64,
    #[sqlx(json)]
    pub settings: AppSettings,
    #[sqlx(flatten)]
    pub progress: Progress,
}

impl Batch {
    pub fn target(&self) -> Option<Target> {
        self.target?.try_into().ok()
    }

    pub fn is_retired(&self) -> bool {
        matches!(self.state, BatchState::Retired | BatchState::Purged)
    }
}

/// Batches as they were when first needed, for those of their fields that never change.
pub struct KnownBatches(quick_cache::sync::Cache<BatchId, Arc<Batch>>);

impl Default for KnownBatches {
    fn default() -> Self {
        Self(quick_cache::sync::Cache::new(10_000))
    }
}

impl KnownBatches {
    pub async fn get(&self, store: &Store, id: BatchId) -> Result<Arc<Batch>> {
        self.0
            .get_or_insert_async(&id, async { Ok(Arc::new(store.batch(id).await?.ok_or(sqlx::Error::RowNotFound)?)) })
            .await
    }
}

/// Whatever is unset stays as it is.
#[derive(Debug, Default)]
pub struct BatchUpdate<'a> {
    pub name: Option<&'a str>,
    pub priority: Option<i32>,
    pub deadline_seconds: Option<u32>,
    /// Added to the deadline of the copies that are out.
    pub grace_seconds: u32,
    pub close: bool,
}

#[derive(Debug, sqlx::FromRow)]
pub struct Totals {
    #[sqlx(flatten)]
    pub progress: Progress,
    pub volunteers: i64,
    pub hosts: i64,
    pub transitions_due: i64,
    pub grants_due: i64,
    pub deliveries_due: i64,
    pub parked: i64,
}

impl Store {
    pub async fn batch(&self, id: BatchId) -> Result<Option<Batch>> {
        let statement = query_as(include_str!("sql/batches.sql")).bind(id).bind(id).bind(1_i64);
        self.optional(statement.bind(None::<SubmitterId>)).await
    }

    /// Newest first.
    pub async fn batches(&self, only_of: Option<SubmitterId>, page: Page) -> Result<Vec<Batch>> {
        let newest = page.after.map_or(i64::MAX, |after| after.saturating_sub(1));
        self.all(query_as(include_str!("sql/batches.sql")).bind(0_i64).bind(newest).bind(page.limit).bind(only_of))
            .await
    }

    pub async fn update_batch(&self, change: Change<'_>, id: BatchId, update: BatchUpdate<'_>) -> Result<()> {
        // Closing may finish the batch, which only a fold notices.
        let sql = "WITH nudged AS (INSERT INTO batch_progress (batch_id) SELECT $1 WHERE $5)
            UPDATE batch SET name = coalesce($2, name), priority = coalesce($3, priority), open = open AND NOT $5,
                settings = settings || jsonb_strip_nulls(jsonb_build_object('deadline_seconds', $4::integer))
            WHERE id = $1 RETURNING id";
        let BatchUpdate { name, priority, deadline_seconds, grace_seconds, close } = update;
        if let Some(seconds) = deadline_seconds {
            self.extend_copies(id, i64::from(seconds) + i64::from(grace_seconds)).await?;
        }
        let statement = query_as(sql).bind(id).bind(name).bind(priority).bind(deadline_seconds.map(u32::cast_signed));
        self.recorded::<(BatchId,)>(change, statement.bind(close)).await.map(drop)
    }

    /// Gives each copy that is out at least so many seconds in all. It locks a few at a time, since their reports wait.
    async fn extend_copies(&self, batch: BatchId, seconds: i64) -> Result<()> {
        const FIND: &str = "SELECT ARRAY(SELECT id FROM result WHERE state = 'in_progress' AND batch_id = $1)";
        const EXTEND: &str = "UPDATE result SET deadline = sent_at + $2 * interval '1 second', extended = true
            WHERE id = ANY($1) AND (state = 'in_progress' AND deadline < sent_at + $2 * interval '1 second') IS TRUE";
        let (mut copies,): (Vec<i64>,) = self.one(query_as(FIND).bind(batch)).await?;
        copies.sort_unstable();
        for lot in copies.chunks(COPIES_PER_EXTENSION) {
            self.execute(query_as(EXTEND).bind(lot).bind(seconds)).await?;
        }
        Ok(())
    }

    /// Takes the same time for any size of batch: every send checks this one row.
    pub async fn cancel_batch(&self, change: Change<'_>, id: BatchId) -> Result<()> {
        let sql = "UPDATE batch SET state = 'cancelled', cancelled_at = now(), ended_at = now(), open = false
            WHERE id = $1 AND (state = 'running') IS TRUE RETURNING id";
        self.recorded::<(BatchId,)>(change, query_as(sql).bind(id)).await.map(drop)
    }

    /// Fails those of a running batch's jobs that are open, and has their hosts stop.
    pub async fn abort_jobs(&self, change: Change<'_>, id: BatchId, numbers: &[i64]) -> Result<()> {
        let sql = "WITH aborted AS (
                UPDATE workunit SET state = 'aborted', wanted = 0, generation = generation + 1
                WHERE batch_id = $1 AND number = ANY($2) AND state = 'open' AND (SELECT state = 'running' FROM batch WHERE id = $1)
                RETURNING id, cardinality(holders) AS copies
            ), stopped AS (
                UPDATE result SET abandoned = true
                WHERE id = ANY(ARRAY(SELECT id * 1000 + generate_series(0, copies - 1) FROM aborted)) AND (state = 'in_progress') IS TRUE
            ), marked AS (
                INSERT INTO transition_due (workunit_id) SELECT id FROM aborted WHERE copies > 0
            )
            INSERT INTO batch_progress (batch_id, failed, workunit_ids)
            SELECT $1, count(*), array_agg(id) FROM aborted HAVING count(*) > 0 RETURNING true";
        self.recorded::<(bool,)>(change, query_as(sql).bind(id).bind(numbers)).await.map(drop)
    }

    /// Starts failed jobs over and, if `also_waiting`, those that wait after a failed copy. Says how many.
    /// It takes a few at a time, since every batch's progress waits while this one's row is locked.
    pub async fn retry_batch(&self, change: Change<'_>, id: BatchId, also_waiting: bool) -> Result<u64> {
        const FIND: &str = "SELECT ARRAY(SELECT result_id / 1000 FROM failure WHERE batch_id = $1 ORDER BY result_id)";
        let (mut workunits,): (Vec<i64>,) = self.one(query_as(FIND).bind(id)).await?;
        workunits.dedup();
        let (mut change, mut retried) = (Some(change), 0);
        for lot in workunits.chunks(JOBS_PER_RETRY) {
            let statement = query_as(include_str!("sql/retry.sql")).bind(id).bind(also_waiting).bind(lot);
            if let Some((count,)) = self.recorded::<(i64,)>(change.clone(), statement).await? {
                retried += count as u64;
                change = None;
            }
        }
        Ok(retried)
    }

    /// For each stage, the seconds that its oldest item has waited. What is parked is left out.
    pub async fn backlog_ages(&self) -> Result<Vec<(String, f64)>> {
        let sql = "SELECT stage, coalesce(date_part('epoch', now() - since), 0) FROM (VALUES
                ('admission', (SELECT min(loaded_at) FROM batch WHERE state = 'running' AND admission = 'waiting')),
                ('transition', (SELECT min(made_at) FROM transition_due WHERE sweep_at < 'infinity')),
                ('credit', least((SELECT made_at FROM outcome_due ORDER BY id LIMIT 1),
                    (SELECT min(received_at) FROM trickle_up WHERE due))),
                ('delivery', (SELECT min(made_at) FROM delivery_due WHERE sweep_at < 'infinity'))
            ) AS oldest (stage, since)";
        self.all(query_as(sql)).await
    }

    pub async fn totals(&self) -> Result<Totals> {
        let sql = "SELECT coalesce(sum(total), 0)::bigint AS total, coalesce(sum(done), 0)::bigint AS done,
                coalesce(sum(failed), 0)::bigint AS failed, coalesce(sum(credit), 0)::bigint AS credit,
                coalesce(sum(total - done - failed) FILTER (WHERE cancelled), 0)::bigint AS cancelled,
                (SELECT coalesce(sum(tasks), 0)::bigint FROM queue_usage) AS running,
                (SELECT count(*) FROM volunteer) AS volunteers, (SELECT count(*) FROM host) AS hosts,
                (SELECT count(DISTINCT workunit_id) FROM transition_due WHERE sweep_at < 'infinity') AS transitions_due,
                (SELECT coalesce(sum(cardinality(result_ids)), 0) FROM outcome_due)
                    + (SELECT count(*) FROM trickle_up WHERE due) AS grants_due,
                (SELECT count(*) FROM delivery_due WHERE sweep_at < 'infinity') AS deliveries_due,
                (SELECT count(DISTINCT workunit_id) FROM transition_due WHERE sweep_at = 'infinity')
                    + (SELECT count(*) FROM delivery_due WHERE sweep_at = 'infinity') AS parked
            FROM (
                SELECT total, done, failed, credit, cancelled_at IS NOT NULL AS cancelled FROM batch WHERE state <> 'loading'
                UNION ALL
                SELECT 0, done, failed, credit, (SELECT cancelled_at IS NOT NULL FROM batch WHERE id = batch_id) FROM batch_progress
            ) AS parts";
        self.one(query_as(sql)).await
    }
}
