-- The rollups as rows, for Grafana and other readers of SQL. Columns are only ever added.

-- jsonb cannot hold a NUL, which a name can.
CREATE VIEW link_ways AS
SELECT start, hourly,
    split_part(link, ' ', number::integer) AS from_site,
    split_part(link, ' ', 3 - number::integer) AS to_site,
    substring(link FROM '^\S+ \S+ (.*)$') AS bundle,
    way
FROM rollups, jsonb_array_elements(replace(body, '\u0000', '\ufffd')::jsonb -> 'ways') WITH ORDINALITY AS ways (way, number)
WHERE link <> '';

-- Each direction of each link between sites, by five minutes. A time that was not measured has no row.
CREATE VIEW link_rates AS
SELECT start AS time, from_site, to_site, bundle,
    (beat ->> 'seconds')::float8 AS seconds,
    (beat ->> 'measured')::numeric AS measured_bytes,
    (beat ->> 'claimed')::numeric AS claimed_bytes,
    CASE WHEN beat ->> 'claimed' IS NOT NULL THEN (beat ->> 'named')::numeric END AS named_bytes,
    (beat ->> 'measured')::numeric - (beat ->> 'claimed')::numeric AS unclaimed_bytes,
    (beat ->> 'measured')::float8 * 8 / nullif((beat ->> 'seconds')::float8, 0) AS measured_bps,
    (beat ->> 'capacity')::numeric AS capacity_bps,
    (beat ->> 'dropped')::numeric AS dropped_frames,
    beat ->> 'verdict' AS verdict,
    beat ->> 'condition' AS condition
FROM link_ways, jsonb_array_elements(way -> 'beats') AS beat
WHERE NOT hourly;

-- The 50 largest owners of each, and one row of the kind 'other' for the rest: by five minutes and by the hour.
CREATE VIEW link_owners AS
SELECT start AS time, hourly, from_site, to_site, bundle,
    owner ->> 'kind' AS kind,
    owner ->> 'user' AS user_name,
    owner ->> 'program' AS program,
    owner ->> 'job' AS job,
    owner ->> 'host' AS host,
    (owner ->> 'bytes')::numeric AS bytes
FROM link_ways, jsonb_array_elements(way -> 'owners') AS owner;
