-- Writes a group of contacts. Returns the copies that were sent, and with a claim below zero each host that is stale.
--   $1..$5    hosts, sorted by id: id, sequence, the turn that was read, the next turn, memo
--   $6..$18   claims, sorted by workunit: workunit, holder, volunteer, host, team, version, nonce, seconds allowed,
--             ledger, slots, peak speed, bond, whether the host is trusted
--   $19..$27  reports, sorted by result: result, nonce, volunteer, state, exit status, CPU, elapsed, stderr, outcome
-- Each `count(*) >= 0` makes a step wait for the one before, which fixes the lock order.
WITH seen AS (
    UPDATE host SET (sequence, turn, memo) = (
        SELECT ($2::integer[])[i], CASE turn WHEN ($3::bigint[])[i] THEN ($4::bigint[])[i] ELSE turn END,
               coalesce(CASE turn WHEN ($3::bigint[])[i] THEN ($5::bytea[])[i] END, memo)
        FROM width_bucket(id, $1::integer[]) AS i
    ), contacted_at = now()
    WHERE id = ANY($1)
    RETURNING id, turn <> ($4::bigint[])[width_bucket(id, $1)] AS stale
), taken AS (
    -- The claims on one workunit stand or fall together.
    UPDATE workunit SET (wanted, alone, holders, track) = (
        SELECT CASE WHEN trusted THEN 0 ELSE wanted - (last - first + 1) END, trusted, holders || ($7::integer[])[first:last],
               ($17::bigint[])[first] * 4 + track % 4
        FROM (SELECT width_bucket(id - 1, $6::bigint[]) + 1 AS first, width_bucket(id, $6) AS last) AS claims,
             LATERAL (SELECT holders = '{}' AND first = last AND ($18::boolean[])[first] AS trusted) AS trust
    ), generation = generation + 1
    WHERE id = ANY($6) AND (
        SELECT wanted > last - first AND NOT holders && ($7::integer[])[first:last]
           AND track / 4 IN (0, ($17::bigint[])[first])
           AND NOT ($9::integer[])[first:last] && ARRAY(SELECT id FROM seen WHERE stale)
           AND state = 'running'
           AND is_for(affinity, ($9::integer[])[first:last], ($8::integer[])[first:last], ($10::integer[])[first:last])
           AND is_for(target, ($9::integer[])[first:last], ($8::integer[])[first:last], ($10::integer[])[first:last])
        FROM (
            SELECT state, target, width_bucket(workunit.id - 1, $6) + 1 AS first, width_bucket(workunit.id, $6) AS last
            FROM batch WHERE id = batch_id OFFSET 0
        ) AS batch
    ) AND (SELECT count(*) FROM seen) >= 0
    RETURNING id, batch_id, queue_id, fpops, arguments, inputs, cardinality(holders) AS copies,
              width_bucket(id - 1, $6) + 1 AS first_claim, width_bucket(id, $6) AS last_claim
), copy AS (
    SELECT taken.*, claim, id * 1000 + copies - 1 - (last_claim - claim) AS result_id,
           ($14::text[])[claim] AS ledger, ($15::integer[])[claim] AS slots
    FROM taken, generate_series(first_claim, last_claim) AS claim
), sent AS (
    INSERT INTO result (id, batch_id, queue_id, ledger, slots, work, volunteer_id, host_id, version_id, nonce, peak_flops, deadline)
    SELECT result_id, batch_id, queue_id, ledger, slots, fpops,
           ($8::integer[])[claim], ($9::integer[])[claim], ($11::bigint[])[claim],
           ($12::bigint[])[claim], ($16::real[])[claim], now() + ($13::integer[])[claim] * interval '1 second'
    FROM copy
), reported AS (
    UPDATE result
    SET (state, exit_status, cpu_seconds, elapsed_seconds, stderr) = (
            SELECT ($22::result_state[])[i], ($23::integer[])[i], ($24::real[])[i],
                   least(($25::real[])[i], date_part('epoch', now() - sent_at)), ($26::text[])[i]
            FROM width_bucket(id, $19::bigint[]) AS i
        ),
        late = state = 'timed_out',
        reported_at = now()
    WHERE id = ANY($19)
      AND nonce = ($20::bigint[])[width_bucket(id, $19)]
      AND volunteer_id = ($21::integer[])[width_bucket(id, $19)]
      AND (state = 'in_progress' OR state = 'timed_out' AND (SELECT state <> 'purged' FROM batch WHERE id = batch_id)) IS TRUE
      AND (SELECT count(*) FROM taken) >= 0
    RETURNING id, batch_id, queue_id, ledger, slots, work, sent_at, state, late, ($27::outcome[])[width_bucket(id, $19)] AS outcome
), marked AS (
    INSERT INTO transition_due (workunit_id) SELECT id / 1000 FROM reported
), noted AS (
    -- A late failure has been counted as a time-out.
    INSERT INTO outcome_due (result_ids, outcomes)
    SELECT array_agg(id), array_agg(outcome) FROM reported WHERE outcome = 'success' OR outcome = 'error' AND NOT late HAVING count(*) > 0
), charged AS (
    INSERT INTO queue_usage (queue_id, batch_id, ledger, tasks, slots, work, recent)
    SELECT queue_id, batch_id, ledger, sum(tasks), sum(slots), sum(work), sum(recent)
    FROM (
        SELECT queue_id, batch_id, ledger, 1 AS tasks, slots, fpops::double precision AS work, 0 AS recent FROM copy
        UNION ALL
        SELECT queue_id, batch_id, ledger, -1, -slots, -work, CASE state WHEN 'recalled' THEN 0 ELSE work * faded(sent_at) END
        FROM reported WHERE NOT late
    ) AS change
    GROUP BY queue_id, batch_id, ledger
)
SELECT claim, result_id AS id, ($12::bigint[])[claim] AS nonce, fpops, arguments, inputs,
       date_part('epoch', now())::bigint + ($13::integer[])[claim] AS deadline
FROM copy
UNION ALL
SELECT -id, 0, 0, 0, '', '', 0 FROM seen WHERE stale
