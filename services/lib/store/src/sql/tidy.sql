-- Takes workunits that ended more than $1 seconds ago. Of those that nothing waits on, empties the outputs that nobody
-- needs and lets go of the inputs; the others are put back. Returns how many were settled, and the objects to delete.
WITH taken AS (
    DELETE FROM tidy_due WHERE id = ANY(ARRAY(
        SELECT id FROM (SELECT id, made_at FROM tidy_due ORDER BY id LIMIT 20 FOR UPDATE SKIP LOCKED) AS oldest
        WHERE made_at < now() - greatest($1, 1) * interval '1 second'
    )) RETURNING workunit_ids
), job AS MATERIALIZED (
    SELECT workunit.*,
           NOT EXISTS (SELECT FROM result WHERE id BETWEEN asked * 1000 AND asked * 1000 + 999 AND (state = 'in_progress') IS TRUE)
               AND NOT EXISTS (SELECT FROM transition_due WHERE workunit_id = asked)
               AND NOT EXISTS (SELECT FROM delivery_due WHERE workunit_id = asked) AS settled,
           EXISTS (SELECT FROM delivered WHERE workunit_id = asked) AS delivered
    FROM taken, unnest(workunit_ids) AS asked,
         LATERAL (SELECT id, batch_id, state, inputs, canonical_result_id FROM workunit WHERE id = asked OFFSET 0) AS workunit
), put_back AS (
    INSERT INTO tidy_due (workunit_ids) SELECT array_agg(id) FROM job WHERE NOT settled HAVING count(*) > 0
), spare AS (
    -- A copy that timed out may yet be reported, so what it has uploaded stays.
    SELECT result.id FROM job, LATERAL (
        SELECT id FROM result WHERE id BETWEEN job.id * 1000 AND job.id * 1000 + 999 AND reported_at IS NOT NULL OFFSET 0
    ) AS result
    WHERE settled AND (delivered OR result.id IS DISTINCT FROM canonical_result_id)
), emptied AS (
    UPDATE output SET content = NULL, object = NULL WHERE result_id = ANY(ARRAY(SELECT id FROM spare))
), used AS (
    -- A job that has failed keeps its inputs, for a retry.
    SELECT sha256, batch_id, count(*) AS jobs FROM job, sha256s_of(inputs) AS sha256 WHERE settled AND state = 'done' GROUP BY 1, 2
), lowered AS (
    INSERT INTO file_use SELECT sha256, batch_id, -jobs FROM used
    WHERE (SELECT true FROM file_use WHERE sha256 = used.sha256 AND batch_id = used.batch_id) ORDER BY 1, 2
    ON CONFLICT (sha256, batch_id) DO UPDATE SET jobs = file_use.jobs + excluded.jobs
    RETURNING sha256, jobs
), checked AS (
    INSERT INTO file_check (sha256s) SELECT array_agg(sha256) FROM lowered WHERE jobs <= 0 HAVING count(*) > 0
)
SELECT (SELECT count(*) FROM job WHERE settled),
       ARRAY(SELECT object FROM output WHERE result_id = ANY(ARRAY(SELECT id FROM spare)) AND object IS NOT NULL)
