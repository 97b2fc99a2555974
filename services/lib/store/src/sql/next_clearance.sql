-- The next $1 jobs of a retired batch whose assimilator has taken all that it is to. Workunits that were retried go first.
SELECT batch.id AS batch_id, CASE WHEN last_retried IS NULL THEN cleared + $1 ELSE cleared END AS "end", last_retried, result_ids,
    ARRAY(SELECT object FROM output WHERE result_id = ANY(result_ids) AND object IS NOT NULL) AS objects
FROM (
    SELECT id, cleared, last_retried_cleared FROM batch
    WHERE state = 'retired' AND cleared < total AND NOT EXISTS (SELECT FROM delivery_due WHERE batch_id = batch.id) LIMIT 1
) AS batch, LATERAL (
    WITH retried AS (
        SELECT id, holders FROM workunit WHERE batch_id = batch.id AND number IS NULL AND id > last_retried_cleared ORDER BY id LIMIT $1
    )
    SELECT coalesce(array_agg(id * 1000 + copy - 1), '{}') AS result_ids, (SELECT max(id) FROM retried) AS last_retried
    FROM (
        TABLE retried
        UNION ALL SELECT id, holders FROM workunit
        WHERE batch_id = batch.id AND number >= cleared AND number < cleared + $1 AND NOT EXISTS (TABLE retried)
    ) AS workunit, generate_series(1, cardinality(holders)) AS copy
) AS stretch
