-- What the volunteers' pages and the console keep.

CREATE FUNCTION random_hex() RETURNS text LANGUAGE sql AS 'SELECT md5(gen_random_uuid()::text)';

ALTER TABLE volunteer
    -- Can do nothing but contact the scheduler.
    ADD weak_secret text NOT NULL DEFAULT random_hex(),
    ADD weak_key text GENERATED ALWAYS AS (id::text || '_' || weak_secret) STORED UNIQUE,
    -- The cross-project id. Only its hash with the email address is ever published.
    ADD cpid text NOT NULL DEFAULT random_hex(),
    ADD country text NOT NULL DEFAULT '',
    ADD url text NOT NULL DEFAULT '',
    -- They have agreed to be named on pages and in the statistics.
    ADD is_public boolean NOT NULL DEFAULT false,
    ADD terms_accepted_at timestamptz,
    -- The row stays, empty, for the ledger's sake.
    ADD deleted_at timestamptz,
    -- It came from BOINC, and has not been changed since.
    ADD imported boolean NOT NULL DEFAULT false;
CREATE INDEX volunteer_by_creation ON volunteer (created_at);

ALTER TABLE team
    -- Unset for an operator's team, which is not listed. It may be the target of private work.
    ADD founder_id integer,
    ADD is_open boolean NOT NULL DEFAULT false,
    ADD description text NOT NULL DEFAULT '',
    ADD created_at timestamptz NOT NULL DEFAULT now();
CREATE INDEX team_by_founder ON team (founder_id);

CREATE TYPE purpose AS ENUM ('session', 'reset', 'invitation');

-- The hashes of secrets that a volunteer shows in a browser.
CREATE TABLE pass (
    sha256 bytea PRIMARY KEY,
    purpose purpose NOT NULL,
    volunteer_id integer,
    expires_at timestamptz NOT NULL
);
CREATE INDEX pass_by_volunteer ON pass (volunteer_id);
CREATE INDEX pass_by_expiry ON pass (expires_at);

-- A browser's stand-in for a token, which ends with that token.
CREATE TABLE console_session (
    sha256 bytea PRIMARY KEY,
    token_sha256 bytea NOT NULL,
    -- It can only be traded, once, for a session.
    is_link boolean NOT NULL,
    expires_at timestamptz NOT NULL
);

CREATE TABLE news (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    title text NOT NULL,
    text text NOT NULL,
    posted_at timestamptz NOT NULL DEFAULT now()
);

-- Jobs that ended in each minute, counted from 1970, of the last week.
CREATE TABLE throughput (minute bigint PRIMARY KEY, done bigint NOT NULL, failed bigint NOT NULL);

CREATE TABLE version_outcome (
    version_id bigint NOT NULL,
    outcome outcome NOT NULL,
    copies bigint NOT NULL,
    PRIMARY KEY (version_id, outcome)
) WITH (fillfactor = 50);

CREATE INDEX result_reported ON result (volunteer_id, reported_at) WHERE reported_at IS NOT NULL;

-- What statistics sites are told to forget: the public cross-project ids of accounts and hosts.
CREATE TABLE deletion (
    earner earner NOT NULL,
    id integer NOT NULL,
    cpid text NOT NULL,
    made_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (earner, id)
);

-- An imported host has the public form until its first contact.
CREATE FUNCTION public_cpid(host host, email text) RETURNS text LANGUAGE sql IMMUTABLE
    AS 'SELECT CASE host.fingerprint WHEN 0 THEN host.cpid ELSE md5(host.cpid || coalesce(email, '''')) END';
