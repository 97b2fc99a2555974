-- For the sorted batches $1, marks the oldest copies that are over $2 seconds old, until each batch has had $3.
WITH overdue AS (
    SELECT id, batch_id, row_number() OVER (PARTITION BY batch_id ORDER BY sent_at) AS place FROM result
    WHERE state = 'in_progress' AND batch_id = ANY($1::bigint[]) AND NOT straggling AND NOT unneeded
      AND sent_at < now() - ($2::double precision[])[width_bucket(batch_id, $1)] * interval '1 second'
), marked AS (
    UPDATE result SET straggling = true WHERE id = ANY(ARRAY(
        SELECT id FROM result WHERE id = ANY(ARRAY(
            SELECT id FROM overdue
            WHERE place <= ($3::bigint[])[width_bucket(batch_id, $1)] - (SELECT stragglers FROM batch WHERE id = batch_id)
        )) AND (state = 'in_progress' AND NOT straggling) IS TRUE FOR NO KEY UPDATE SKIP LOCKED
    )) RETURNING id, batch_id
), counted AS (
    UPDATE batch SET stragglers = stragglers + (SELECT count(*) FROM marked WHERE batch_id = batch.id)
    WHERE id = ANY(ARRAY(SELECT batch_id FROM marked))
)
INSERT INTO transition_due (workunit_id, sweep_at) SELECT id / 1000, now() FROM marked
