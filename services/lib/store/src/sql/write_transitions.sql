-- Applies each transition whose workunit is still at the generation that was read, and returns those workunits.
--   $1..$6  workunits, sorted: id, generation, state, wanted, canonical result, whether this transition ends it
--   $7..$8  verdicts, sorted: result, verdict
--   $9      the marks that were read, sorted
--   $10..$11 results that have gone wrong: batch, result
--   $12     workunits again: whether a copy has been recalled, so that its holder may have another
--   $13..$15 and why it wants copies, whether it is freed of its bond, and the app that it is to be delivered for
--   $16..$19 what validators have found: result, whether it is an outlier, credit, remark
--   $20     results in progress that are no longer needed
-- `IS TRUE` keeps each `IN` a hashed filter rather than a join.
WITH moved AS (
    UPDATE workunit
    SET (state, wanted, canonical_result_id, track, alone) = (
            SELECT ($3::workunit_state[])[i], ($4::smallint[])[i], ($5::bigint[])[i],
                   CASE WHEN ($14::boolean[])[i] THEN 0 ELSE track - track % 4 END + ($13::bigint[])[i],
                   alone AND ($4::smallint[])[i] = 0
            FROM width_bucket(id, $1::bigint[]) AS i
        ),
        holders = CASE WHEN ($12::boolean[])[width_bucket(id, $1)] THEN ARRAY(
            SELECT CASE state WHEN 'recalled' THEN 0 ELSE holders[id % 1000 + 1] END
            FROM result WHERE id BETWEEN workunit.id * 1000 AND workunit.id * 1000 + 999 ORDER BY id
        ) ELSE holders END,
        generation = generation + 1
    WHERE id = ANY($1) AND generation = ($2::integer[])[width_bucket(id, $1)]
    RETURNING id, batch_id, name, number, state, ($6::boolean[])[width_bucket(id, $1)] AS ended,
              ($15::bigint[])[width_bucket(id, $1)] AS deliver_for
), judged AS (
    UPDATE result SET verdict = ($8::verdict[])[width_bucket(id, $7::bigint[])]
    WHERE id = ANY($7) AND (id / 1000 IN (SELECT id FROM moved)) IS TRUE
    RETURNING id, CASE verdict WHEN 'valid' THEN 'valid' WHEN 'host_fault' THEN 'host_fault' ELSE 'invalid' END::outcome AS outcome,
              verdict IN ('inconclusive', 'unchecked') AS says_nothing
), owed AS (
    INSERT INTO outcome_due (result_ids, outcomes)
    SELECT array_agg(id), array_agg(outcome) FROM judged WHERE NOT says_nothing HAVING count(*) > 0
), found AS (
    INSERT INTO judgement
    SELECT * FROM unnest($16::bigint[], $17::boolean[], $18::bigint[], $19::text[]) AS finding (result_id, outlier, credit, remark)
    WHERE (result_id / 1000 IN (SELECT id FROM moved)) IS TRUE
    ON CONFLICT (result_id) DO UPDATE SET (outlier, credit, remark) = (excluded.outlier, excluded.credit, excluded.remark)
), spared AS (
    UPDATE result SET unneeded = true WHERE id = ANY($20) AND (id / 1000 IN (SELECT id FROM moved)) IS TRUE
), handed_on AS (
    INSERT INTO delivery_due (workunit_id, batch_id, app_id, job, ended_as)
    SELECT id, batch_id, deliver_for, coalesce(name, number::text), state FROM moved WHERE deliver_for IS NOT NULL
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
