-- What lets a user, program, job or pod be found without reading every host. Both are derived with the rollups, and
-- are kept as long as the samples. A name has whatever a terminal would obey written as an escape.

-- who::presence::Presence.
CREATE TABLE owner_slots (
    name text NOT NULL,
    slot timestamptz NOT NULL,
    kind text NOT NULL,
    body text NOT NULL
);
CREATE INDEX ON owner_slots (name, slot);
CREATE INDEX ON owner_slots (slot);

-- Each name once, for searching.
CREATE TABLE owner_names (
    name      text NOT NULL,
    kind      text NOT NULL,
    last_slot timestamptz NOT NULL,
    PRIMARY KEY (name, kind)
);
