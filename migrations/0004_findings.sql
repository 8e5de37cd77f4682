-- Rollups, findings, what is sent of them, and reports. A body is JSON of the ledger's type that is named beside it,
-- as text, since jsonb cannot hold every name that a program can have.

-- The first cause of its chain, and whether packets were lost. Null in rows from before these were kept.
ALTER TABLE host_causes ADD root text, ADD loss text;

-- The five-minute slots whose rollups are to be derived: new ones, and those that late data has come for.
CREATE TABLE slots_due (
    slot timestamptz PRIMARY KEY,
    -- Changes with each late report, so that one that comes while the slot is being worked on is not forgotten.
    mark bigint NOT NULL DEFAULT 0
);

-- Derived from the samples, and replaced whenever a slot is due. An hour's row is the sum of its slots'.
CREATE TABLE rollups (
    -- A link's key, with a rollup::Rollup; or '', with a rollup::tally::Tally of all links and sources.
    link       text NOT NULL,
    hourly     boolean NOT NULL,
    start      timestamptz NOT NULL,
    derived_at timestamptz NOT NULL,
    body       text NOT NULL,
    PRIMARY KEY (link, hourly, start)
);

-- One row. Whoever changes findings holds its lock, so several servers take turns.
CREATE TABLE watch (
    installed_at timestamptz NOT NULL,
    looked_at    timestamptz NOT NULL,
    last_finding bigint NOT NULL
);
INSERT INTO watch VALUES (now(), now(), 0);

CREATE TABLE findings (
    id            bigint PRIMARY KEY,
    link          text,
    live          boolean NOT NULL,
    began_at      timestamptz NOT NULL,
    ended_at      timestamptz NOT NULL,
    -- When to see whether late data has undone it.
    reconsider_at timestamptz,
    -- findings::Finding and findings::Memory.
    body          text NOT NULL,
    memory        text NOT NULL,
    -- findings::Evidence, from when it opened, from when it paged, and the latest.
    when_opened   text,
    when_paged    text,
    latest        text
);
CREATE INDEX ON findings (ended_at);
CREATE INDEX ON findings (id) WHERE live;
CREATE INDEX ON findings (reconsider_at) WHERE reconsider_at IS NOT NULL;

-- findings::silence::Silence. One that is ended early keeps its row.
CREATE TABLE silences (
    id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    ends_at timestamptz NOT NULL,
    body    text NOT NULL
);

-- Written in the same transaction as what it tells of, and sent in order for each target and key.
CREATE TABLE outbox (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    target      text NOT NULL,
    key         text NOT NULL,
    action      text NOT NULL,
    -- For PagerDuty: the file with the routing key, and the key that a trigger went with, which its resolve must have too.
    route       text,
    routing_key text,
    body        text NOT NULL,
    made_at     timestamptz NOT NULL,
    next_at     timestamptz NOT NULL,
    attempts    integer NOT NULL DEFAULT 0,
    -- Done with no error is delivered; done with one is refused for good.
    done_at     timestamptz,
    error       text
);
CREATE INDEX ON outbox (target, key, id);
CREATE INDEX ON outbox (target, id) WHERE done_at IS NULL;

-- The ids of PagerDuty's webhook events, so that a repeat changes nothing.
CREATE TABLE webhook_events (
    id       text PRIMARY KEY,
    heard_at timestamptz NOT NULL
);

-- daybook::Report. A revision is never changed.
CREATE TABLE reports (
    day        text NOT NULL,
    revision   integer NOT NULL,
    start      timestamptz NOT NULL,
    finish     timestamptz NOT NULL,
    made_at    timestamptz NOT NULL,
    -- When it was last found to agree with the rollups.
    checked_at timestamptz NOT NULL,
    summary    text NOT NULL,
    body       text NOT NULL,
    PRIMARY KEY (day, revision)
);
