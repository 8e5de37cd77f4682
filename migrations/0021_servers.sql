-- Several servers share the work, and the large tables may be on the workers of a Citus cluster. See store::citus.

-- The servers that are running. Each holds an advisory lock on its id, and the one that leads removes those that do not.
CREATE TABLE servers (
    id         integer PRIMARY KEY,
    name       text NOT NULL,
    started_at timestamptz NOT NULL,
    -- By the database's clock: when it last said that it runs, and when its leases last changed.
    seen_at    timestamptz NOT NULL DEFAULT now(),
    dealt_at   timestamptz,
    -- leases::Access as JSON.
    access     text NOT NULL,
    -- What only it knows for `status`: zstd of JSON. Null while it is alone.
    notes      bytea
) WITH (fillfactor = 20);

CREATE TABLE leases (
    -- leases::Work.
    work   text PRIMARY KEY,
    server integer NOT NULL
);

-- What each switch says of its neighbours, for the servers that do not read it: zstd of JSON.
CREATE SEQUENCE neighbour_versions;
CREATE TABLE switch_neighbours (
    name    text PRIMARY KEY,
    version bigint NOT NULL DEFAULT nextval('neighbour_versions'),
    body    bytea NOT NULL
);

-- One row: what the latest check for findings saw, so that every server shows the same. zstd of JSON.
CREATE TABLE latest_check (body bytea);
INSERT INTO latest_check VALUES (NULL);

-- Only the holder, which is a server's run, may store a switch's flows. It has stored the windows that ended by
-- stored_until, of the datagrams that came before taken_at.
ALTER TABLE flow_templates RENAME TO flow_exporters;
ALTER TABLE flow_exporters ADD holder bigint, ADD stored_until timestamptz, ADD taken_at timestamptz;

-- The summaries of the whole fleet are few, and are needed whichever worker is down.
CREATE TABLE fleet_summaries (LIKE summaries INCLUDING STORAGE, PRIMARY KEY (kind, seconds, start, shard));
WITH moved AS (DELETE FROM summaries WHERE shard = -1 RETURNING *) INSERT INTO fleet_summaries SELECT * FROM moved;

CREATE TABLE worker_sizes (
    worker text PRIMARY KEY,
    bytes  bigint NOT NULL
);

CREATE TABLE worker_outages (
    worker text NOT NULL,
    start  timestamptz NOT NULL,
    -- Null while it is down. If it was up and only took no reports, this moves on for as long as that lasts.
    finish timestamptz,
    reason text NOT NULL,
    -- hashint4 of the ids of the sources that it held.
    hashes int8multirange NOT NULL,
    PRIMARY KEY (worker, start)
);
CREATE UNIQUE INDEX ON worker_outages (worker) WHERE finish IS NULL;
