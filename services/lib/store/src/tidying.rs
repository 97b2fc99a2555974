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
        Ok(self.optional::<(i64,)>(query_as(include_str!("sql/release_inputs.sql"))).await?.is_some())
    }

    /// Deletes the next files that no job or version uses, and that nobody has asked after in `grace` seconds.
    /// Says whether there were any to look at.
    pub async fn delete_unused_files(&self, grace: f64) -> Result<bool> {
        const NEXT: &str = "DELETE FROM file_check WHERE id = (
                SELECT id FROM file_check WHERE held_at < now() - $1 * interval '1 second'
                ORDER BY held_at LIMIT 1 FOR UPDATE SKIP LOCKED
            ) RETURNING sha256s";
        const FORGET: &str = "DELETE FROM file_use WHERE sha256 = ANY($1) AND jobs <= 0";
        self.bounded(async {
            let mut transaction = self.pool().begin().await?;
            let next = sqlx::query_scalar::<_, Vec<Vec<u8>>>(NEXT).bind(grace);
            let Some(files) = next.fetch_optional(&mut *transaction).await? else { return Ok(false) };
            sqlx::query(FORGET).bind(&files).execute(&mut *transaction).await?;
            let delete = sqlx::query(include_str!("sql/delete_unused_files.sql")).bind(&files).bind(grace);
            delete.execute(&mut *transaction).await?;
            transaction.commit().await?;
            Ok(true)
        })
        .await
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
