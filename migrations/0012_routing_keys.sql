-- The routing key that a trigger went with is no longer kept in clear. See store::vault for what these hold.
-- SQL cannot encrypt, so the server converts the column routing_key, and drops it, before it listens.
ALTER TABLE outbox ADD routing_key_hash bytea, ADD routing_key_encrypted bytea;
