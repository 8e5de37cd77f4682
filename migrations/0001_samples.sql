-- Samples are the only source of truth. Each row is one packed report (see wire/proto/reconcile.proto), which SQL
-- cannot read: a row for each claim or counter takes more than ten times the disk.

CREATE TABLE sources (
    id              integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name            text NOT NULL,
    kind            text NOT NULL CHECK (kind IN ('host', 'switch')),
    -- From the start of its first report to the end of its latest; null until it has sent one.
    first_start     timestamptz,
    last_end        timestamptz,
    -- Hosts, as of the latest report: whether the agent said that it was stopping, and a packed AgentRecord.
    stopped         boolean NOT NULL DEFAULT false,
    interfaces      bytea,
    heard_at        timestamptz,
    -- How far its clock is behind the server's.
    clock_offset_ns bigint,
    -- Hosts: a packed AgentStatus.
    status          bytea,
    -- Switches: the ports in the latest report, and why the connection is down.
    ports           integer,
    error           text,
    UNIQUE (name, kind)
) WITH (fillfactor = 50);

-- Both tables have a partition an hour, made by the server. There is no default partition, since one would forbid
-- detaching the others concurrently. The time comes first in the key so that inserts touch few index pages.
CREATE TABLE host_reports (
    window_start timestamptz NOT NULL,
    -- Random for each start of an agent. Two runs can each report part of one window, and both are kept.
    run          bigint NOT NULL,
    sequence     bigint NOT NULL,
    -- Set only if the report is longer than any window, so that a query for a later time still finds it.
    long_until   timestamptz,
    source       integer NOT NULL,
    body         bytea NOT NULL,
    PRIMARY KEY (window_start, source, run, sequence)
) PARTITION BY RANGE (window_start);

CREATE INDEX ON host_reports (long_until) WHERE long_until IS NOT NULL;

CREATE TABLE switch_reports (
    window_start timestamptz NOT NULL,
    run          bigint NOT NULL,
    sequence     bigint NOT NULL,
    source       integer NOT NULL,
    body         bytea NOT NULL,
    PRIMARY KEY (window_start, source, run, sequence)
) PARTITION BY RANGE (window_start);
