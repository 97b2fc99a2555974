-- Batches that have ended pile up, so this skips along the index to those that still use a file.
WITH RECURSIVE users AS (
    SELECT 0::bigint AS batch
    UNION ALL
    SELECT (SELECT batch_id FROM file_use WHERE batch_id > batch ORDER BY batch_id LIMIT 1) FROM users WHERE batch IS NOT NULL
), released AS (
    DELETE FROM file_use WHERE ctid = ANY(ARRAY(
        SELECT place FROM (
            SELECT batch FROM users
            WHERE (SELECT state FROM batch AS owner WHERE id = users.batch) IN ('cancelled', 'retired', 'purged')
              AND (SELECT coalesce(sum(tasks), 0) FROM queue_usage WHERE batch_id = batch) = 0 OFFSET 0
        ) AS ended, LATERAL (SELECT ctid AS place FROM file_use WHERE batch_id = batch OFFSET 0) AS held
        LIMIT 2000
    )) RETURNING sha256
)
INSERT INTO file_check (sha256s) SELECT array_agg(sha256) FROM released HAVING count(*) > 0 RETURNING id
