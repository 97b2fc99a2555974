-- Deletes those of the files $1 that nothing uses, and puts back any that was asked after in the last $2 seconds.
-- If a job is given one of them meanwhile, the foreign key fails either that or this.
WITH unused AS MATERIALIZED (
    SELECT file, held_at, held_at >= now() - $2 * interval '1 second' AS held FROM unnest($1::bytea[]) AS file,
    LATERAL (SELECT coalesce(max(held_at), '-infinity') AS held_at FROM file_owner WHERE sha256 = file) AS owners
    WHERE (SELECT true FROM file_use WHERE sha256 = file LIMIT 1) IS NULL
), put_back AS (
    INSERT INTO file_check (sha256s, held_at) SELECT array_agg(file), max(held_at) FROM unused WHERE held HAVING count(*) > 0
), gone AS (
    DELETE FROM file WHERE sha256 = ANY(ARRAY(SELECT unused.file FROM unused WHERE NOT held)) RETURNING sha256, content IS NULL AS is_large
), disowned AS (DELETE FROM file_owner WHERE sha256 = ANY(ARRAY(SELECT sha256 FROM gone)))
INSERT INTO trash (sha256) SELECT sha256 FROM gone WHERE is_large ON CONFLICT DO NOTHING
