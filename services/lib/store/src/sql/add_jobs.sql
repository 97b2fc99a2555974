-- Appends jobs to the batch $1, if it is loading or open. Returns a name that was already taken, if any.
--   $2..$6  jobs: lane, name, arguments, inputs, estimate
--   $7..$8  whether any of them needs the launcher, and whether they have names
--   $9..$10 jobs again: affinity, credit
--   $11..$12 their inputs, sorted: SHA-256, uses
WITH grown AS (
    UPDATE batch
    SET total = total + cardinality($2::bigint[]), loaded_at = now(), needs_launcher = needs_launcher OR $7, named = $8
    WHERE id = $1 AND (state = 'loading' OR state = 'running' AND open) IS TRUE AND named IS DISTINCT FROM NOT $8
    RETURNING total - cardinality($2) - 1 AS last, queue_id, (settings #>> '{replication,copies}')::smallint AS copies
), added AS (
    INSERT INTO workunit (batch_id, number, lane_id, queue_id, wanted, name, arguments, inputs, fpops, affinity, credit)
    SELECT $1, last + position, lane_id, queue_id, copies, name, arguments, inputs, fpops, affinity, credit
    FROM grown, unnest($2, $3::text[], $4::text[], $5::bytea[], $6::bigint[], $9::bigint[], $10::bigint[])
        WITH ORDINALITY AS job (lane_id, name, arguments, inputs, fpops, affinity, credit, position)
), used AS (
    INSERT INTO file_use (batch_id, sha256, jobs) SELECT $1, new.* FROM grown, unnest($11::bytea[], $12::bigint[]) AS new
    ON CONFLICT (sha256, batch_id) DO UPDATE SET jobs = file_use.jobs + excluded.jobs
), named AS (
    INSERT INTO job_name SELECT $1, name, last + position FROM grown, unnest($3) WITH ORDINALITY AS job (name, position)
    WHERE $8
    ON CONFLICT DO NOTHING
    RETURNING name
)
SELECT (SELECT name FROM unnest($3) AS name WHERE $8 AND name NOT IN (SELECT name FROM named) LIMIT 1) FROM grown
