-- promise 1: a batch has every workunit that was acknowledged
SELECT format('batch %s has %s of %s', id, coalesce(stored, 0), total)
FROM batch LEFT JOIN (SELECT batch_id, count(number) AS stored FROM workunit GROUP BY 1) AS counted ON batch_id = id
WHERE coalesce(stored, 0) <> greatest(total - purged, 0);

-- promise 1: every copy that was sent has its result, and every result its workunit
SELECT format('workunit %s was sent %s times and has %s results', coalesce(id, workunit_id), cardinality(holders), coalesce(stored, 0))
FROM workunit FULL JOIN (SELECT id / 1000 AS workunit_id, count(*) AS stored FROM result GROUP BY 1) AS counted ON workunit_id = id
WHERE cardinality(holders) IS DISTINCT FROM coalesce(stored, 0);

-- promise 2: a result is on a host of the volunteer that it was sent to
SELECT format('result %s', result.id)
FROM result LEFT JOIN host ON host.id = host_id
WHERE host.volunteer_id IS DISTINCT FROM result.volunteer_id;

-- promise 2: the copies of a workunit go to distinct holders
SELECT format('workunit %s', result.id / 1000)
FROM result JOIN batch ON batch.id = batch_id WHERE result.state <> 'recalled'
GROUP BY result.id / 1000, CASE settings #>> '{replication,distinct}' WHEN 'host' THEN host_id ELSE volunteer_id END
HAVING count(*) > 1;

-- promise 3: a workunit is done exactly when one of its own valid results is canonical
SELECT format('workunit %s is %s', workunit.id, workunit.state)
FROM workunit LEFT JOIN result ON result.id = canonical_result_id
WHERE CASE WHEN workunit.state = 'done'
    THEN (result.id / 1000 = workunit.id AND result.state = 'success' AND verdict = 'valid') IS NOT TRUE
    ELSE canonical_result_id IS NOT NULL END;

-- promise 3: a canonical result has a quorum behind it
SELECT format('workunit %s has %s valid of %s judged results', workunit.id, coalesce(valid, 0), coalesce(judged, 0))
FROM workunit
JOIN (SELECT id, (settings #>> '{replication,quorum}')::integer AS quorum FROM batch) AS batch ON batch.id = batch_id
LEFT JOIN (
    SELECT id / 1000 AS workunit_id, count(*) FILTER (WHERE verdict = 'valid') AS valid, count(*) AS judged
    FROM result WHERE state = 'success' AND verdict IN ('valid', 'invalid') GROUP BY 1
) AS counted ON workunit_id = workunit.id
WHERE workunit.state = 'done' AND (alone OR valid > quorum / 2 AND judged >= quorum) IS NOT TRUE;

-- promise 3: a result that is valid by its digests has the bytes of the canonical one
WITH bytes AS (SELECT result_id, string_agg(digest, '' ORDER BY position) AS digests FROM output GROUP BY 1)
SELECT format('result %s', result.id)
FROM result JOIN workunit ON workunit.id = result.id / 1000
LEFT JOIN bytes own ON own.result_id = result.id
LEFT JOIN bytes canonical ON canonical.result_id = canonical_result_id
WHERE verdict = 'valid' AND (workunit.state <> 'done' OR own.digests <> canonical.digests)
  AND NOT EXISTS (SELECT FROM judgement WHERE result_id = result.id);

-- promise 3: a cancelled batch stays cancelled, and is sent no more
SELECT format('batch %s', id)
FROM batch LEFT JOIN (SELECT batch_id, max(sent_at) AS last_sent_at FROM result GROUP BY 1) AS sends ON batch_id = id
-- The minute is for sends that were under way.
WHERE cancelled_at IS NOT NULL AND (state NOT IN ('cancelled', 'retired', 'purged') OR last_sent_at > cancelled_at + interval '1 minute');

-- promise 4: a valid result is either paid or due, and no other is
SELECT format('result %s has %s entries', coalesce(id, result_id), coalesce(entries, 0))
FROM (SELECT id FROM result WHERE state = 'success' AND verdict = 'valid') AS valid
FULL JOIN (
    SELECT result_id, count(*) AS entries
    FROM (
        SELECT result_id FROM ledger WHERE trickle_id = 0
        UNION ALL SELECT result_id FROM outcome_due, unnest(result_ids, outcomes) AS due (result_id, outcome) WHERE outcome = 'valid'
    ) AS entry GROUP BY 1
) AS counted ON result_id = id
WHERE id IS NULL OR entries IS DISTINCT FROM 1;

-- promise 4: totals equal the ledger
SELECT format('%s %s is off by %s millionths', kind, id, sum(amount))
FROM (
    SELECT earner::text AS kind, id, total AS amount FROM earnings
    UNION ALL SELECT earner::text, id, -total FROM purged_earnings
    UNION ALL SELECT 'volunteer', volunteer_id, -amount FROM ledger
    UNION ALL SELECT 'host', host_id, -amount FROM ledger
    UNION ALL SELECT 'team', team_id, -amount FROM ledger WHERE team_id IS NOT NULL
    UNION ALL SELECT 'app', app_id, -amount FROM ledger JOIN batch ON batch.id = batch_id
    UNION ALL SELECT 'batch', id, credit - purged_credit FROM batch
    UNION ALL SELECT 'batch', batch_id, credit FROM batch_progress
    UNION ALL SELECT 'batch', batch_id, -amount FROM ledger
) AS entry
GROUP BY kind, id HAVING sum(amount) <> 0;

-- promise 5: an open workunit waits for a host, a report or the transitioner
SELECT format('workunit %s', id)
FROM workunit
WHERE state = 'open' AND wanted = 0
    AND NOT EXISTS (SELECT FROM result WHERE result.id / 1000 = workunit.id AND result.state = 'in_progress')
    AND NOT EXISTS (SELECT FROM transition_due WHERE workunit_id = workunit.id);

-- promise 5: a workunit that wants copies is open, and in a lane of an unfinished batch
SELECT format('workunit %s', workunit.id)
FROM workunit LEFT JOIN lane ON lane.id = lane_id LEFT JOIN batch ON batch.id = lane.batch_id
WHERE wanted > 0 AND (workunit.state = 'open' AND batch.state <> 'finished') IS NOT TRUE;

-- promise 5: a success of a workunit that has ended is judged, or due to be
SELECT format('result %s', result.id)
FROM result JOIN workunit ON workunit.id = result.id / 1000
WHERE result.state = 'success' AND verdict IN ('pending', 'inconclusive') AND workunit.state <> 'open'
    AND NOT EXISTS (SELECT FROM transition_due WHERE workunit_id = workunit.id);

-- promise 5: a batch's progress equals its workunits
SELECT format('batch %s is off by %s done and %s failed', id, sum(done), sum(failed))
FROM (
    SELECT id, done, failed FROM batch
    UNION ALL SELECT batch_id, done, failed FROM batch_progress
    UNION ALL SELECT batch_id, -(state = 'done')::integer, -(state NOT IN ('open', 'done', 'cancelled', 'retried'))::integer FROM workunit
) AS entry
WHERE id NOT IN (SELECT id FROM batch WHERE state = 'purged')
GROUP BY id HAVING sum(done) <> 0 OR sum(failed) <> 0;

-- promise 6: a queue's usage equals its results in progress
SELECT format('queue %s, batch %s is off by %s slots of %s', queue_id, batch_id, sum(slots), ledger)
FROM (
    SELECT queue_id, batch_id, ledger, tasks, slots FROM queue_usage
    UNION ALL SELECT queue_id, batch_id, ledger, -1, -slots FROM result WHERE state = 'in_progress'
) AS entry
GROUP BY queue_id, batch_id, ledger HAVING sum(slots) <> 0 OR sum(tasks) <> 0;

-- promise 7: every program, and every input of a job that may yet run, is stored
SELECT format('file %s', encode(needed, 'hex'))
FROM (
    SELECT sha256s_of(inputs) AS needed FROM workunit JOIN batch ON batch.id = batch_id
    WHERE workunit.state NOT IN ('done', 'retried') AND batch.state IN ('loading', 'running', 'finished')
    UNION SELECT decode(file #>> '{digest,sha256}', 'hex') FROM app_version, jsonb_array_elements(build -> 'files') AS file
) AS files
WHERE NOT EXISTS (SELECT FROM file WHERE sha256 = needed);

-- promise 7: an answer that has not been handed over, and a result that is still in question, has its outputs
SELECT format('result %s has %s of %s', result.id, coalesce(stored, 0), outputs)
FROM result
JOIN workunit ON workunit.id = result.id / 1000
JOIN (
    SELECT id, jsonb_array_length(jsonb_path_query_array(settings, '$.outputs[*] ? (@.optional == false)')) AS outputs
    FROM batch WHERE state NOT IN ('retired', 'purged')
) AS batch ON batch.id = result.batch_id
LEFT JOIN (
    SELECT result_id, count(*) AS stored FROM output WHERE content IS NOT NULL OR object IS NOT NULL GROUP BY 1
) AS counted ON result_id = result.id
WHERE (verdict = 'inconclusive' OR verdict = 'valid' AND result.id = canonical_result_id) AND coalesce(stored, 0) < outputs
  AND NOT EXISTS (SELECT FROM delivered WHERE workunit_id = workunit.id);
