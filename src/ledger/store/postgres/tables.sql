-- One row, which a writer locks. Commits never update it, so a long query elsewhere cannot bloat it.
CREATE TABLE head (
    layout integer NOT NULL,
    -- Tells these tables from any that had their names before, and is the key of the writers' queue.
    instance bigint NOT NULL,
    -- A backup is still filling or verifying the tables.
    is_draft boolean NOT NULL,
    -- Rises with each erasure.
    generation bigint NOT NULL DEFAULT 0,
    -- Rises whenever a run is taken from a driver that has gone silent.
    takeovers bigint NOT NULL DEFAULT 0
);

-- The bytes of the log, in whole lines. They are hashed, so they are never text or jsonb.
CREATE TABLE log (
    start bigint PRIMARY KEY,
    -- The position of the first line, for whoever has to find a damaged row.
    position bigint NOT NULL,
    -- Chosen by the writer, so that it can recognise its write after losing its connection.
    write_id bigint NOT NULL,
    lines bytea NOT NULL
);
-- Without compression, one line can be read without the rest.
ALTER TABLE log ALTER lines SET STORAGE EXTERNAL;

-- Large artifacts in parts of 1 MiB. The last part is shorter, if need be empty.
CREATE TABLE artifacts (
    sha256 bytea,
    part integer,
    bytes bytea NOT NULL,
    PRIMARY KEY (sha256, part)
);
ALTER TABLE artifacts ALTER bytes SET STORAGE EXTERNAL;

-- Who drives which run. A row counts while some connection holds the advisory lock `process`.
CREATE TABLE drivers (
    run_sha256 bytea PRIMARY KEY,
    token bigint NOT NULL UNIQUE,
    process bigint NOT NULL,
    name text NOT NULL
);

-- jsonb cannot hold NUL, so it is shown as U+FFFD. Escaped backslashes are put out of the way first.
CREATE VIEW events AS
SELECT (event ->> 'position')::bigint AS position,
       (event ->> 'at')::timestamptz AS at,
       event ->> 'type' AS type,
       substring(event ->> 'stream' FROM '^job/(.*)') AS job_id,
       coalesce(event ->> 'run_id', substring(event ->> 'stream' FROM '^run/(.*)')) AS run_id,
       event ->> 'actor' AS actor,
       (event -> 'authenticated')::boolean AS authenticated,
       event ->> 'layer' AS layer,
       event ->> 'reason' AS reason,
       (event ->> 'revision')::bigint AS revision,
       event -> 'content' AS content,
       event
FROM log,
     string_to_table(rtrim(convert_from(log.lines, 'UTF8'), E'\n'), E'\n') AS line (json),
     LATERAL (SELECT replace(replace(line.json, E'\\\\', E'\\u005c'), E'\\u0000', E'\\ufffd')::jsonb AS event
              OFFSET 0) AS parsed;
