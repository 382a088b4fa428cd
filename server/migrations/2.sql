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
