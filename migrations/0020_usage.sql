-- usage::rates::StoredRates by each grouping, for the records of an hour or a day. Those that have none are folded again.
ALTER TABLE link_records ADD rates_user bytea, ADD rates_program bytea, ADD rates_job bytea, ADD rates_port bytea;
-- They are compressed already.
ALTER TABLE link_records
    ALTER rates_user SET STORAGE EXTERNAL, ALTER rates_program SET STORAGE EXTERNAL,
    ALTER rates_job SET STORAGE EXTERNAL, ALTER rates_port SET STORAGE EXTERNAL;
CREATE INDEX link_records_without_rates ON link_records (start) WHERE seconds > 300 AND rates_user IS NULL;

-- The months whose report has been mailed, as 2026-12.
CREATE TABLE monthly_reports (
    month   text PRIMARY KEY,
    made_at timestamptz NOT NULL
);
