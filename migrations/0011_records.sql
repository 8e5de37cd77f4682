-- One pipeline: samples are summarised by minute and shard into records, which are folded into longer steps. A body is
-- a zstd frame of MessagePack unless it is said to be JSON. Everything here but old records is made again from samples.

-- The minutes to summarise. Rows are only added and removed, so that ingest never waits for one.
CREATE TABLE minutes_due (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    minute    timestamptz NOT NULL,
    -- -1 for all shards; -2 for none, so that they are only merged again.
    shard     smallint NOT NULL,
    due_at    timestamptz NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
CREATE INDEX ON minutes_due (minute);

-- One row: the first minute that has not been marked as due yet. After an upgrade, that is where the samples begin.
CREATE TABLE pipeline (next_minute timestamptz NOT NULL);
INSERT INTO pipeline SELECT least(
    date_trunc('minute', now()),
    (SELECT min(slot) FROM sealed_reports),
    (SELECT min(slot_of(window_start)) FROM host_reports),
    (SELECT min(slot_of(window_start)) FROM switch_reports)
);

-- The five minutes, hours and days whose records are out of date. Questions read the finer ones in their place.
CREATE TABLE folds_due (
    seconds integer NOT NULL,
    start   timestamptz NOT NULL,
    -- Changes with each minute that is written, so that one that is written during the fold is not forgotten.
    mark    bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (seconds, start)
);

-- This and link_minutes have a partition an hour, and are kept as long as samples. A row of 60 seconds covers less if
-- the configuration changed within its minute.
CREATE TABLE summaries (
    start   timestamptz NOT NULL,
    finish  timestamptz NOT NULL,
    -- Of the configuration and the map of addresses that an extract was made with.
    version bigint NOT NULL,
    seconds integer NOT NULL,
    -- -1 for the whole fleet.
    shard   smallint NOT NULL,
    -- store::summaries::Kind.
    kind    text NOT NULL,
    body    bytea NOT NULL,
    PRIMARY KEY (kind, seconds, start, shard)
) PARTITION BY RANGE (start);
ALTER TABLE summaries ALTER body SET STORAGE EXTERNAL;

-- summary::link_minute::LinkMinute and its MinuteOwners, for each link between sites. `link` is its ports as one text.
CREATE TABLE link_minutes (
    start  timestamptz NOT NULL,
    finish timestamptz NOT NULL,
    link   text NOT NULL,
    ports  text[] NOT NULL,
    body   bytea NOT NULL,
    owners bytea NOT NULL,
    PRIMARY KEY (start, link)
) PARTITION BY RANGE (start);
ALTER TABLE link_minutes ALTER body SET STORAGE EXTERNAL, ALTER owners SET STORAGE EXTERNAL;

-- summary::record::Record of each link between sites. Minutes are kept as long as samples, and longer steps 13 months.
CREATE TABLE link_records (
    start     timestamptz NOT NULL,
    seconds   integer NOT NULL,
    link      text NOT NULL,
    ports     text[] NOT NULL,
    body      bytea NOT NULL,
    -- Its smaller owners by each grouping, of which a question reads one or two.
    rest_1    bytea,
    rest_2    bytea,
    rest_3    bytea,
    rest_4    bytea,
    rest_5    bytea,
    rest_6    bytea,
    -- For the views, by five minutes and by the hour: its two sites and its bundle, and JSON.
    label     text,
    published text,
    PRIMARY KEY (seconds, start, link)
);

-- summary::tally::Tally as JSON, by five minutes and by the hour.
CREATE TABLE tallies (
    seconds integer NOT NULL,
    start   timestamptz NOT NULL,
    made_at timestamptz NOT NULL,
    body    text NOT NULL,
    PRIMARY KEY (seconds, start)
);

-- When a host's clock was wrong, by the five minutes in which the server noticed.
CREATE TABLE clock_faults (
    source         integer NOT NULL,
    slot           timestamptz NOT NULL,
    start          timestamptz NOT NULL,
    finish         timestamptz NOT NULL,
    seconds_behind bigint NOT NULL,
    PRIMARY KEY (source, slot)
);
CREATE INDEX ON clock_faults (finish);

-- The five minutes of the latest of its stored reports that could not be read.
ALTER TABLE sources ADD unreadable_at timestamptz;

CREATE OR REPLACE VIEW link_ways AS
SELECT start, seconds = 3600 AS hourly,
    split_part(label, ' ', number::integer) AS from_site,
    split_part(label, ' ', 3 - number::integer) AS to_site,
    substring(label FROM '^\S+ \S+ (.*)$') AS bundle,
    way
FROM link_records,
    jsonb_array_elements(replace(published, '\u0000', '\ufffd')::jsonb -> 'ways') WITH ORDINALITY AS ways (way, number)
WHERE seconds IN (300, 3600);

-- SQL cannot write a record. store/upgrade.rs converts the rest of these before the database is used, and drops the table.
INSERT INTO tallies SELECT CASE WHEN hourly THEN 3600 ELSE 300 END, start, derived_at, body FROM rollups WHERE link = '';
DELETE FROM rollups WHERE link = '';
ALTER TABLE rollups RENAME TO rollups_to_convert;

DROP TABLE digests, slots_due;
ALTER TABLE host_reports DROP long_until;
