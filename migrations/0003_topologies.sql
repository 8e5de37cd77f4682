-- Each configuration of the network that a server has started with, so that the past is explained with its own cabling.
-- The value is a JSON list of ledger::topology::history::Dated. Rows are only ever added.
CREATE TABLE topologies (
    adopted timestamptz PRIMARY KEY,
    entries jsonb NOT NULL
);
