-- Restarts and reloads that a node owes: a step has changed what a service reads.
CREATE TABLE owed_restarts (
    node_id TEXT NOT NULL,
    service TEXT NOT NULL,
    verb TEXT NOT NULL,
    -- The run that made the change, and the place in it of the step that was to restart the service.
    run_id TEXT NOT NULL,
    place BIGINT NOT NULL,
    PRIMARY KEY (node_id, service, verb, place)
);

-- What the step's end means for those. Null if nothing.
ALTER TABLE steps ADD COLUMN restarts TEXT;

-- For a node that waits for approval to take another's name: that name, and its token.
ALTER TABLE nodes ADD COLUMN replaces TEXT NOT NULL DEFAULT 'null';

-- Refusals are pruned within each class, so that one cannot push out another. Null for an operator's own.
ALTER TABLE refusals ADD COLUMN refusal_class TEXT NOT NULL DEFAULT 'unknown_machine';
ALTER TABLE audit ADD COLUMN refusal_class TEXT;
UPDATE audit SET refusal_class = 'unknown_machine' WHERE operator IS NULL AND action = 'refused';
CREATE INDEX audit_by_refusal_class ON audit (refusal_class, seq) WHERE refusal_class IS NOT NULL;

-- A server of 0.1.0 that is still running can read no node after this, and so does no work that it would get wrong.
ALTER TABLE nodes RENAME COLUMN session TO connection_id;
ALTER TABLE nodes RENAME COLUMN standing TO membership;
ALTER TABLE nodes RENAME COLUMN is_missed TO is_silence_reported;
ALTER TABLE pulses RENAME TO recent_samples;
ALTER TABLE passes RENAME TO console_logins;

-- A job's end is counted in the same change that stores it.
DROP INDEX uncounted_jobs;
ALTER TABLE jobs DROP COLUMN counted;

-- A step has a row only once it is rendered or has a result. For those after the step that ended the job,
-- the job has their status, and the revision of the last.
ALTER TABLE jobs ADD COLUMN dropped TEXT;
ALTER TABLE jobs ADD COLUMN dropped_through BIGINT;
CREATE INDEX dropped_steps ON jobs (run_id, dropped_through) WHERE dropped_through IS NOT NULL;
DROP INDEX steps_by_revision;
CREATE INDEX steps_by_revision ON steps (run_id, revision) WHERE revision > 0;

-- It has a batch to release, a stage to open, or must halt.
ALTER TABLE runs ADD COLUMN is_due BIGINT NOT NULL DEFAULT 0;
CREATE INDEX due_runs ON runs (seq) WHERE is_due = 1;

-- A large run is cancelled in pieces. This is the first job that its cancel has not reached.
ALTER TABLE runs ADD COLUMN uncancelled_from BIGINT;

-- Nodes that have something new to hear, for whichever server holds them.
CREATE TABLE wakeups (
    number BIGINT PRIMARY KEY,
    server BIGINT NOT NULL,
    run_id TEXT NOT NULL,
    nodes TEXT NOT NULL
);

-- When a token was first seen to be spent, expired or revoked.
ALTER TABLE tokens ADD COLUMN ended_at BIGINT;
CREATE INDEX ended_tokens ON tokens (ended_at) WHERE ended_at IS NOT NULL;
CREATE INDEX replacing_nodes ON nodes (id) WHERE replaces <> 'null';

-- Runs that are gone, and whose rows are still being deleted.
CREATE TABLE deleted_runs (
    id TEXT PRIMARY KEY
);

-- The protocol of the node's agent, as of its last connection. Null until it has had one.
ALTER TABLE nodes ADD COLUMN protocol BIGINT;
UPDATE nodes SET protocol = 1 WHERE public_key IS NOT NULL;

-- In place of the plan's name for the step, which has a template in it.
ALTER TABLE steps ADD COLUMN name TEXT;
-- In a drift check, how the node compares with the step. Null if it could not be compared.
ALTER TABLE steps ADD COLUMN drift TEXT;

-- What the last drift check of a plan found on each node.
CREATE TABLE drift_verdicts (
    node_id TEXT NOT NULL,
    plan TEXT NOT NULL,
    run_id TEXT NOT NULL,
    -- Of the key that issued the check.
    scope TEXT,
    verdict TEXT NOT NULL,
    PRIMARY KEY (node_id, plan)
);
CREATE INDEX drift_verdicts_by_run ON drift_verdicts (run_id);
CREATE INDEX drift_verdicts_by_plan ON drift_verdicts (plan);

CREATE TABLE schedules (
    -- Its files are kept under this in run_blobs.
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    schedule TEXT NOT NULL,
    request TEXT NOT NULL,
    key_hash TEXT NOT NULL,
    -- Null once it has stopped.
    next_at BIGINT,
    UNIQUE (name, kind)
);

-- For a job that holds one `run_on` step: the job and the node that the step is of.
ALTER TABLE jobs ADD COLUMN owner_job BIGINT;
ALTER TABLE jobs ADD COLUMN owner_node TEXT;
ALTER TABLE jobs ADD COLUMN owner_name TEXT;
-- For a job whose next step has `run_on`: how far that is.
ALTER TABLE jobs ADD COLUMN delegation TEXT;
-- It retires a dead machine, so the server alone moves it.
ALTER TABLE jobs ADD COLUMN is_node_gone BIGINT NOT NULL DEFAULT 0;
-- Its last step is `settle`.
ALTER TABLE jobs ADD COLUMN settles BIGINT NOT NULL DEFAULT 0;
CREATE INDEX delegating_jobs ON jobs (seq) WHERE ended IS NULL AND (delegation IS NOT NULL OR is_node_gone = 1);
CREATE INDEX settling_jobs ON jobs (seq) WHERE ended IS NULL AND settles = 1 AND offered = 1;
ALTER TABLE steps ADD COLUMN ran_on TEXT;

-- A value that is copied from another run has no parts.
ALTER TABLE products ADD COLUMN sealed {BYTES};

-- Who issued it. Null for a schedule and for the server itself.
ALTER TABLE runs ADD COLUMN operator TEXT;
ALTER TABLE runs ADD COLUMN is_retirement BIGINT NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN next_run TEXT;
CREATE INDEX plans_by_name ON runs (name, seq) WHERE kind = 'plan';

-- The stages that each node has ever succeeded in, each with the first run in which it did.
CREATE TABLE successes (
    plan TEXT NOT NULL,
    node_id TEXT NOT NULL,
    stage TEXT NOT NULL,
    run_id TEXT NOT NULL,
    PRIMARY KEY (plan, node_id, stage)
);
CREATE INDEX successes_by_node ON successes (node_id);
INSERT INTO successes (plan, node_id, stage, run_id)
    SELECT r.name, j.node_id, p.stage, MIN(r.id)
    FROM jobs j JOIN runs r ON r.id = j.run_id JOIN nodes n ON n.id = j.node_id
        JOIN plan_steps p ON p.run_id = j.run_id AND p.place = j.first_place
    WHERE r.kind = 'plan' AND j.ended = 'succeeded' AND j.is_rescue = 0
    GROUP BY r.name, j.node_id, p.stage;

-- The `on_leave` steps that a retirement owes each node. The runs that are named here do not expire.
CREATE TABLE kept_leaves (
    seq {SERIAL},
    node_id TEXT NOT NULL,
    plan TEXT NOT NULL,
    stage TEXT NOT NULL,
    run_id TEXT NOT NULL,
    -- The run in which they were last tried, for the next try to go on from.
    tried_in TEXT,
    UNIQUE (node_id, plan, stage)
);
CREATE INDEX kept_leaves_by_plan ON kept_leaves (plan);
CREATE INDEX kept_leaves_by_run ON kept_leaves (run_id);
CREATE INDEX tried_leaves ON kept_leaves (tried_in) WHERE tried_in IS NOT NULL;

ALTER TABLE nodes ADD COLUMN retirement TEXT;
-- It has been retired as gone, or is being.
ALTER TABLE nodes ADD COLUMN is_given_up BIGINT NOT NULL DEFAULT 0;
-- The node that it has replaced, until that one is retired.
ALTER TABLE nodes ADD COLUMN predecessor TEXT;
CREATE INDEX waiting_successors ON nodes (predecessor) WHERE predecessor IS NOT NULL;

-- A retired machine may still have a token with uses left. Only one that is made later lets it back.
CREATE TABLE retired_keys (
    public_key TEXT PRIMARY KEY,
    retired_at BIGINT NOT NULL
);

-- Of the last try.
ALTER TABLE deliveries ADD COLUMN last_error TEXT;

-- Each distinct package, service and listening port, once for the whole fleet.
CREATE TABLE inventory_items (
    id {SERIAL},
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    detail TEXT NOT NULL,
    UNIQUE (kind, name, detail)
);

CREATE TABLE inventories (
    node_id TEXT NOT NULL,
    kind TEXT NOT NULL,
    -- Of the list's text. Null if the node has never been able to read it.
    digest TEXT,
    problem TEXT NOT NULL,
    stored_at BIGINT NOT NULL,
    -- The IDs of its items, packed.
    items {BYTES} NOT NULL,
    history TEXT NOT NULL,
    PRIMARY KEY (node_id, kind)
);
CREATE INDEX inventories_by_digest ON inventories (digest, kind);

-- The boot in which each node joined, for its timeline.
CREATE TABLE first_boots (
    node_id TEXT PRIMARY KEY,
    boot TEXT NOT NULL
);

-- One row for each time that a person has signed in through the OpenID Connect provider. It counts as an operator's key.
CREATE TABLE sign_ins (
    key_hash TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    scope TEXT,
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    revoked BIGINT NOT NULL,
    -- The group that has given it its role and scope.
    group_name TEXT NOT NULL,
    -- Of the request's `state`, so that each answer of the provider counts once.
    state_hash TEXT NOT NULL UNIQUE,
    is_console BIGINT NOT NULL,
    -- Of the code that `dialhome login` has yet to trade for the key.
    code_hash TEXT UNIQUE
);
CREATE INDEX sign_ins_by_name ON sign_ins (name, created_at);

CREATE VIEW all_keys AS
    SELECT name, key_hash, role, scope, created_at, expires_at, revoked, CAST(0 AS BIGINT) AS is_person FROM operators
    UNION ALL
    SELECT name, key_hash, role, scope, created_at, expires_at, revoked, CAST(1 AS BIGINT) FROM sign_ins;
