-- What BOINC's tools need: remote job submission, account managers and statistics sites.

ALTER TYPE scope ADD VALUE 'remote';
-- Its owner has given up this one job. It counts as failed.
ALTER TYPE workunit_state ADD VALUE 'aborted';

-- get_output.php is shown only a hash of a remote token, so the token is kept too, encrypted.
ALTER TABLE token ADD sealed bytea;
CREATE INDEX token_sealed ON token (submitter_id) WHERE sealed IS NOT NULL;

-- It is retired then, if it has ended.
ALTER TABLE batch ADD expires_at timestamptz;
CREATE INDEX batch_by_owner ON batch (owner_id, id);

-- Its job has been aborted, and its host is to stop.
ALTER TABLE result ADD abandoned boolean NOT NULL DEFAULT false;

-- What a remote submitter calls a file.
CREATE TABLE file_name (
    submitter_id bigint NOT NULL,
    name text COLLATE "C" NOT NULL,
    sha256 bytea NOT NULL REFERENCES file ON DELETE CASCADE,
    PRIMARY KEY (submitter_id, name)
);
CREATE INDEX file_name_by_file ON file_name (sha256);

-- Whether the hosts of a public account may be told to be its own.
ALTER TABLE volunteer ADD shows_hosts boolean NOT NULL DEFAULT true;

ALTER TABLE project
    ADD export_began_at timestamptz NOT NULL DEFAULT '-infinity',
    ADD export_ended_at timestamptz NOT NULL DEFAULT '-infinity',
    -- Earlier programs cannot read the new values above.
    ALTER oldest_reader SET DEFAULT 3;
UPDATE project SET oldest_reader = 3;
