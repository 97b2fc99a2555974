-- Up to $3 visible batches with ids from $1 to $2, newest first; only those of the submitter $4, if given.
-- A batch is finished as soon as its counts say so, though the stored state follows only when they are folded.
SELECT id, name, owner_id, app_id, queue_id, admission, pool, priority, salt, pinned_version, target, open, named, settings, total,
    date_part('epoch', created_at) AS created_at,
    (SELECT name FROM submitter WHERE id = owner_id) AS owner,
    (SELECT name FROM app WHERE id = app_id) AS app,
    (SELECT path FROM queue WHERE id = queue_id) AS queue,
    CASE WHEN state = 'running' AND NOT open AND unfinished = 0 THEN 'finished' ELSE state END AS state,
    batch.done + recent.done AS done,
    batch.failed + recent.failed AS failed,
    CASE WHEN cancelled_at IS NULL THEN 0 ELSE unfinished END AS cancelled,
    completions + recent.done + recent.failed AS completions,
    batch.credit + recent.credit AS credit,
    (SELECT coalesce(sum(tasks), 0)::bigint FROM queue_usage WHERE batch_id = batch.id) AS running
FROM batch, LATERAL (
    SELECT coalesce(sum(done), 0)::bigint AS done, coalesce(sum(failed), 0)::bigint AS failed,
        coalesce(sum(credit), 0)::bigint AS credit
    FROM batch_progress WHERE batch_id = batch.id
) AS recent, LATERAL (SELECT total - batch.done - recent.done - batch.failed - recent.failed AS unfinished) AS rest
WHERE id BETWEEN $1 AND $2 AND (state <> 'loading') IS TRUE AND (owner_id <> $4) IS NOT TRUE
ORDER BY id DESC LIMIT $3
