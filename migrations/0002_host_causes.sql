-- What lets a whole fleet be searched by cause without reading its samples, and after they have expired.

-- What each host is, from each time that this changed. The value is a JSON object of texts.
CREATE TABLE host_facts (
    source integer NOT NULL,
    since  timestamptz NOT NULL,
    facts  jsonb NOT NULL,
    PRIMARY KEY (source, since)
);

-- The five-minute slots for which a report has come that may change a host's causes. Written with that report.
CREATE TABLE host_slots_due (
    source integer NOT NULL,
    slot   timestamptz NOT NULL,
    -- Changes with each such report, so that one that comes while the slot is being worked on is not forgotten.
    mark   bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (source, slot)
);

-- Derived from the samples: a slot's rows are replaced whenever it is due.
CREATE TABLE host_causes (
    source   integer NOT NULL,
    slot     timestamptz NOT NULL,
    cause    text NOT NULL,
    -- It had done no harm yet.
    warning  boolean NOT NULL,
    began_at timestamptz NOT NULL,
    ended_at timestamptz NOT NULL,
    summary  text NOT NULL,
    PRIMARY KEY (source, slot, cause, warning)
);

CREATE INDEX ON host_causes (slot);
