-- When an agent watched each host's health, so that a host with no data is never taken for a sound one. Rows can overlap.
CREATE TABLE host_watches (
    source        integer NOT NULL,
    start         timestamptz NOT NULL,
    finish        timestamptz NOT NULL,
    -- A bit for each host_health::Source that it could read, and whether it knew every driver. Null in rows from before.
    sources       bigint,
    knows_drivers boolean,
    PRIMARY KEY (source, start)
) WITH (fillfactor = 50);

-- An agent that sends facts also watches. Of the time before now, only its first facts, its last report and the holes in
-- its spool are known without reading every sample.
INSERT INTO host_watches (source, start, finish)
SELECT id, lower(watch), upper(watch)
FROM sources JOIN (SELECT source AS id, min(since) AS began FROM host_facts GROUP BY source) AS described USING (id), unnest(
    tstzmultirange(tstzrange(least(began, last_end), last_end))
    - coalesce((SELECT range_agg(tstzrange(start, finish)) FROM host_holes WHERE source = id AND start < finish), '{}')
) AS watch
WHERE last_end IS NOT NULL;
