-- For each (account key, claimed host id): the volunteer, the host if it is theirs, and the results that it holds.
SELECT (SELECT generation FROM project) AS generation,
    volunteer.id AS volunteer_id,
    volunteer.name,
    volunteer.beta,
    coalesce(nullif(host.pool, ''), volunteer.pool) AS pool,
    volunteer.banned OR host.banned IS TRUE AS banned,
    coalesce((SELECT total FROM volunteer_credit WHERE volunteer_id = volunteer.id), 0) AS volunteer_credit,
    host.id AS host_id,
    host.sequence,
    host.fingerprint,
    coalesce((SELECT total FROM host_credit WHERE host_id = host.id), 0) AS host_credit,
    held.*
FROM unnest($1::text[], $2::integer[]) WITH ORDINALITY AS claim (account_key, host_id, position)
LEFT JOIN LATERAL (
    SELECT id, name, beta, banned, pool FROM volunteer WHERE account_key = claim.account_key OFFSET 0
) AS volunteer ON true
LEFT JOIN LATERAL (
    SELECT id, sequence, fingerprint, banned, pool FROM host WHERE id = claim.host_id AND volunteer_id = volunteer.id OFFSET 0
) AS host ON true
CROSS JOIN LATERAL (
    SELECT coalesce(array_agg(id), '{}') AS ids, coalesce(array_agg(nonce), '{}') AS nonces,
        array_agg(id) FILTER (WHERE extended) AS extended,
        array_agg(id) FILTER (WHERE (SELECT cancelled_at IS NOT NULL FROM batch WHERE id = batch_id)) AS cancelled
    FROM result WHERE host_id = host.id AND state = 'in_progress'
) AS held
ORDER BY claim.position
