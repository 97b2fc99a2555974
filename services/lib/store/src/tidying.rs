//! Finds the files that nothing needs. A row goes first and its object afterwards, so no row is left without one.

use muster_model::{OutputName, Sha256};
use sqlx::query_as;

use crate::{Result, Store, each};

impl Store {
    /// Deals with the next jobs that ended more than `delay` seconds ago. Gives how many, and the objects to delete.
    pub async fn tidy_jobs(&self, delay: f64) -> Result<(i64, Vec<String>)> {
        self.one(query_as(include_str!("sql/tidy.sql")).bind(delay)).await
    }

    /// Lets go of some inputs of batches that are cancelled or retired, once no task of theirs is out. Says whether there were any.
    pub async fn release_inputs(&self) -> Result<bool> {
        let sql = "WITH released AS (
                DELETE FROM file_use WHERE ctid = ANY(ARRAY(
                    SELECT place FROM batch, LATERAL (SELECT ctid AS place FROM file_use WHERE batch_id = batch.id OFFSET 0) AS held
                    WHERE state IN ('cancelled', 'retired', 'purged') AND (SELECT coalesce(sum(tasks), 0) FROM queue_usage WHERE batch_id = batch.id AND place IS NOT NULL) = 0
                    LIMIT 2000
                )) RETURNING sha256
            )
            INSERT INTO file_check (sha256s) SELECT array_agg(sha256) FROM released HAVING count(*) > 0 RETURNING id";
        Ok(self.optional::<(i64,)>(query_as(sql)).await?.is_some())
    }

    /// Deletes the next files that no job or version uses, and that nobody has asked after in `grace` seconds.
    /// Says whether there were any to look at.
    pub async fn delete_unused_files(&self, grace: f64) -> Result<bool> {
        self.bounded(async {
        let mut transaction = self.pool().begin().await?;
        let sql = "DELETE FROM file_check WHERE id = (
                SELECT id FROM file_check WHERE held_at < now() - $1 * interval '1 second' ORDER BY held_at LIMIT 1 FOR UPDATE SKIP LOCKED
            ) RETURNING sha256s";
        let Some((files,)): Option<(Vec<Vec<u8>>,)> =
            query_as(sql).bind(grace).fetch_optional(&mut *transaction).await?
        else {
            return Ok(false);
        };
        sqlx::query("DELETE FROM file_use WHERE sha256 = ANY($1) AND jobs <= 0")
            .bind(&files)
            .execute(&mut *transaction)
            .await?;
        // If a job is given one of them meanwhile, the foreign key fails either that or this.
        let sql = "WITH unused AS MATERIALIZED (
                SELECT file, held_at, held_at >= now() - $2 * interval '1 second' AS held FROM unnest($1::bytea[]) AS file,
                LATERAL (SELECT coalesce(max(held_at), '-infinity') AS held_at FROM file_owner WHERE sha256 = file) AS owners
                WHERE (SELECT true FROM file_use WHERE sha256 = file LIMIT 1) IS NULL
            ), put_back AS (
                INSERT INTO file_check (sha256s, held_at) SELECT array_agg(file), max(held_at) FROM unused WHERE held HAVING count(*) > 0
            ), gone AS (
                DELETE FROM file WHERE sha256 = ANY(ARRAY(SELECT unused.file FROM unused WHERE NOT held)) RETURNING sha256, content IS NULL AS is_large
            ), disowned AS (DELETE FROM file_owner WHERE sha256 = ANY(ARRAY(SELECT sha256 FROM gone)))
            INSERT INTO trash (sha256) SELECT sha256 FROM gone WHERE is_large ON CONFLICT DO NOTHING";
        sqlx::query(sql).bind(&files).bind(grace).execute(&mut *transaction).await?;
        Ok(transaction.commit().await.map(|()| true)?)
}).await
    }

    /// Has `delete` remove the object of one file in the trash, unless it was written after the given Unix time.
    /// An upload of the same file waits for this. Says whether there was one.
    pub async fn empty_trash<E: From<crate::Error>, Fut>(
        &self,
        delete: impl FnOnce(Sha256, f64) -> Fut,
    ) -> std::result::Result<bool, E>
    where
        Fut: Future<Output = std::result::Result<(), E>>,
    {
        let sql = "DELETE FROM trash WHERE sha256 = (SELECT sha256 FROM trash LIMIT 1 FOR UPDATE SKIP LOCKED)
            RETURNING sha256, date_part('epoch', written_before), EXISTS (SELECT FROM file WHERE sha256 = trash.sha256)";
        let mut transaction = self
            .pool()
            .begin_with("BEGIN; SET LOCAL idle_in_transaction_session_timeout = '5min'")
            .await
            .map_err(crate::Error::from)?;
        let found = query_as(sql).fetch_optional(&mut *transaction).await.map_err(crate::Error::from)?;
        if let Some((sha256, written_before, false)) = found {
            delete(sha256, written_before).await?;
        }
        transaction.commit().await.map_err(crate::Error::from)?;
        Ok(found.is_some())
    }

    /// Puts in the trash those of these inputs, written before this Unix time, that have no row.
    pub async fn trash_orphans(&self, inputs: &[Sha256], written_before: f64) -> Result<()> {
        let sql = "INSERT INTO trash SELECT stored, to_timestamp($2) FROM unnest($1::bytea[]) AS stored
            WHERE (SELECT true FROM file WHERE sha256 = stored) IS NULL ON CONFLICT DO NOTHING";
        self.execute(query_as(sql).bind(inputs).bind(written_before)).await
    }

    /// The keys of those of these objects that are not the output that they were uploaded as.
    pub async fn orphaned_outputs(&self, objects: &[(OutputName, String)]) -> Result<Vec<String>> {
        let sql = "SELECT key FROM unnest($1::bigint[], $2::smallint[], $3::text[]) AS stored (result, place, key)
            WHERE key IS DISTINCT FROM (SELECT object FROM output WHERE result_id = result AND position = place)";
        let statement =
            query_as(sql).bind(each(objects, |(name, _)| name.task.id)).bind(each(objects, |(name, _)| name.position));
        self.column(statement.bind(each(objects, |(_, key)| key.as_str()))).await
    }
}
