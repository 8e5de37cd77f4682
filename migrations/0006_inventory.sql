-- What LLDP showed to be on a port from some time on: a ledger::topology::discovery::Cable. Rows are only ever added.
CREATE TABLE cables (
    id    bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    cable jsonb NOT NULL
);

-- What a switch last said of itself, so that a restart does not change how it is counted: the profile that it points to,
-- and each member port's aggregate.
CREATE TABLE switch_traits (
    name    text PRIMARY KEY,
    profile text,
    lags    jsonb NOT NULL
);
