-- Pays the results $1 (sorted) the amounts $2. Only whoever removes a result from grant_due pays it.
-- Totals are locked volunteers first, then hosts, each by key.
WITH taken AS (
    DELETE FROM grant_due WHERE result_id = ANY($1) RETURNING result_id, batch_id, volunteer_id, host_id
), paid AS (
    INSERT INTO ledger (result_id, batch_id, volunteer_id, host_id, amount)
    SELECT *, ($2::bigint[])[width_bucket(result_id, $1::bigint[])] FROM taken
    ON CONFLICT DO NOTHING
    RETURNING batch_id, volunteer_id, host_id, amount
), volunteers AS (
    INSERT INTO volunteer_credit (volunteer_id, total)
    SELECT volunteer_id, sum(amount) FROM paid GROUP BY volunteer_id ORDER BY volunteer_id
    ON CONFLICT (volunteer_id) DO UPDATE SET total = volunteer_credit.total + excluded.total
    RETURNING volunteer_id
), hosts AS (
    INSERT INTO host_credit (host_id, total, results)
    SELECT host_id, sum(amount), count(*)
    FROM paid WHERE (SELECT count(*) FROM volunteers) >= 0 GROUP BY host_id ORDER BY host_id
    ON CONFLICT (host_id) DO UPDATE SET total = host_credit.total + excluded.total, results = host_credit.results + excluded.results
)
INSERT INTO batch_progress (batch_id, credit) SELECT batch_id, sum(amount) FROM paid GROUP BY batch_id
