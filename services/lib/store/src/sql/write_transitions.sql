-- Applies each transition whose workunit is still at the generation that was read, and returns those workunits.
--   $1..$6  workunits, sorted: id, generation, state, wanted, canonical result, whether this transition ends it
--   $7..$8  verdicts, sorted: result, verdict
--   $9      the marks that were read, sorted
--   $10..$11 results that have gone wrong: batch, result
--   $12     workunits again: whether a copy has been recalled, so that its holder may have another
-- `IS TRUE` keeps each `IN` a hashed filter rather than a join.
WITH moved AS (
    UPDATE workunit
    SET (state, wanted, canonical_result_id) = (
            SELECT ($3::workunit_state[])[i], ($4::smallint[])[i], ($5::bigint[])[i]
            FROM width_bucket(id, $1::bigint[]) AS i
        ),
        holders = CASE WHEN ($12::boolean[])[width_bucket(id, $1)] THEN ARRAY(
            SELECT CASE state WHEN 'recalled' THEN 0 ELSE holders[id % 1000 + 1] END
            FROM result WHERE id BETWEEN workunit.id * 1000 AND workunit.id * 1000 + 999 ORDER BY id
        ) ELSE holders END,
        generation = generation + 1
    WHERE id = ANY($1) AND generation = ($2::integer[])[width_bucket(id, $1)]
    RETURNING id, batch_id, state, ($6::boolean[])[width_bucket(id, $1)] AS ended
), judged AS (
    UPDATE result SET verdict = ($8::verdict[])[width_bucket(id, $7::bigint[])]
    WHERE id = ANY($7) AND (id / 1000 IN (SELECT id FROM moved)) IS TRUE
    RETURNING id, batch_id, volunteer_id, host_id, verdict
), owed AS (
    INSERT INTO grant_due (result_id, batch_id, volunteer_id, host_id)
    SELECT id, batch_id, volunteer_id, host_id FROM judged WHERE verdict = 'valid'
), counted AS (
    INSERT INTO batch_progress (batch_id, done, failed, workunit_ids)
    SELECT batch_id, count(*) FILTER (WHERE state = 'done'), count(*) FILTER (WHERE state <> 'done'), array_agg(id)
    FROM moved WHERE ended GROUP BY batch_id
), noted AS (
    INSERT INTO failure SELECT * FROM unnest($10::bigint[], $11::bigint[]) AS gone_wrong (batch_id, result_id)
    WHERE (result_id / 1000 IN (SELECT id FROM moved)) IS TRUE
    ON CONFLICT DO NOTHING
), unmarked AS (
    DELETE FROM transition_due
    WHERE workunit_id = ANY(ARRAY(SELECT id FROM moved)) AND mark = ($9::bigint[])[width_bucket(mark, $9)]
)
SELECT id FROM moved
