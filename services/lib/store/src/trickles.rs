//! Messages from and to running tasks.

use muster_model::{BatchId, HostId, ResultId, TaskName, VolunteerId};
use muster_proto::Trickle;
use sqlx::query_as;

use crate::{Page, Result, Store, each};

#[derive(sqlx::FromRow)]
pub struct Received {
    pub id: i64,
    pub job: String,
    pub host_id: HostId,
    /// Unix time.
    pub received_at: f64,
    pub variety: String,
    pub text: String,
}

impl Store {
    /// Keeps, once each, those that are from the volunteer's own unreported tasks, until a task has 10,000.
    pub async fn add_trickles(&self, volunteer: VolunteerId, trickles: &[(TaskName, &Trickle)]) -> Result<()> {
        let sql = "INSERT INTO trickle_up (result_id, batch_id, sent, due, variety, text)
            SELECT result_id, batch_id, sent, variety = 'runtime', variety, text
            FROM unnest($2::bigint[], $3::bigint[], $4::bigint[], $5::text[], $6::text[]) AS new (result_id, nonce, sent, variety, text),
            LATERAL (
                SELECT batch_id FROM result WHERE id = result_id AND nonce = new.nonce AND volunteer_id = $1 AND reported_at IS NULL OFFSET 0
            ) AS result
            WHERE (SELECT state <> 'purged' FROM batch WHERE id = batch_id)
                AND NOT EXISTS (SELECT FROM trickle_up WHERE result_id = new.result_id OFFSET 9999)
           
            ORDER BY sent, result_id
            ON CONFLICT DO NOTHING";
        let statement = query_as(sql)
            .bind(volunteer)
            .bind(each(trickles, |(task, _)| task.id))
            .bind(each(trickles, |(task, _)| task.nonce))
            .bind(each(trickles, |(_, trickle)| trickle.time))
            .bind(each(trickles, |(_, trickle)| trickle.variety.as_str()))
            .bind(each(trickles, |(_, trickle)| trickle.text.as_str()));
        self.execute(statement).await
    }

    pub async fn trickles(&self, batch: BatchId, page: Page) -> Result<Vec<Received>> {
        let sql = "SELECT id, date_part('epoch', received_at) AS received_at, variety, text,
                (SELECT host_id FROM result WHERE id = result_id),
                (SELECT coalesce(name, number::text, '') FROM workunit WHERE id = result_id / 1000) AS job
            FROM trickle_up WHERE batch_id = $1 AND id > $2 ORDER BY id LIMIT $3";
        self.all(query_as(sql).bind(batch).bind(page.after.unwrap_or(0)).bind(page.limit)).await
    }

    /// Leaves a message for each running copy of a job, and says how many there are.
    pub async fn post_trickle(&self, batch: BatchId, number: i64, text: &str) -> Result<usize> {
        let sql = "WITH running AS (
                UPDATE result SET has_mail = true WHERE id = ANY(ARRAY(
                    SELECT id * 1000 + generate_series(0, cardinality(holders) - 1) FROM workunit WHERE batch_id = $1 AND number = $2
                )) AND (state = 'in_progress') IS TRUE
                RETURNING id
            )
            INSERT INTO trickle_down (result_id, text) SELECT id, $3 FROM running RETURNING result_id";
        Ok(self.column::<ResultId>(query_as(sql).bind(batch).bind(number).bind(text)).await?.len())
    }

    /// Removes the messages for these results, and gives them with their numbers, in order.
    pub async fn collect_trickles(&self, results: &[ResultId]) -> Result<Vec<(ResultId, i64, String)>> {
        // First, so that a message posted meanwhile is either read here or marked again.
        self.execute(query_as("UPDATE result SET has_mail = false WHERE id = ANY($1)").bind(results)).await?;
        let sql = "WITH taken AS (DELETE FROM trickle_down WHERE result_id = ANY($1) RETURNING *) SELECT * FROM taken ORDER BY id";
        self.all(query_as(sql).bind(results)).await
    }
}
