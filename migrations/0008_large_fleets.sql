-- What lets a large fleet be stored small and asked about quickly.

-- Null in older rows.
ALTER TABLE host_reports ADD window_end timestamptz;

-- Reports are read and sealed by five minutes and by source, so that is how their key begins.
CREATE FUNCTION slot_of(at timestamptz) RETURNS timestamptz LANGUAGE sql IMMUTABLE
RETURN date_bin('5 minutes', at, '2000-01-01 00:00+00');
ALTER TABLE host_reports DROP CONSTRAINT host_reports_pkey;
ALTER TABLE switch_reports DROP CONSTRAINT switch_reports_pkey;
CREATE UNIQUE INDEX ON host_reports (slot_of(window_start), source, window_start, run, sequence);
CREATE UNIQUE INDEX ON switch_reports (slot_of(window_start), source, window_start, run, sequence);

-- The few reports that are longer than any window, apart, so that finding them opens no partition.
CREATE TABLE long_reports (
    window_start timestamptz NOT NULL,
    source       integer NOT NULL,
    run          bigint NOT NULL,
    sequence     bigint NOT NULL,
    window_end   timestamptz NOT NULL,
    body         bytea NOT NULL,
    PRIMARY KEY (window_start, source, run, sequence)
);
CREATE INDEX ON long_reports (window_end);
WITH moved AS (DELETE FROM host_reports WHERE long_until IS NOT NULL RETURNING *)
INSERT INTO long_reports SELECT window_start, source, run, sequence, long_until, body FROM moved;

-- A source's reports that start within five minutes, compressed together. They move here from host_reports and
-- switch_reports once that time has been summed up. It and digests have a partition an hour.
CREATE TABLE sealed_reports (
    slot    timestamptz NOT NULL,
    source  integer NOT NULL,
    reports integer NOT NULL,
    body    bytea NOT NULL,
    PRIMARY KEY (slot, source)
) PARTITION BY RANGE (slot);
ALTER TABLE sealed_reports ALTER body SET STORAGE EXTERNAL;

-- Derived, and only for a large fleet: a ledger::digest::Digest under a link's key, or its Edges under ''.
CREATE TABLE digests (
    minute  timestamptz NOT NULL,
    link    text NOT NULL,
    made_at timestamptz NOT NULL,
    awaited boolean NOT NULL,
    body    bytea NOT NULL,
    PRIMARY KEY (minute, link)
) PARTITION BY RANGE (minute);
ALTER TABLE digests ALTER body SET STORAGE EXTERNAL;

-- The times whose reports an agent gave up, because its spool was full or damaged.
CREATE TABLE host_holes (
    source  integer NOT NULL,
    start   timestamptz NOT NULL,
    finish  timestamptz NOT NULL,
    reports bigint NOT NULL,
    PRIMARY KEY (source, start)
);
