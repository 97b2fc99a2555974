-- Moves progress deltas into their batches, gives their workunits places in the order of completion, and marks the
-- batches that are finished. The caller holds a lock, so the counts that this reads are the latest.
WITH taken AS (
    DELETE FROM batch_progress RETURNING *
), placed AS (
    INSERT INTO completion (batch_id, first_place, workunit_ids, made_at)
    SELECT batch_id, (SELECT completions FROM batch WHERE id = batch_id) + sum(done + failed) OVER earlier - done - failed,
        workunit_ids, made_at
    FROM taken WHERE done + failed > 0
    WINDOW earlier AS (PARTITION BY batch_id ORDER BY made_at ROWS UNBOUNDED PRECEDING)
), charted AS (
    INSERT INTO throughput
    SELECT floor(date_part('epoch', made_at) / 60), sum(done), sum(failed) FROM taken WHERE done + failed > 0 GROUP BY 1
    ON CONFLICT (minute) DO UPDATE SET done = throughput.done + excluded.done, failed = throughput.failed + excluded.failed
), forgotten AS (
    DELETE FROM throughput WHERE minute < (date_part('epoch', now() - interval '8 days') / 60)::bigint
        AND minute < (SELECT min(date_part('epoch', made_at)) / 60 - 1 FROM taken)
), to_tidy AS (
    INSERT INTO tidy_due (workunit_ids) SELECT workunit_ids FROM taken WHERE done + failed > 0
), sums AS (
    SELECT array_agg(batch_id) AS ids, array_agg(done) AS done, array_agg(failed) AS failed, array_agg(credit) AS credit
    FROM (
        SELECT batch_id, sum(done)::bigint AS done, sum(failed)::bigint AS failed, sum(credit)::bigint AS credit
        FROM taken GROUP BY batch_id ORDER BY batch_id
    ) AS per_batch
)
UPDATE batch SET (done, failed, completions, credit, ended_at, state) = (
    SELECT batch.done + sums.done[i], batch.failed + sums.failed[i], completions + sums.done[i] + sums.failed[i],
        batch.credit + sums.credit[i],
           CASE state WHEN 'running' THEN now() ELSE ended_at END,
        CASE WHEN state = 'running' AND NOT open AND batch.done + sums.done[i] + batch.failed + sums.failed[i] = total
            THEN 'finished' ELSE state END
    FROM sums, width_bucket(id, ids) AS i
)
WHERE id = ANY((SELECT ids FROM sums)::bigint[])
