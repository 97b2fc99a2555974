-- The next $1 jobs of a batch that is being purged, unless news of one is still on its way to the ledger.
-- If $2, also all that is known of each, as a line of JSON. Workunits that were retried go first.
SELECT batch.id AS batch_id, purged AS first, CASE WHEN first_retried IS NULL THEN purged + $1 ELSE purged END AS "end",
       first_retried, workunit_ids, result_ids,
       ARRAY(SELECT object FROM output WHERE result_id = ANY(result_ids) AND object IS NOT NULL) AS objects,
       CASE WHEN $2 THEN (
           SELECT string_agg(row_to_json(job)::text || E'\n', '') FROM (
               SELECT id, batch_id, number, name, state, arguments, fpops, canonical_result_id,
                      ARRAY(SELECT encode(sha256s_of(inputs), 'hex')) AS inputs,
                      ARRAY(SELECT row_to_json(copy) FROM (
                          SELECT id, volunteer_id, host_id, version_id, state, verdict, exit_status, sent_at, reported_at,
                                 cpu_seconds, elapsed_seconds,
                                 ARRAY(
                                     SELECT encode(substring(digest FOR 32), 'hex') FROM output WHERE result_id = result.id ORDER BY position
                                 ) AS outputs,
                                 ARRAY(SELECT row_to_json(entry) FROM (
                                     SELECT amount, team_id, granted_at, basis FROM ledger WHERE result_id = result.id
                                 ) AS entry) AS ledger
                          FROM result WHERE id BETWEEN workunit.id * 1000 AND workunit.id * 1000 + 999
                      ) AS copy) AS results
               FROM workunit WHERE id = ANY(workunit_ids)
           ) AS job
       ) END AS archive
FROM (SELECT id, purged FROM batch WHERE state = 'purged' AND purged < greatest(total, 1) OFFSET 0) AS batch, LATERAL (
    WITH retried AS (SELECT id, holders FROM workunit WHERE batch_id = batch.id AND number IS NULL ORDER BY id LIMIT $1)
    SELECT (SELECT min(id) FROM retried) AS first_retried, coalesce(array_agg(id) FILTER (WHERE copy = 0), '{}') AS workunit_ids,
           coalesce(array_agg(id * 1000 + copy) FILTER (WHERE copy < cardinality(holders)), '{}') AS result_ids
    FROM (
        TABLE retried
        UNION ALL SELECT id, holders FROM workunit
        WHERE batch_id = batch.id AND number >= purged AND number < purged + $1 AND NOT EXISTS (TABLE retried)
    ) AS workunit, generate_series(0, greatest(cardinality(holders) - 1, 0)) AS copy
) AS stretch
WHERE NOT EXISTS (SELECT FROM transition_due WHERE workunit_id = ANY(workunit_ids) OFFSET 0)
  AND NOT EXISTS (SELECT FROM outcome_due WHERE outcome_due.result_ids && stretch.result_ids OFFSET 0)
  AND NOT EXISTS (SELECT FROM trickle_up WHERE due AND batch_id = batch.id OFFSET 0)
LIMIT 1
