//! The queue tree, what is charged to it, and the admission of batches.

use muster_model::{Admission, BatchId, Charge, QueueId, SubmitterId};
use muster_queues::{Tree, admission::Entry};
use sqlx::{PgConnection, query_as, types::Json};

use crate::{Error, Result, Store, changes::Change, each};

pub(crate) const CHARGES: &str =
    "SELECT queue_id AS queue, batch_id AS batch, ledger, tasks, slots, 0::bigint AS reserved, work,
        recent * faded(made_at) AS recent, coalesce(owner_id, (SELECT owner_id FROM batch WHERE id = batch_id)) AS owner
    FROM queue_usage
    UNION ALL
    SELECT queue_id, batch_id, ledger, 0, 0, slots, 0, 0, owner_id
    FROM reservation, LATERAL (SELECT queue_id, owner_id FROM batch WHERE id = batch_id OFFSET 0) AS batch
    WHERE expires_at > now()";

/// Batches that are finished but not yet marked so are left out.
const UNFINISHED: &str = "SELECT id, queue_id, owner_id, priority, total, admission FROM batch
    WHERE state = 'running' AND (queue_id <> $1) IS NOT TRUE
        AND (open OR total > done + failed + (SELECT coalesce(sum(done + failed), 0) FROM batch_progress WHERE batch_id = id))";

/// Taken before any row, and held to the end of the transaction.
pub(crate) enum Lock {
    Sends = 3,
    /// Also covers changes to the tree.
    Admissions = 4,
}

/// Gives the catalogue's generation as it is once the lock is held.
pub(crate) async fn lock(connection: &mut PgConnection, lock: Lock) -> Result<i64> {
    sqlx::query("SELECT pg_advisory_xact_lock(1, $1)").bind(lock as i32).execute(&mut *connection).await?;
    Ok(sqlx::query_scalar("SELECT generation FROM project").fetch_one(connection).await?)
}

#[derive(Debug, sqlx::FromRow)]
pub struct Unfinished {
    pub id: BatchId,
    pub queue_id: QueueId,
    pub owner_id: SubmitterId,
    priority: i32,
    total: i64,
    pub admission: Admission,
}

impl Unfinished {
    pub fn entry(&self) -> Entry {
        let waiting = self.admission == Admission::Waiting;
        Entry { batch: self.id, owner: self.owner_id, priority: self.priority, tasks: self.total as u64, waiting }
    }
}

/// What became of a step that was checked against one generation of the catalogue.
#[derive(Debug, PartialEq, Eq)]
pub enum Checked<Refusal> {
    Done,
    Refused(Refusal),
    /// The catalogue has moved on, so check again.
    Stale,
}

impl Store {
    pub async fn charges(&self) -> Result<Vec<Charge>> {
        self.all(query_as(CHARGES)).await
    }

    /// Of one queue, or of all.
    pub async fn unfinished_batches(&self, queue: Option<QueueId>) -> Result<Vec<Unfinished>> {
        self.all(query_as(UNFINISHED).bind(queue)).await
    }

    /// Puts `tree` in force, unless a batch is unfinished in a queue that `is_leaf` disowns. Gives that queue.
    pub async fn replace_tree(
        &self,
        change: Change<'_>,
        generation: i64,
        tree: &Tree,
        is_leaf: impl Fn(QueueId) -> bool,
    ) -> Result<Checked<QueueId>> {
        let mut transaction = self.pool().begin().await?;
        lock(&mut transaction, Lock::Admissions).await?;
        let unfinished: Vec<Unfinished> =
            query_as(UNFINISHED).bind(None::<QueueId>).fetch_all(&mut *transaction).await?;
        if let Some(batch) = unfinished.iter().find(|batch| !is_leaf(batch.queue_id)) {
            return Ok(Checked::Refused(batch.queue_id));
        }
        let sql = "WITH named AS (INSERT INTO queue (path) SELECT unnest($3::text[]) EXCEPT SELECT path FROM queue)
            UPDATE project SET queues = $2, generation = generation + 1, limits_changed_at = clock_timestamp() WHERE generation = $1";
        let statement = sqlx::query(sql)
            .bind(generation)
            .bind(Json(&tree.spec))
            .bind(each(&tree.queues, |queue| queue.path.as_str()));
        if statement.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Ok(Checked::Stale);
        }
        change.record(&mut transaction).await?;
        transaction.commit().await?;
        Ok(Checked::Done)
    }

    /// Makes a loaded batch visible, if `accept` agrees when shown its queue's unfinished batches. With no `accept` it
    /// runs at once. Is refused with `None` if it is gone, or if another has taken its idempotency key meanwhile.
    pub async fn admit_batch<E>(
        &self,
        generation: i64,
        (batch, queue): (BatchId, QueueId),
        accept: Option<impl FnOnce(&[Entry]) -> std::result::Result<(), E>>,
    ) -> Result<Checked<Option<E>>> {
        let mut transaction = self.pool().begin().await?;
        if lock(&mut transaction, Lock::Admissions).await? != generation {
            return Ok(Checked::Stale);
        }
        let admission = if accept.is_some() { Admission::Waiting } else { Admission::Running };
        if let Some(accept) = accept {
            let unfinished: Vec<Unfinished> = query_as(UNFINISHED).bind(queue).fetch_all(&mut *transaction).await?;
            if let Err(refusal) = accept(&each(&unfinished, Unfinished::entry)) {
                return Ok(Checked::Refused(Some(refusal)));
            }
        }
        let sql = "UPDATE batch SET state = 'running', admission = $2, created_at = now() WHERE id = $1 AND (state = 'loading') IS TRUE";
        match sqlx::query(sql).bind(batch).bind(admission).execute(&mut *transaction).await {
            Ok(done) if done.rows_affected() == 1 => Ok(transaction.commit().await.map(|()| Checked::Done)?),
            Err(error) if !error.as_database_error().is_some_and(|error| error.is_unique_violation()) => {
                Err(Error::from(error))
            }
            _ => Ok(Checked::Refused(None)),
        }
    }

    /// Lets in the waiting batches that `choose` picks from all unfinished ones. Gives all that are then initializing.
    pub async fn initialize_batches(&self, choose: impl FnOnce(&[Unfinished]) -> Vec<BatchId>) -> Result<Vec<BatchId>> {
        self.bounded(async {
            let pending = "SELECT id FROM batch WHERE state = 'running' AND admission = $1";
            if !self.column::<BatchId>(query_as(pending).bind(Admission::Waiting)).await?.is_empty() {
                let mut transaction = self.pool().begin().await?;
                lock(&mut transaction, Lock::Admissions).await?;
                let chosen = choose(&query_as(UNFINISHED).bind(None::<QueueId>).fetch_all(&mut *transaction).await?);
                sqlx::query("UPDATE batch SET admission = 'initializing' WHERE id = ANY($1)")
                    .bind(chosen)
                    .execute(&mut *transaction)
                    .await?;
                transaction.commit().await?;
            }
            self.column(query_as(pending).bind(Admission::Initializing)).await
        })
        .await
    }

    pub async fn mark_running(&self, batches: &[BatchId]) -> Result<()> {
        self.execute(query_as("UPDATE batch SET admission = 'running' WHERE id = ANY($1)").bind(batches)).await
    }

    pub async fn submitter_names(&self, ids: &[SubmitterId]) -> Result<Vec<(SubmitterId, String)>> {
        self.all(query_as("SELECT id, name FROM submitter WHERE id = ANY($1)").bind(ids)).await
    }
}
