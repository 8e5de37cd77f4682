-- Browsers' logins. Of the cookie and of the token only the SHA-256 is kept. Backups leave the rows out.
CREATE TABLE sessions (
    hash             bytea PRIMARY KEY,
    token_hash       bytea NOT NULL,
    started_at       timestamptz NOT NULL,
    signed_out_at    timestamptz,
    token_removed_at timestamptz
);
CREATE INDEX ON sessions (token_hash, started_at);

-- One row. Once a server has had a login it goes on needing one, until its configuration says no_login.
CREATE TABLE login_policy (is_needed boolean NOT NULL);
INSERT INTO login_policy VALUES (false);
