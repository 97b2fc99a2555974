-- Writes what credit has worked out, unless anything has been written since the turn $1 was read. Returns a row if it has.
--   $2..$3   the rows of outcome_due and trickle_up that are taken in
--   $4..$11  ledger entries: result, trickle, batch, volunteer, host, amount, team, basis
--   $12..$13 earnings and standings, whole
--   $14..$15 versions, and their work ratios
--   $16..$18 copies to count: version, outcome, how many
WITH turn AS (
    UPDATE credit_turn SET turn = turn + 1 WHERE turn = $1 RETURNING turn
), taken AS (
    DELETE FROM outcome_due WHERE id = ANY($2) AND EXISTS (SELECT FROM turn)
), read AS (
    UPDATE trickle_up SET due = false WHERE id = ANY($3) AND EXISTS (SELECT FROM turn)
), paid AS (
    INSERT INTO ledger (result_id, trickle_id, batch_id, volunteer_id, host_id, amount, team_id, basis)
    SELECT entry.* FROM turn, unnest(
        $4::bigint[], $5::bigint[], $6::bigint[], $7::integer[], $8::integer[], $9::bigint[], $10::integer[], $11::text[]::json[]
    ) AS entry
    RETURNING batch_id, amount
), counted AS (
    INSERT INTO batch_progress (batch_id, credit) SELECT batch_id, sum(amount) FROM paid GROUP BY batch_id
), earned AS (
    INSERT INTO earnings SELECT new.* FROM turn, unnest($12::earnings[]) AS new
    ON CONFLICT (earner, id) DO UPDATE
    SET (total, results, recent, recent_at) = (excluded.total, excluded.results, excluded.recent, excluded.recent_at)
), stood AS (
    INSERT INTO standing SELECT new.* FROM turn, unnest($13::standing[]) AS new
    ON CONFLICT (host_id, version_id) DO UPDATE SET (quota, streak, valid, work_ratio, pace, turnaround) = (
        excluded.quota, excluded.streak, excluded.valid, excluded.work_ratio, excluded.pace, excluded.turnaround
    )
), tallied AS (
    INSERT INTO version_outcome SELECT new.* FROM turn, unnest($16::bigint[], $17::outcome[], $18::bigint[]) AS new
    ON CONFLICT (version_id, outcome) DO UPDATE SET copies = version_outcome.copies + excluded.copies
), measured AS (
    INSERT INTO version_ratio
    SELECT ($14::bigint[])[i], ($15::average[])[i] FROM turn, generate_subscripts($14::bigint[], 1) AS i
    ON CONFLICT (version_id) DO UPDATE SET work_ratio = excluded.work_ratio
)
SELECT turn FROM turn
