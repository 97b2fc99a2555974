//! The inputs that hosts keep between tasks.

use std::collections::BTreeMap;

use muster_model::{Affinity, BatchId, Sha256};
use sqlx::query_as;

use crate::{Result, Store, each};

impl Store {
    /// Notes that a batch has jobs for these files. With each is whether all those jobs have it as their affinity.
    pub async fn note_sticky_files(&self, batch: BatchId, files: BTreeMap<Sha256, bool>) -> Result<()> {
        let sql = "INSERT INTO sticky_file (batch_id, affinity, sha256, keyed)
            SELECT DISTINCT ON (key) $1, * FROM unnest($2::bigint[], $3::bytea[], $4::boolean[]) AS new (key, sha256, keyed)
            ON CONFLICT (affinity, batch_id) DO UPDATE SET keyed = sticky_file.keyed AND excluded.keyed, exhausted_at = NULL";
        let files = Vec::from_iter(files);
        let statement = query_as(sql).bind(batch).bind(each(&files, |(sha256, _)| Affinity::of_file(sha256)));
        self.execute(statement.bind(each(&files, |(sha256, _)| *sha256)).bind(each(&files, |(_, keyed)| *keyed))).await
    }

    /// Those of a host's files for which no job has waited in `patience` seconds. Starts the clock of the others.
    pub async fn spent_files(&self, held: &[Affinity], patience: f64) -> Result<Vec<Affinity>> {
        let sql = "WITH uses AS (
                SELECT ctid AS place, affinity, exhausted_at, (SELECT state IN ('loading', 'running') FROM batch WHERE id = batch_id) AND (
                    NOT keyed OR EXISTS (SELECT FROM workunit WHERE affinity = sticky_file.affinity AND wanted > 0)
                ) AS awaited
                FROM sticky_file WHERE affinity = ANY($1)
            ), noted AS (
                UPDATE sticky_file SET exhausted_at = CASE WHEN exhausted_at IS NULL THEN now() END WHERE ctid = ANY(ARRAY(
                    SELECT ctid FROM sticky_file
                    WHERE ctid = ANY(ARRAY(SELECT place FROM uses WHERE awaited = (exhausted_at IS NOT NULL))) FOR UPDATE SKIP LOCKED
                ))
            )
            SELECT unnest($1::bigint[])
            EXCEPT SELECT affinity FROM uses WHERE awaited OR coalesce(exhausted_at, now()) > now() - $2 * interval '1 second'";
        self.column(query_as(sql).bind(held).bind(patience)).await
    }

    /// The files that hosts have had and found no job for, latest first.
    pub async fn exhausted_files(&self, batch: BatchId, limit: i64) -> Result<Vec<Vec<u8>>> {
        let sql = "SELECT sha256 FROM sticky_file WHERE batch_id = $1 AND exhausted_at IS NOT NULL ORDER BY exhausted_at DESC LIMIT $2";
        self.column(query_as(sql).bind(batch).bind(limit)).await
    }
}
