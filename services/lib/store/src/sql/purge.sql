-- Deletes the workunits $4 and results $5 of the batch $1, and moves its count from $2 to $3, unless another janitor has.
-- The sums of their ledger entries stay, so that totals can still be audited.
WITH turn AS (
    SELECT id, app_id, total <= $3 AS is_last FROM batch WHERE id = $1 AND purged = $2 FOR NO KEY UPDATE
), entries AS (
    DELETE FROM ledger WHERE result_id = ANY($5) AND EXISTS (SELECT FROM turn) RETURNING volunteer_id, host_id, team_id, amount
), counted AS (
    UPDATE batch SET purged = $3, purged_credit = purged_credit + (SELECT coalesce(sum(amount), 0) FROM entries)
    WHERE id = (SELECT id FROM turn)
), summed AS (
    INSERT INTO purged_earnings
    SELECT earner, id, sum(amount) FROM entries, LATERAL (
        VALUES ('host'::earner, host_id::bigint), ('volunteer', volunteer_id), ('team', team_id), ('app', (SELECT app_id FROM turn))
    ) AS share (earner, id)
    WHERE id IS NOT NULL GROUP BY 1, 2 ORDER BY 1, 2
    ON CONFLICT (earner, id) DO UPDATE SET total = purged_earnings.total + excluded.total
), workunits AS (
    DELETE FROM workunit WHERE id = ANY($4) AND EXISTS (SELECT FROM turn) RETURNING name
), names AS (DELETE FROM job_name WHERE batch_id = $1 AND name = ANY(ARRAY(SELECT name FROM workunits WHERE name IS NOT NULL))),
results AS (DELETE FROM result WHERE id = ANY($5) AND EXISTS (SELECT FROM turn)),
outputs AS (DELETE FROM output WHERE result_id = ANY($5) AND EXISTS (SELECT FROM turn)),
judgements AS (DELETE FROM judgement WHERE result_id = ANY($5) AND EXISTS (SELECT FROM turn)),
failures AS (DELETE FROM failure WHERE batch_id = $1 AND result_id = ANY($5) AND EXISTS (SELECT FROM turn)),
trickle_ups AS (DELETE FROM trickle_up WHERE result_id = ANY($5) AND EXISTS (SELECT FROM turn)),
trickle_downs AS (DELETE FROM trickle_down WHERE result_id = ANY($5) AND EXISTS (SELECT FROM turn)),
deliveries AS (DELETE FROM delivered WHERE workunit_id = ANY($4) AND EXISTS (SELECT FROM turn)),
completions AS (DELETE FROM completion WHERE batch_id = (SELECT id FROM turn WHERE is_last)),
batch_appends AS (DELETE FROM batch_append WHERE batch_id = (SELECT id FROM turn WHERE is_last)),
sticky_files AS (DELETE FROM sticky_file WHERE batch_id = (SELECT id FROM turn WHERE is_last))
DELETE FROM lane WHERE batch_id = (SELECT id FROM turn WHERE is_last)
