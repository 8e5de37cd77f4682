-- What services said that they moved: a packed ServiceBatch for each request and five minutes. A later one corrects an earlier.
CREATE TABLE service_reports (
    id      bigint GENERATED ALWAYS AS IDENTITY,
    -- From the start of its earliest figure to the end of its latest.
    start   timestamptz NOT NULL,
    finish  timestamptz NOT NULL,
    points  integer NOT NULL,
    service text NOT NULL,
    body    bytea NOT NULL,
    PRIMARY KEY (finish, id)
);
