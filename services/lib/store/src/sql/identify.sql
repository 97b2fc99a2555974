-- For each (account key, claimed host id): the volunteer, the host if it is theirs, and the results that it holds.
SELECT (SELECT generation FROM project) AS generation, date_part('epoch', now()) AS now,
       coalesce(volunteer.id, 0) AS volunteer,
       coalesce(name, '') AS name,
       beta IS TRUE AS beta_tester,
       is_weak IS TRUE AS is_weak,
    coalesce(cpid, '') AS cpid, coalesce(email, '') AS email, coalesce(date_part('epoch', created_at), 0) AS created_at,
    team_id AS team,
       (SELECT name FROM team WHERE id = team_id) AS team_name,
       coalesce(nullif(host.pool, ''), volunteer.pool, '') AS pool,
       volunteer.banned IS TRUE OR host.banned IS TRUE AS banned,
       (SELECT earnings FROM earnings WHERE earner = 'volunteer' AND id = volunteer.id) AS earnings,
       CASE WHEN preferences IS NOT NULL THEN coalesce(preferences -> venue, preferences -> '', '{}') END AS preferences,
       coalesce(host.id, 0) AS id,
       coalesce(host.sequence, 0) AS sequence,
       coalesce(fingerprint, 0) AS fingerprint,
       coalesce(turn, 0) AS turn,
       coalesce(venue, '') AS venue,
       coalesce(memo, '') AS memo,
       (SELECT earnings FROM earnings WHERE earner = 'host' AND id = host.id) AS host_earnings,
       ARRAY(SELECT standing FROM standing WHERE host_id = host.id) AS standings,
       EXISTS (
           SELECT FROM workunit
           WHERE wanted > 0 AND affinity IS NOT NULL
             AND affinity = ANY(ARRAY[host.id * 4::bigint + 1, volunteer.id * 4::bigint + 2, team_id * 4::bigint + 3])
       ) AS is_targeted,
       held.*
FROM unnest($1::text[], $2::integer[]) WITH ORDINALITY AS claim (account_key, host_id, position)
LEFT JOIN LATERAL (
    SELECT id, name, beta, banned, pool, team_id, preferences, cpid, email, created_at, false AS is_weak
    FROM volunteer WHERE account_key = claim.account_key
    UNION ALL
    SELECT id, name, beta, banned, pool, team_id, preferences, cpid, email, created_at, true
    FROM volunteer WHERE weak_key = claim.account_key
    LIMIT 1
) AS volunteer ON true
LEFT JOIN LATERAL (
    SELECT id, sequence, fingerprint, banned, pool, venue, turn, memo
    FROM host WHERE id = claim.host_id AND volunteer_id = volunteer.id OFFSET 0
) AS host ON true
CROSS JOIN LATERAL (
    SELECT coalesce(array_agg(id), '{}') AS ids, coalesce(array_agg(nonce), '{}') AS nonces,
           coalesce(array_agg(version_id), '{}') AS versions,
           coalesce(array_agg(
               extended::integer + 2 * has_mail::integer + 4 * unneeded::integer
               + 8 * (SELECT abandoned OR cancelled_at IS NOT NULL FROM batch WHERE id = batch_id)::integer
           ), '{}') AS news
    FROM result WHERE host_id = host.id AND state = 'in_progress'
) AS held
ORDER BY claim.position
