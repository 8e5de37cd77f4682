-- What came from a switch's flow export at one time about one minute: zstd of MessagePack. In hourly partitions.
CREATE TABLE flow_reports (
    minute   timestamptz NOT NULL,
    source   integer NOT NULL,
    run      bigint NOT NULL,
    sequence bigint NOT NULL,
    body     bytea NOT NULL,
    PRIMARY KEY (minute, source, run, sequence)
) PARTITION BY RANGE (minute);
ALTER TABLE flow_reports ALTER body SET STORAGE EXTERNAL;

-- A switch's IPFIX and NetFlow templates and sampling rates. It may send them again only every half hour.
CREATE TABLE flow_templates (
    name text PRIMARY KEY,
    body bytea NOT NULL
);
