-- Those of the workunits $1 that are due, with their marks and their results in order of sending.
SELECT due.marks, due.parked, workunit.*, results.*, (SELECT generation FROM project) AS catalogue,
       CASE WHEN affinity > 0 OR target > 0 THEN ARRAY(
           SELECT DISTINCT aim FROM result, unnest(ARRAY[affinity, target]) AS aim
           WHERE id BETWEEN workunit.id * 1000 AND workunit.id * 1000 + 999 AND state <> 'recalled'
             AND aim > 0 AND is_for(aim, ARRAY[host_id], ARRAY[volunteer_id], ARRAY[0])
       ) END AS served_targets
FROM (
    SELECT workunit_id, array_agg(mark) AS marks, max(sweep_at) = 'infinity' AS parked
    FROM transition_due WHERE workunit_id = ANY($1) GROUP BY workunit_id
) AS due
CROSS JOIN LATERAL (
    SELECT id, batch_id, lane_id, generation, wanted, track, alone, canonical_result_id, affinity, target,
           CASE WHEN state = 'open' AND cancelled_at IS NOT NULL THEN 'cancelled' ELSE state END AS state
    FROM workunit, LATERAL (SELECT cancelled_at, target FROM batch WHERE id = batch_id OFFSET 0) AS batch
    WHERE id = due.workunit_id OFFSET 0
) AS workunit
CROSS JOIN LATERAL (
    SELECT array_agg(id) AS result_ids, array_agg(state) AS states, array_agg(verdict) AS verdicts,
           array_agg(straggling) AS straggling, array_agg(outputs) AS outputs
    FROM (
        SELECT id, state, verdict, straggling,
               (SELECT string_agg(int2send(position) || digest, '') FROM output WHERE result_id = result.id) AS outputs
        FROM result WHERE id BETWEEN workunit.id * 1000 AND workunit.id * 1000 + 999 ORDER BY id
    ) AS result
) AS results
WHERE results.result_ids IS NOT NULL
