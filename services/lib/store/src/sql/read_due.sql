-- Those of the workunits $1 that are due, with their marks and their results in order of sending.
SELECT due.marks, workunit.*, results.*
FROM (
    SELECT workunit_id, array_agg(mark) AS marks FROM transition_due WHERE workunit_id = ANY($1) GROUP BY workunit_id
) AS due
CROSS JOIN LATERAL (
    SELECT id, batch_id, lane_id, generation, wanted, canonical_result_id,
        CASE WHEN state = 'open' AND (SELECT cancelled_at IS NOT NULL FROM batch WHERE id = batch_id)
            THEN 'cancelled' ELSE state END AS state
    FROM workunit WHERE id = due.workunit_id OFFSET 0
) AS workunit
CROSS JOIN LATERAL (
    SELECT array_agg(id) AS result_ids, array_agg(state) AS states, array_agg(verdict) AS verdicts,
        array_agg(outputs) AS outputs
    FROM (
        SELECT id, state, verdict,
            (SELECT string_agg(digest, '' ORDER BY position) FROM output WHERE result_id = result.id) AS outputs
        FROM result WHERE id BETWEEN workunit.id * 1000 AND workunit.id * 1000 + 999 ORDER BY id
    ) AS result
) AS results
WHERE results.result_ids IS NOT NULL
