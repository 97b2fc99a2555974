-- Empties the account $1 and its hosts, and has its tasks time out. The rows stay, so that totals still add up.
WITH account AS MATERIALIZED (
    SELECT id, email, cpid, is_public FROM volunteer WHERE id = $1 AND deleted_at IS NULL FOR NO KEY UPDATE
), announced AS (
    INSERT INTO deletion
    SELECT 'volunteer'::earner, id, md5(cpid || coalesce(email, '')) FROM account WHERE is_public
    UNION ALL
    SELECT 'host', host.id, public_cpid(host, email) FROM account, host WHERE is_public AND volunteer_id = $1
), hosts AS (
    UPDATE host SET description = '{}', cpid = '', memo = '', venue = '' WHERE volunteer_id = (SELECT id FROM account) RETURNING id
), tasks AS (
    UPDATE result SET deadline = now() WHERE host_id = ANY(ARRAY(SELECT id FROM hosts)) AND state = 'in_progress'
), passes AS (
    DELETE FROM pass WHERE volunteer_id = $1
)
UPDATE volunteer SET
    (name, email, password, country, url, preferences, team_id, terms_accepted_at) = ('', NULL, NULL, '', '', NULL, NULL, NULL),
    (account_key, weak_secret, cpid) = (random_hex(), random_hex(), random_hex()),
    (is_public, imported, banned, deleted_at) = (false, false, true, now())
WHERE id = (SELECT id FROM account)
RETURNING true
