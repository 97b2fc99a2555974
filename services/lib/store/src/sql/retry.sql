-- Gives each failed job among the workunits $3 of the batch $1 a new workunit. If $2, also each job that waits after a copy
-- has gone wrong. Returns how many, unless there are none.
WITH chosen AS (
    SELECT id, number, state FROM workunit
    WHERE id = ANY($3) AND (SELECT state IN ('running', 'finished') FROM batch WHERE id = $1)
        AND CASE WHEN state = 'open'
            THEN $2 AND wanted > 0 AND (
                SELECT bool_and(state <> 'in_progress') FROM result WHERE id BETWEEN workunit.id * 1000 AND workunit.id * 1000 + 999
            )
            ELSE state IN ('too_many_errors', 'no_agreement', 'too_many_copies') END
    FOR NO KEY UPDATE
), list AS (
    SELECT array_agg(id ORDER BY id) AS ids, array_agg(number ORDER BY id) AS numbers,
        count(*) FILTER (WHERE state <> 'open') AS failed
    FROM chosen
), replaced AS (
    UPDATE workunit SET state = 'retried', number = NULL, wanted = 0, generation = generation + 1
    WHERE id = ANY((SELECT ids FROM list)::bigint[])
    RETURNING *
), reopened AS (
    UPDATE batch SET failed = batch.failed - list.failed, state = CASE state WHEN 'finished' THEN 'running' ELSE state END
    FROM list WHERE id = $1 AND ids IS NOT NULL
    RETURNING (settings #>> '{replication,copies}')::smallint AS copies, cardinality(ids)::bigint AS retried
), added AS (
    INSERT INTO workunit (batch_id, number, lane_id, queue_id, wanted, name, arguments, inputs, fpops, affinity, credit)
    SELECT $1, (SELECT numbers FROM list)[width_bucket(id, (SELECT ids FROM list))], lane_id, queue_id,
        (SELECT copies FROM reopened), name, arguments, inputs, fpops, affinity, credit
    FROM replaced
), marked AS (
    -- So that the transitioner closes the verdicts of their successes.
    INSERT INTO transition_due (workunit_id) SELECT id FROM chosen WHERE state = 'open'
), forgotten AS (
    DELETE FROM failure
    WHERE batch_id = $1 AND result_id BETWEEN (SELECT min(id) FROM chosen) * 1000 AND (SELECT max(id) FROM chosen) * 1000 + 999
        AND result_id / 1000 = (SELECT ids FROM list)[width_bucket(result_id / 1000, (SELECT ids FROM list))]
)
SELECT retried FROM reopened
