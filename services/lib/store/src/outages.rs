//! Time in which volunteers could not reach the project is added to their deadlines.

use sqlx::query_as;

use crate::{Result, Store};

/// A shorter silence of the gateways is no outage.
pub(crate) const MAX_SILENCE_SECONDS: f64 = 30.0;

impl Store {
    /// Notes that the project can be reached, and any outage that this ends.
    pub async fn pulse(&self) -> Result<()> {
        let sql = "WITH before AS (SELECT seen_at FROM uptime FOR UPDATE), noted AS (
                INSERT INTO outage SELECT seen_at, now() FROM before WHERE seen_at < now() - $1 * interval '1 second'
                ON CONFLICT DO NOTHING
            )
            UPDATE uptime SET seen_at = now() FROM before";
        self.execute(query_as(sql).bind(MAX_SILENCE_SECONDS)).await
    }

    /// Extends the deadlines of about `limit` results by the oldest outage. Says whether there was one.
    pub async fn excuse_outage(&self, limit: usize) -> Result<bool> {
        let sql = "WITH oldest AS MATERIALIZED (
                SELECT *, (
                    SELECT host_id FROM result WHERE state = 'in_progress' AND host_id > after_host ORDER BY host_id OFFSET $1 LIMIT 1
                ) AS last_host
                FROM (SELECT * FROM outage ORDER BY began LIMIT 1 FOR UPDATE SKIP LOCKED) AS locked
            ), extended AS (
                UPDATE result SET extended = true, deadline = deadline + (SELECT ended - greatest(began, sent_at) FROM oldest)
                WHERE id = ANY(ARRAY(
                    SELECT held.id FROM oldest, LATERAL (
                        SELECT id, sent_at FROM result
                        WHERE state = 'in_progress' AND host_id > after_host AND host_id <= coalesce(last_host, 2147483647) OFFSET 0
                    ) AS held WHERE sent_at < ended
                )) AND (state = 'in_progress') IS TRUE
            ), advanced AS (
                UPDATE outage SET after_host = last_host FROM oldest WHERE outage.began = oldest.began AND last_host IS NOT NULL
            ), finished AS (
                DELETE FROM outage USING oldest WHERE outage.began = oldest.began AND last_host IS NULL
            )
            SELECT true FROM oldest";
        Ok(self.optional::<(bool,)>(query_as(sql).bind(limit as i64)).await?.is_some())
    }
}
