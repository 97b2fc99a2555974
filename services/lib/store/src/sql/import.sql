-- Each takes a JSON array of records, and says how many it has stored. They are in the order of the request's fields.

-- kind: teams
WITH new AS (
    SELECT * FROM jsonb_to_recordset($1) AS new (
        id integer, name text, description text, founder_id integer, is_open boolean, create_time float8,
        credit float8, recent_credit float8, recent_time float8
    )
), added AS (
    INSERT INTO team (id, name, description, founder_id, is_open, created_at) OVERRIDING SYSTEM VALUE
    SELECT id, name, description, founder_id, is_open, to_timestamp(create_time) FROM new
), earned AS (
    INSERT INTO earnings SELECT 'team', id, round(credit * 1e6), 0, recent_credit, recent_time FROM new WHERE credit > 0
)
SELECT count(*) FROM new;

-- kind: volunteers
WITH new AS (
    SELECT * FROM jsonb_to_recordset($1) AS new (
        id integer, name text, email text, password_hash text, account_key text, cpid text, country text, url text, team_id integer,
        is_public boolean, shows_hosts boolean, terms_time float8, beta boolean, preferences jsonb, create_time float8,
        credit float8, recent_credit float8, recent_time float8
    )
), added AS (
    INSERT INTO volunteer (
        id, name, email, password, account_key, weak_secret, cpid, country, url, team_id,
        is_public, shows_hosts, terms_accepted_at, beta, preferences, created_at, imported
    ) OVERRIDING SYSTEM VALUE
    -- A hash that BOINC stored bare would itself be the password, so it is kept hashed once more.
    SELECT id, name, nullif(email, ''),
        CASE WHEN starts_with(password_hash, '$2') THEN password_hash
            WHEN password_hash <> '' THEN '$sha256$' || encode(sha256(convert_to(password_hash, 'UTF8')), 'hex') END,
        coalesce(nullif(account_key, ''), random_hex()), coalesce(md5(nullif(account_key, '') || password_hash), random_hex()),
        coalesce(nullif(cpid, ''), random_hex()), country, url, (SELECT id FROM team WHERE id = team_id),
        is_public, shows_hosts, to_timestamp(nullif(terms_time, 0)), beta, nullif(preferences, '{}'), to_timestamp(create_time), true
    FROM new
), earned AS (
    INSERT INTO earnings SELECT 'volunteer', id, round(credit * 1e6), 0, recent_credit, recent_time FROM new WHERE credit > 0
)
SELECT count(*) FROM new;

-- kind: hosts
WITH new AS (
    SELECT * FROM jsonb_to_recordset($1) AS new (
        id integer, volunteer_id integer, public_cpid text, sequence integer, venue text, banned boolean, description jsonb,
        create_time float8, contact_time float8, credit float8, recent_credit float8, recent_time float8
    ) WHERE (SELECT true FROM volunteer WHERE id = volunteer_id)
), added AS (
    INSERT INTO host (id, volunteer_id, cpid, sequence, venue, banned, description, created_at, contacted_at, fingerprint)
    OVERRIDING SYSTEM VALUE
    SELECT id, volunteer_id, public_cpid, sequence, venue, banned, description, to_timestamp(create_time), to_timestamp(contact_time), 0
    FROM new
), earned AS (
    INSERT INTO earnings SELECT 'host', id, round(credit * 1e6), 0, recent_credit, recent_time FROM new WHERE credit > 0
)
SELECT count(*) FROM new;

-- kind: versions
WITH new AS (
    SELECT old.id, app_version.id AS version_id, samples, work_ratio
    FROM jsonb_to_recordset($1) AS old (id bigint, app text, number integer, platform text, plan_class text, samples float8, work_ratio float8)
    JOIN app ON app.name = old.app JOIN app_version USING (number, platform, plan_class) WHERE app_id = app.id
), mapped AS (
    INSERT INTO old_version SELECT id, version_id FROM new
), measured AS (
    INSERT INTO version_ratio SELECT version_id, (samples, work_ratio, 0)::average FROM new WHERE samples > 0 ON CONFLICT DO NOTHING
)
SELECT count(*) FROM new;

-- kind: standings
WITH added AS (
    INSERT INTO standing
    SELECT host_id, known.version_id, quota, streak, streak, (work_ratio[1], work_ratio[2], work_ratio[3])::average,
        (pace[1], pace[2], pace[3])::average, (turnaround[1], turnaround[2], turnaround[3])::average
    FROM jsonb_to_recordset($1) AS old (
        host_id integer, version_id bigint, quota integer, streak integer, work_ratio float8[], pace float8[], turnaround float8[]
    ), LATERAL (SELECT version_id FROM old_version WHERE id = old.version_id OFFSET 0) AS known
    WHERE (SELECT true FROM host WHERE id = host_id) ON CONFLICT DO NOTHING RETURNING 1
)
SELECT count(*) FROM added;

-- kind: deletions
WITH added AS (
    INSERT INTO deletion SELECT CASE WHEN is_host THEN 'host' ELSE 'volunteer' END::earner, id, public_cpid, to_timestamp(time)
    FROM jsonb_to_recordset($1) AS old (is_host boolean, id integer, public_cpid text, time float8) ON CONFLICT DO NOTHING RETURNING 1
)
SELECT count(*) FROM added;
