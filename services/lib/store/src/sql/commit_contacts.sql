-- Writes a group of contacts, and returns the copies that were sent.
--   $1..$2    hosts, sorted by id: id, sequence
--   $3..$9    claims, sorted by workunit: workunit, holder, volunteer, host, version, nonce, seconds allowed
--   $10..$17  reports, sorted by result: result, nonce, volunteer, state, exit status, CPU, elapsed, stderr
--   $18..$19  claims again: ledger, slots
-- Each `count(*) >= 0` makes a step wait for the one before, which fixes the lock order.
WITH seen AS (
    UPDATE host SET sequence = ($2::integer[])[width_bucket(id, $1::integer[])], contacted_at = now()
    WHERE id = ANY($1)
    RETURNING id
), taken AS (
    -- The claims on one workunit stand or fall together.
    UPDATE workunit
    SET wanted = wanted - (width_bucket(id, $3::bigint[]) - width_bucket(id - 1, $3)),
        holders = holders || ($4::integer[])[width_bucket(id - 1, $3) + 1 : width_bucket(id, $3)],
        generation = generation + 1
    WHERE id = ANY($3)
        AND wanted >= width_bucket(id, $3) - width_bucket(id - 1, $3)
        AND NOT holders && ($4::integer[])[width_bucket(id - 1, $3) + 1 : width_bucket(id, $3)]
        AND (SELECT state = 'running' FROM batch WHERE id = batch_id)
        AND (SELECT count(*) FROM seen) >= 0
    RETURNING id, batch_id, queue_id, fpops, arguments, inputs, cardinality(holders) AS copies,
        width_bucket(id - 1, $3) + 1 AS first_claim, width_bucket(id, $3) AS last_claim
), copy AS (
    SELECT taken.*, claim, id * 1000 + copies - 1 - (last_claim - claim) AS result_id,
        ($18::text[])[claim] AS ledger, ($19::integer[])[claim] AS slots
    FROM taken, generate_series(first_claim, last_claim) AS claim
), sent AS (
    INSERT INTO result (id, batch_id, queue_id, ledger, slots, work, volunteer_id, host_id, version_id, nonce, deadline)
    SELECT result_id, batch_id, queue_id, ledger, slots, fpops,
        ($5::integer[])[claim], ($6::integer[])[claim], ($7::bigint[])[claim],
        ($8::bigint[])[claim], now() + ($9::integer[])[claim] * interval '1 second'
    FROM copy
), reported AS (
    UPDATE result
    SET (state, exit_status, cpu_seconds, elapsed_seconds, stderr) = (
            SELECT ($13::result_state[])[i], ($14::integer[])[i], ($15::real[])[i],
                least(($16::real[])[i], date_part('epoch', now() - sent_at)), ($17::text[])[i]
            FROM width_bucket(id, $10::bigint[]) AS i
        ),
        late = state = 'timed_out',
        reported_at = now()
    WHERE id = ANY($10)
        AND nonce = ($11::bigint[])[width_bucket(id, $10)]
        AND volunteer_id = ($12::integer[])[width_bucket(id, $10)]
        AND state IN ('in_progress', 'timed_out')
        AND (SELECT count(*) FROM taken) >= 0
    RETURNING id, batch_id, queue_id, ledger, slots, work, sent_at, state, late
), marked AS (
    INSERT INTO transition_due (workunit_id) SELECT id / 1000 FROM reported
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
SELECT claim, result_id AS id, ($8::bigint[])[claim] AS nonce, fpops, arguments, inputs,
    date_part('epoch', now())::bigint + ($9::integer[])[claim] AS deadline
FROM copy
