-- The finding that an event is about, which is told what came of it.
ALTER TABLE outbox ADD finding bigint;

-- A list of fleet_correlation::Instance: when each program or interface had the cause. Null in rows from before.
ALTER TABLE host_causes ADD instances text;

-- When a leading server was listening and could use the database. Whatever is silent between these is not at fault.
CREATE TABLE uptime (
    -- When that server's process began.
    server timestamptz NOT NULL,
    start  timestamptz NOT NULL,
    finish timestamptz NOT NULL
);
INSERT INTO uptime SELECT 'epoch', installed_at, looked_at FROM watch WHERE looked_at > installed_at;
