-- Ends up to $1 results that are past their deadline, and returns their workunits.
-- None ends while the gateways have been silent for over $2 seconds, or until that time has been added to deadlines.
WITH expired AS (
    UPDATE result SET state = 'timed_out'
    WHERE id = ANY(ARRAY(
        SELECT id FROM result WHERE state = 'in_progress' AND deadline < now()
            AND (SELECT seen_at >= now() - $2 * interval '1 second' FROM uptime) AND NOT EXISTS (SELECT FROM outage)
        ORDER BY deadline LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED
    ))
    RETURNING id, batch_id, queue_id, ledger, slots, work
), released AS (
    INSERT INTO queue_usage (queue_id, batch_id, ledger, tasks, slots, work, recent)
    SELECT queue_id, batch_id, ledger, -count(*), -sum(slots), -sum(work), 0 FROM expired GROUP BY queue_id, batch_id, ledger
), noted AS (
    INSERT INTO outcome_due (result_ids, outcomes)
    SELECT array_agg(id), array_agg('timed_out'::outcome) FROM expired HAVING count(*) > 0
)
INSERT INTO transition_due (workunit_id) SELECT id / 1000 FROM expired RETURNING workunit_id
