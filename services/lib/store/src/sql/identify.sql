-- For each (account key, claimed host id): the volunteer, the host if it is theirs, and the results that it holds.
SELECT (SELECT generation FROM project) AS generation,
    volunteer.id AS volunteer_id,
    volunteer.name,
    coalesce((SELECT total FROM volunteer_credit WHERE volunteer_id = volunteer.id), 0) AS volunteer_credit,
    host.id AS host_id,
    host.sequence,
    host.fingerprint,
    coalesce((SELECT total FROM host_credit WHERE host_id = host.id), 0) AS host_credit,
    held.ids,
    held.nonces
FROM unnest($1::text[], $2::integer[]) WITH ORDINALITY AS claim (account_key, host_id, position)
LEFT JOIN LATERAL (SELECT id, name FROM volunteer WHERE account_key = claim.account_key OFFSET 0) AS volunteer ON true
LEFT JOIN LATERAL (
    SELECT id, sequence, fingerprint FROM host WHERE id = claim.host_id AND volunteer_id = volunteer.id OFFSET 0
) AS host ON true
CROSS JOIN LATERAL (
    SELECT coalesce(array_agg(id), '{}') AS ids, coalesce(array_agg(nonce), '{}') AS nonces
    FROM result WHERE host_id = host.id AND state = 'in_progress'
) AS held
ORDER BY claim.position
