-- Who may report, and what people changed. Of a secret only the SHA-256 is kept.

-- Of a host's latest report; and when a second agent last reported, or tried to enrol, under its name.
ALTER TABLE sources ADD run bigint, ADD last_start timestamptz, ADD twin_at timestamptz;

CREATE TABLE join_tokens (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    hash       bytea NOT NULL UNIQUE,
    -- A glob of the names that it can enrol.
    names      text NOT NULL,
    made_at    timestamptz NOT NULL,
    expires_at timestamptz NOT NULL
);

CREATE TABLE credentials (
    name       text PRIMARY KEY,
    -- Null once it is revoked.
    hash       bytea,
    issued_at  timestamptz NOT NULL,
    revoked_at timestamptz,
    -- By the database's clock, so that every server can tell what it must read again.
    changed_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON credentials (changed_at);

CREATE TABLE audit (
    id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at      timestamptz NOT NULL,
    who     text NOT NULL,
    action  text NOT NULL,
    detail  text NOT NULL,
    -- The HTTP status; null if the server ended before it was known.
    outcome integer
);
CREATE INDEX ON audit (at);
