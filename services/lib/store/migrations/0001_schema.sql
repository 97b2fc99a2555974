-- docs/architecture.md says who writes each table and in what order rows are locked.
-- Tables that every job writes have no foreign keys, which would lock their parents' rows: the audit checks them.

-- Access

CREATE TABLE submitter (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL UNIQUE,
    groups text[] NOT NULL DEFAULT '{}',
    disabled boolean NOT NULL DEFAULT false
);
INSERT INTO submitter (name) VALUES ('operator');

CREATE TYPE scope AS ENUM ('read', 'submit', 'apps', 'admin');

CREATE TABLE token (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    submitter_id bigint NOT NULL REFERENCES submitter,
    sha256 bytea NOT NULL UNIQUE,
    scopes scope[] NOT NULL,
    expires_at timestamptz NOT NULL,
    revoked boolean NOT NULL DEFAULT false
);

-- Written in the transaction of the change itself.
CREATE TABLE change_log (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    made_at timestamptz NOT NULL DEFAULT now(),
    submitter_id bigint NOT NULL REFERENCES submitter,
    token_id bigint NOT NULL,
    action text NOT NULL
);

-- Catalogue

CREATE TABLE project (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    name text NOT NULL,
    master_url text NOT NULL,
    code_sign_keys jsonb NOT NULL DEFAULT '[]',
    queues jsonb NOT NULL DEFAULT '{"root": {"queues": {"default": null}}}',
    -- The estimated slots of each pool.
    estimates jsonb NOT NULL DEFAULT '{}',
    -- When either of those last changed.
    limits_changed_at timestamptz NOT NULL DEFAULT now(),
    policy jsonb NOT NULL DEFAULT '{}',
    -- What the janitor has found of hosts' speeds.
    census jsonb NOT NULL DEFAULT '{}',
    -- The last migration that a program must know to use these tables. One that drops or changes anything raises it.
    oldest_reader bigint NOT NULL DEFAULT 1,
    -- Rises with every change to the catalogue.
    generation bigint NOT NULL DEFAULT 1
);

CREATE TABLE app (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL UNIQUE,
    owner_id bigint NOT NULL REFERENCES submitter,
    settings jsonb NOT NULL
);

-- Holds file transfers. No user can give an app this name.
INSERT INTO app OVERRIDING SYSTEM VALUE VALUES (0, 'muster+transfer', 1, '{}');

CREATE TYPE version_state AS ENUM ('active', 'beta', 'deprecated');

CREATE TABLE app_version (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    app_id bigint NOT NULL REFERENCES app,
    number integer NOT NULL,
    platform text NOT NULL,
    plan_class text NOT NULL,
    state version_state NOT NULL,
    build jsonb NOT NULL,
    UNIQUE (app_id, number, platform, plan_class)
);

-- An id for every path that the tree has ever had.
CREATE TABLE queue (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    path text NOT NULL UNIQUE
);
INSERT INTO queue (path) VALUES ('root'), ('root.default');

-- Programs and inputs. A large one is in object storage, under its SHA-256.
CREATE TABLE file (
    sha256 bytea PRIMARY KEY,
    digest bytea NOT NULL,
    content bytea
) WITH (toast_tuple_target = 8160);

-- Who has shown that they have a file, by uploading it.
CREATE TABLE file_owner (
    sha256 bytea NOT NULL,
    submitter_id bigint NOT NULL,
    -- When they last uploaded it or asked after it. It is kept for a while from then, though nothing uses it.
    held_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (sha256, submitter_id)
);

-- How many of a batch's jobs may still need a file. Batch 0 stands for versions, which keep theirs for good.
CREATE TABLE file_use (
    sha256 bytea NOT NULL REFERENCES file,
    batch_id bigint NOT NULL,
    jobs bigint NOT NULL,
    PRIMARY KEY (sha256, batch_id)
);

CREATE INDEX file_use_by_batch ON file_use (batch_id);

-- Files that nothing may use any longer.
CREATE TABLE file_check (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    sha256s bytea[] NOT NULL,
    -- When the latest of their holds began, if that is known.
    held_at timestamptz NOT NULL DEFAULT '-infinity'
);

CREATE INDEX file_check_by_hold ON file_check (held_at);

-- Large inputs whose row is gone. An upload takes its file out of here before it writes the object.
CREATE TABLE trash (sha256 bytea PRIMARY KEY, written_before timestamptz NOT NULL DEFAULT 'infinity');

-- A digest is 56 bytes: SHA-256, MD5 and size. A list of them is stored end to end.
CREATE FUNCTION sha256s_of(digests bytea) RETURNS SETOF bytea LANGUAGE sql IMMUTABLE AS
    'SELECT substring(digests FROM start FOR 32) FROM generate_series(1, length(digests), 56) AS start';

-- Fleet

CREATE TABLE team (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL
);

CREATE UNIQUE INDEX team_by_name ON team (lower(name));

CREATE TABLE volunteer (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    email text UNIQUE,
    name text NOT NULL,
    -- Argon2 over the hash that clients send. Unset for an account that an operator made.
    password text,
    -- In clear, because lookup_account.php must give it back. It can only fetch and return work.
    account_key text NOT NULL UNIQUE,
    beta boolean NOT NULL DEFAULT false,
    pool text NOT NULL DEFAULT '',
    banned boolean NOT NULL DEFAULT false,
    team_id integer REFERENCES team,
    -- By venue. Unset until some are given.
    preferences jsonb,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE INDEX volunteer_by_team ON volunteer (team_id) WHERE team_id IS NOT NULL;

CREATE TABLE host (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    volunteer_id integer NOT NULL REFERENCES volunteer,
    sequence integer NOT NULL DEFAULT 0,
    -- A hash of the description, so that a contact can tell a change without reading it.
    fingerprint bigint NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    contacted_at timestamptz NOT NULL DEFAULT now(),
    banned boolean NOT NULL DEFAULT false,
    -- Empty means its volunteer's.
    pool text NOT NULL DEFAULT '',
    venue text NOT NULL DEFAULT '',
    -- Changes with every send, so that of two contacts which read the same counts only one is sent anything.
    turn bigint NOT NULL DEFAULT 0,
    -- An encoded HostMemo.
    memo bytea NOT NULL DEFAULT '',
    cpid text NOT NULL,
    description jsonb NOT NULL
) WITH (fillfactor = 80);
CREATE INDEX host_by_cpid ON host (cpid);
CREATE INDEX host_by_volunteer ON host (volunteer_id);

-- Whether all these hosts fall under a target, which is an id times 4 plus its kind. Any other value is no target.
CREATE FUNCTION is_for(target bigint, hosts integer[], volunteers integer[], teams integer[])
RETURNS boolean LANGUAGE sql IMMUTABLE AS
'SELECT CASE target % 4 WHEN 1 THEN target / 4 = ALL(hosts) WHEN 2 THEN target / 4 = ALL(volunteers)
    WHEN 3 THEN target / 4 = ALL(teams) ELSE true END';

-- Work

CREATE TYPE batch_state AS ENUM ('loading', 'running', 'finished', 'cancelled', 'retired', 'purged');

CREATE TYPE admission AS ENUM ('waiting', 'initializing', 'running');

CREATE TABLE batch (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    app_id bigint NOT NULL REFERENCES app,
    queue_id bigint NOT NULL REFERENCES queue,
    owner_id bigint NOT NULL REFERENCES submitter,
    -- A batch that is loading is visible to nobody.
    state batch_state NOT NULL DEFAULT 'loading',
    name text NOT NULL,
    idempotency_key text,
    salt bigint NOT NULL,
    settings jsonb NOT NULL,
    admission admission NOT NULL DEFAULT 'running',
    pool text NOT NULL,
    priority integer NOT NULL,
    pinned_version integer,
    target bigint,
    -- The job that a broadcast gives each host.
    template jsonb,
    -- Copies that have been found to straggle.
    stragglers bigint NOT NULL DEFAULT 0,
    open boolean NOT NULL,
    needs_launcher boolean NOT NULL DEFAULT false,
    -- Whether its jobs have names of their own. Unset until it has a job.
    named boolean,
    total bigint NOT NULL DEFAULT 0,
    -- These four lag: add the rows of batch_progress. A retry lowers `failed`, but nothing lowers `completions`.
    done bigint NOT NULL DEFAULT 0,
    failed bigint NOT NULL DEFAULT 0,
    completions bigint NOT NULL DEFAULT 0,
    credit bigint NOT NULL DEFAULT 0,
    -- How many jobs of a retired batch have had their outputs deleted, and then their rows.
    cleared bigint NOT NULL DEFAULT 0,
    purged bigint NOT NULL DEFAULT 0,
    -- The part of its credit whose ledger entries have gone with those.
    purged_credit bigint NOT NULL DEFAULT 0,
    -- When it last finished, or was cancelled or retired.
    ended_at timestamptz,
    created_at timestamptz NOT NULL DEFAULT now(),
    loaded_at timestamptz NOT NULL DEFAULT now(),
    -- Cancelling writes nothing else. A workunit that is still open in such a batch counts as cancelled.
    cancelled_at timestamptz
);
CREATE UNIQUE INDEX batch_by_idempotency_key ON batch (idempotency_key, owner_id) WHERE state <> 'loading';
CREATE INDEX batch_by_state ON batch (state);

-- The request ids of the appends that an open batch has had.
CREATE TABLE batch_append (
    batch_id bigint NOT NULL,
    request_id text NOT NULL,
    PRIMARY KEY (batch_id, request_id)
);

CREATE TABLE batch_progress (
    batch_id bigint NOT NULL,
    done bigint NOT NULL DEFAULT 0,
    failed bigint NOT NULL DEFAULT 0,
    credit bigint NOT NULL DEFAULT 0,
    -- Those that are counted as done or failed.
    workunit_ids bigint[] NOT NULL DEFAULT '{}',
    made_at timestamptz NOT NULL DEFAULT now()
);

-- The order in which a batch's workunits ended. Places are given out as progress is folded, so they have no gaps.
CREATE TABLE completion (
    batch_id bigint NOT NULL,
    first_place bigint NOT NULL,
    workunit_ids bigint[] NOT NULL,
    made_at timestamptz NOT NULL,
    PRIMARY KEY (batch_id, first_place)
);

-- Summed, what each batch holds in each ledger: a processor type in a pool.
CREATE TABLE queue_usage (
    queue_id bigint NOT NULL,
    batch_id bigint NOT NULL,
    ledger text NOT NULL,
    tasks bigint NOT NULL,
    slots bigint NOT NULL,
    -- Estimated operations of those tasks; and of finished ones, which count for less as time passes after made_at.
    work double precision NOT NULL,
    recent double precision NOT NULL,
    made_at timestamptz NOT NULL DEFAULT now(),
    -- Set by compaction, which also moves the recent work of ended batches to batch 0.
    owner_id bigint
);

CREATE FUNCTION faded(since timestamptz) RETURNS double precision LANGUAGE sql STABLE AS
    $$ SELECT power(0.5::double precision, least(date_part('epoch', now() - since) / (24 * 3600), 100)) $$;

-- Room under a ceiling that is kept for a wide task.
CREATE TABLE reservation (
    batch_id bigint NOT NULL,
    ledger text NOT NULL,
    slots bigint NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (batch_id, ledger)
);

CREATE TABLE lane (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    batch_id bigint NOT NULL REFERENCES batch ON DELETE CASCADE,
    needs jsonb NOT NULL,
    traits jsonb NOT NULL
);
CREATE INDEX lane_by_batch ON lane (batch_id);

CREATE TYPE workunit_state AS ENUM (
    'open', 'done', 'too_many_errors', 'no_agreement', 'too_many_copies', 'cancelled', 'retried'
);

CREATE TABLE workunit (
    id bigint GENERATED ALWAYS AS IDENTITY (CACHE 100) PRIMARY KEY,
    batch_id bigint NOT NULL,
    -- Its job's position in the batch, from 0. A retry hands it on to the new workunit.
    number bigint,
    lane_id bigint NOT NULL,
    -- The queue that its copies are charged to.
    queue_id bigint NOT NULL,
    fpops bigint NOT NULL,
    -- What its first copy has tied the others to, times 4, plus why it wants one.
    track bigint NOT NULL DEFAULT 0,
    -- Its target or, below zero, its largest sticky input.
    affinity bigint,
    -- Its own fixed credit.
    credit bigint,
    -- Rises with every send and transition.
    generation integer NOT NULL DEFAULT 0,
    state workunit_state NOT NULL DEFAULT 'open',
    -- Copies still to send.
    wanted smallint NOT NULL,
    -- Its one copy went to a trusted host, and needs no quorum.
    alone boolean NOT NULL DEFAULT false,
    canonical_result_id bigint,
    -- Who was sent each copy; 0 once it has been recalled.
    holders integer[] NOT NULL DEFAULT '{}',
    -- Unset if the job goes by its number.
    name text,
    -- In the launcher's encoding.
    arguments text NOT NULL,
    inputs bytea NOT NULL
);
CREATE UNIQUE INDEX workunit_by_batch ON workunit (batch_id, number);
CREATE INDEX workunit_wanting ON workunit (lane_id, track, number) WHERE wanted > 0;
CREATE INDEX workunit_by_affinity ON workunit (affinity, lane_id, number) WHERE wanted > 0 AND affinity IS NOT NULL;

-- The inputs that hosts keep.
CREATE TABLE sticky_file (
    affinity bigint NOT NULL,
    batch_id bigint NOT NULL REFERENCES batch ON DELETE CASCADE,
    sha256 bytea NOT NULL,
    -- Whether every job of the batch that reads it has it as its affinity.
    keyed boolean NOT NULL,
    -- When a host that has it first found no job waiting for it.
    exhausted_at timestamptz,
    PRIMARY KEY (affinity, batch_id)
);

CREATE INDEX sticky_file_by_batch ON sticky_file (batch_id, exhausted_at);

-- Keeps job names unique. Apart from workunit, whose every send would otherwise write one more index.
CREATE TABLE job_name (
    batch_id bigint NOT NULL,
    name text COLLATE "C" NOT NULL,
    number bigint NOT NULL,
    PRIMARY KEY (batch_id, name)
);

CREATE TYPE result_state AS ENUM ('in_progress', 'timed_out', 'success', 'error', 'aborted', 'recalled');
CREATE TYPE verdict AS ENUM ('pending', 'inconclusive', 'valid', 'invalid', 'unusable', 'host_fault', 'unchecked');

CREATE TABLE result (
    -- The workunit's id times 1000, plus the copy's position.
    id bigint PRIMARY KEY,
    nonce bigint NOT NULL,
    batch_id bigint NOT NULL,
    queue_id bigint NOT NULL,
    version_id bigint NOT NULL,
    -- What it is charged while it is in progress.
    work double precision NOT NULL,
    slots integer NOT NULL,
    peak_flops real NOT NULL,
    ledger text NOT NULL,
    sent_at timestamptz NOT NULL DEFAULT now(),
    deadline timestamptz NOT NULL,
    volunteer_id integer NOT NULL,
    host_id integer NOT NULL,
    state result_state NOT NULL DEFAULT 'in_progress',
    -- Means something only for a success.
    verdict verdict NOT NULL DEFAULT 'pending',
    reported_at timestamptz,
    cpu_seconds real,
    elapsed_seconds real,
    exit_status integer,
    -- Whether it had timed out when it was reported.
    late boolean,
    -- Its host has yet to hear of a later deadline.
    extended boolean NOT NULL DEFAULT false,
    -- A trickle waits for it.
    has_mail boolean NOT NULL DEFAULT false,
    -- Its workunit has ended without it.
    unneeded boolean NOT NULL DEFAULT false,
    -- It no longer counts towards the copies that its workunit needs.
    straggling boolean NOT NULL DEFAULT false,
    stderr text
);
CREATE INDEX result_held ON result (host_id) WHERE state = 'in_progress';
-- The second condition is always true. It keeps the planner from answering a search by host from this index.
CREATE INDEX result_by_deadline ON result (deadline) WHERE state = 'in_progress' AND deadline IS NOT NULL;

-- When a gateway last got through a scheduler to the database.
CREATE TABLE uptime (seen_at timestamptz NOT NULL);
INSERT INTO uptime VALUES (now());

-- Outages that are still being added to deadlines, a stretch of hosts at a time.
CREATE TABLE outage (
    began timestamptz PRIMARY KEY,
    ended timestamptz NOT NULL,
    after_host integer NOT NULL DEFAULT 0
);

-- The results that have gone wrong, so that they can be found without reading the rest.
CREATE TABLE failure (
    batch_id bigint NOT NULL,
    result_id bigint NOT NULL,
    PRIMARY KEY (batch_id, result_id)
);

-- For each result that was judged by more than its digests.
CREATE TABLE judgement (
    result_id bigint PRIMARY KEY,
    outlier boolean NOT NULL,
    credit bigint,
    remark text NOT NULL
);

CREATE TABLE trickle_up (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    result_id bigint NOT NULL,
    batch_id bigint NOT NULL,
    -- By the host's clock.
    sent bigint NOT NULL,
    received_at timestamptz NOT NULL DEFAULT now(),
    -- Whether credit has yet to look at it.
    due boolean NOT NULL,
    variety text NOT NULL,
    text text NOT NULL,
    UNIQUE (result_id, sent)
);

CREATE INDEX trickle_up_by_batch ON trickle_up (batch_id, id);
CREATE INDEX trickle_up_due ON trickle_up (id) WHERE due;

CREATE TABLE trickle_down (
    result_id bigint NOT NULL,
    id bigint GENERATED ALWAYS AS IDENTITY,
    text text NOT NULL,
    PRIMARY KEY (result_id, id)
);

-- A row is written once, and that freezes the file.
CREATE TABLE output (
    result_id bigint NOT NULL,
    position smallint NOT NULL,
    digest bytea NOT NULL,
    -- A small file itself, or else the key of a large one.
    content bytea,
    object text,
    PRIMARY KEY (result_id, position)
) WITH (toast_tuple_target = 8160);

-- Appended by whatever ends a result, and removed by the transition that has seen it.
CREATE TABLE transition_due (
    made_at timestamptz NOT NULL DEFAULT now(),
    workunit_id bigint NOT NULL,
    mark bigint GENERATED ALWAYS AS IDENTITY (CACHE 100),
    -- Until then it is left to the call that names it, or to the sweep that has leased it. Infinity parks it.
    sweep_at timestamptz NOT NULL DEFAULT now() + interval '2 seconds',
    attempts integer NOT NULL DEFAULT 0,
    faults integer NOT NULL DEFAULT 0,
    last_error text
);
CREATE INDEX transition_due_by_workunit ON transition_due (workunit_id);

-- Workunits that have ended, and that their app's assimilator has yet to take.
CREATE TABLE delivery_due (
    made_at timestamptz NOT NULL DEFAULT now(),
    workunit_id bigint PRIMARY KEY,
    batch_id bigint NOT NULL,
    app_id bigint NOT NULL,
    -- A retry changes both of these in the workunit.
    job text NOT NULL,
    ended_as workunit_state NOT NULL,
    -- Infinity parks it.
    sweep_at timestamptz NOT NULL DEFAULT now(),
    attempts integer NOT NULL DEFAULT 0,
    faults integer NOT NULL DEFAULT 0,
    last_error text
);

CREATE INDEX delivery_due_by_app ON delivery_due (app_id, sweep_at);
CREATE INDEX delivery_due_by_batch ON delivery_due (batch_id);

CREATE TABLE delivered (workunit_id bigint PRIMARY KEY);

-- Workunits that have ended, and whose spare files are still to be deleted.
CREATE TABLE tidy_due (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    workunit_ids bigint[] NOT NULL,
    made_at timestamptz NOT NULL DEFAULT now()
);

-- Credit, in millionths

CREATE TYPE outcome AS ENUM ('success', 'error', 'timed_out', 'valid', 'invalid', 'host_fault');

-- Appended by whatever ends or judges results, and removed as they enter standings and the ledger.
CREATE TABLE outcome_due (
    made_at timestamptz NOT NULL DEFAULT now(),
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    result_ids bigint[] NOT NULL,
    outcomes outcome[] NOT NULL
);

-- Rises with every write to the tables below, which is made only if nothing has changed since they were read.
CREATE TABLE credit_turn (turn bigint NOT NULL);

INSERT INTO credit_turn VALUES (0);

CREATE TABLE ledger (
    result_id bigint NOT NULL,
    -- 0 for the valid result itself.
    trickle_id bigint NOT NULL,
    batch_id bigint NOT NULL,
    volunteer_id integer NOT NULL,
    host_id integer NOT NULL,
    amount bigint NOT NULL,
    granted_at timestamptz NOT NULL DEFAULT now(),
    team_id integer,
    basis json NOT NULL,
    PRIMARY KEY (result_id, trickle_id)
);

CREATE TYPE earner AS ENUM ('host', 'volunteer', 'team', 'app');

CREATE TABLE earnings (
    earner earner NOT NULL,
    id bigint NOT NULL,
    total bigint NOT NULL,
    results bigint NOT NULL,
    recent double precision NOT NULL,
    recent_at double precision NOT NULL,
    PRIMARY KEY (earner, id)
) WITH (fillfactor = 80);

-- The sums of the ledger entries that have been purged. Written by the janitor.
CREATE TABLE purged_earnings (earner earner NOT NULL, id bigint NOT NULL, total bigint NOT NULL, PRIMARY KEY (earner, id));

CREATE TYPE average AS (samples double precision, mean double precision, variance double precision);

CREATE TABLE standing (
    host_id integer NOT NULL,
    version_id bigint NOT NULL,
    quota integer NOT NULL,
    streak integer NOT NULL,
    valid bigint NOT NULL,
    work_ratio average NOT NULL,
    pace average NOT NULL,
    turnaround average NOT NULL,
    PRIMARY KEY (host_id, version_id)
) WITH (fillfactor = 80);

CREATE TABLE version_ratio (version_id bigint PRIMARY KEY, work_ratio average NOT NULL) WITH (fillfactor = 50);
