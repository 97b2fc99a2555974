//! Programs and inputs, by their SHA-256.

use muster_model::{Digest, Sha256, SubmitterId};
use sqlx::query_as;

use crate::{Result, Store, digest, each};

pub struct NewFile {
    pub digest: Digest,
    /// A small file itself. A large one must be in object storage already.
    pub content: Option<Vec<u8>>,
}

impl Store {
    pub async fn add_files(&self, owner: SubmitterId, files: &[NewFile]) -> Result<()> {
        let sql = "WITH new AS (
                SELECT substring(digest FOR 32) AS sha256, * FROM unnest($1::bytea[], $2::bytea[]) AS new (digest, content) ORDER BY 1
            ), added AS (
                INSERT INTO file (sha256, digest, content) SELECT * FROM new ON CONFLICT DO NOTHING
            ), watched AS (
                INSERT INTO file_check (sha256s, held_at) SELECT array_agg(sha256), now() FROM new
            )
            INSERT INTO file_owner SELECT DISTINCT sha256, $3::bigint FROM new ORDER BY 1
            ON CONFLICT (sha256, submitter_id) DO UPDATE SET held_at = now()";
        let statement = query_as(sql).bind(each(files, |file| Digest::pack([&file.digest])));
        self.execute(statement.bind(each(files, |file| file.content.as_deref())).bind(owner)).await
    }

    /// Keeps files from being deleted for a while: those that `owner` has, and for a large one that is about to be written,
    /// its object.
    pub async fn hold_files(&self, owner: SubmitterId, sha256s: &[Sha256], writing: bool) -> Result<()> {
        let sql = "UPDATE file_owner SET held_at = now() WHERE ctid = ANY(ARRAY(
                SELECT ctid FROM file_owner WHERE sha256 = ANY($1) AND ($3 OR submitter_id = $2) FOR UPDATE SKIP LOCKED
            ))";
        self.execute(query_as(sql).bind(sha256s).bind(owner).bind(writing)).await?;
        if writing {
            self.execute(query_as("DELETE FROM trash WHERE sha256 = ANY($1)").bind(sha256s)).await?;
        }
        Ok(())
    }

    /// For each SHA-256, the whole digest if `owner` has uploaded the file.
    pub async fn find_files(&self, owner: SubmitterId, sha256s: &[Sha256]) -> Result<Vec<Option<Digest>>> {
        let sql = "SELECT (
                SELECT (SELECT digest FROM file WHERE sha256 = wanted) FROM file_owner WHERE sha256 = wanted AND submitter_id = $2
            ) FROM unnest($1::bytea[]) AS wanted";
        let found = self.column::<Option<Vec<u8>>>(query_as(sql).bind(sha256s).bind(owner)).await?;
        found.iter().map(|packed| packed.as_deref().map(digest).transpose()).collect()
    }

    /// For each SHA-256, the content if it is a small file.
    pub async fn read_small_files(&self, sha256s: &[Sha256]) -> Result<Vec<Option<Vec<u8>>>> {
        let sql = "SELECT (SELECT content FROM file WHERE sha256 = wanted) FROM unnest($1::bytea[]) AS wanted";
        self.column(query_as(sql).bind(sha256s)).await
    }
}
