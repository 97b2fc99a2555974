//! The files that tasks upload.

use muster_model::{Digest, OutputName, ResultId};
use muster_proto::{Candidate, StoredFile};
use sqlx::query_as;

use crate::{Result, Store, digest, each};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoredOutput {
    pub digest: Digest,
    /// A small file itself.
    pub content: Option<Vec<u8>>,
    /// A large file's key.
    pub object: Option<String>,
}

#[derive(Debug, Default)]
pub struct OutputState {
    /// Whether its task exists and is unreported.
    pub expected: bool,
    /// Its content and object key, once frozen.
    pub frozen: Option<(Digest, Option<String>)>,
}

impl Store {
    /// Stores the outputs that are expected and new, and says of each whether it was.
    pub async fn freeze_outputs(&self, outputs: &[(OutputName, StoredOutput)]) -> Result<Vec<bool>> {
        let sql = "INSERT INTO output (result_id, position, digest, content, object)
            SELECT result_id, position, digest, content, object
            FROM unnest($1::bigint[], $2::bigint[], $3::smallint[], $4::bytea[], $5::bytea[], $6::text[])
                AS arrived (result_id, nonce, position, digest, content, object)
            WHERE (SELECT nonce = arrived.nonce AND reported_at IS NULL FROM result WHERE id = result_id)
            ON CONFLICT DO NOTHING
            RETURNING result_id, position";
        let key = |name: &OutputName| (name.task.id, name.position);
        // In key order, so that two groups cannot wait for each other's rows.
        let mut sorted: Vec<_> = outputs.iter().collect();
        sorted.sort_by_key(|(name, _)| key(name));
        let statement = query_as(sql)
            .bind(each(&sorted, |(name, _)| name.task.id))
            .bind(each(&sorted, |(name, _)| name.task.nonce))
            .bind(each(&sorted, |(name, _)| name.position))
            .bind(each(&sorted, |(_, output)| Digest::pack([&output.digest])))
            .bind(each(&sorted, |(_, output)| output.content.as_deref()))
            .bind(each(&sorted, |(_, output)| output.object.as_deref()));
        let stored: Vec<(ResultId, i16)> = self.all(statement).await?;
        // Of two with one name, the rows do not say which was stored.
        let alone = |name| outputs.iter().filter(|(other, _)| key(other) == key(name)).count() == 1;
        Ok(each(outputs, |(name, _)| stored.contains(&key(name)) && alone(name)))
    }

    pub async fn output_state(&self, name: OutputName) -> Result<OutputState> {
        let sql = "SELECT reported_at IS NULL, digest, object FROM result
            LEFT JOIN LATERAL (SELECT digest, object FROM output WHERE result_id = $1 AND position = $3 OFFSET 0) AS output ON true
            WHERE id = $1 AND nonce = $2";
        let statement = query_as(sql).bind(name.task.id).bind(name.task.nonce).bind(name.position);
        let Some((expected, packed, object)) = self.optional::<(bool, Option<Vec<u8>>, _)>(statement).await? else {
            return Ok(OutputState::default());
        };
        Ok(OutputState {
            expected,
            frozen: packed.map(|packed| digest(&packed)).transpose()?.map(|digest| (digest, object)),
        })
    }

    /// Fills in all that a validator or assimilator may read of these copies of one job, and gives the job's name.
    pub async fn fill_in(&self, copies: &mut [&mut Candidate]) -> Result<String> {
        let sql = "SELECT id, (SELECT coalesce(name, number::text, '') FROM workunit WHERE id = result.id / 1000), coalesce(stderr, ''),
                coalesce(elapsed_seconds, 0), positions, digests, contents, objects
            FROM result, LATERAL (
                SELECT coalesce(array_agg(position), '{}') AS positions, coalesce(string_agg(digest, ''), '') AS digests,
                       coalesce(array_agg(content), '{}') AS contents, coalesce(array_agg(object), '{}') AS objects
                FROM output WHERE result_id = result.id
            ) AS outputs WHERE id = ANY($1)";
        type Row = (i64, String, String, f32, Vec<i16>, Vec<u8>, Vec<Option<Vec<u8>>>, Vec<Option<String>>);
        let (rows, mut job) =
            (self.all::<Row>(query_as(sql).bind(each(copies, |copy| copy.result_id))).await?, String::new());
        for (id, name, stderr, seconds, positions, digests, contents, objects) in rows {
            let Some(copy) = copies.iter_mut().find(|copy| copy.result_id == id) else { continue };
            (job, copy.stderr, copy.seconds) = (name, stderr, seconds.into());
            for ((position, digest), (content, object)) in
                positions.into_iter().zip(Digest::unpack(&digests)).zip(contents.into_iter().zip(objects))
            {
                if let Some(file) = copy.outputs.get_mut(position as usize) {
                    *file = StoredFile { digest: Some(digest.into()), content: content.map(Into::into), object };
                }
            }
        }
        Ok(job)
    }
}
