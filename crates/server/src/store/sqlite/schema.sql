-- Format 1.

CREATE TABLE runs (
    number        INTEGER PRIMARY KEY,
    workspace     TEXT NOT NULL,
    -- Whether the id is under wakeline/. Listings leave those out, and need not walk past them.
    is_reserved   INTEGER NOT NULL,
    run_id        TEXT NOT NULL,
    generation    INTEGER NOT NULL,
    -- These two are as of `indexed.through_chunk`. Later chunks of the run overrule them.
    head_seq      INTEGER NOT NULL,
    updated_at_ms INTEGER NOT NULL,
    created_at_ms INTEGER NOT NULL,
    status        TEXT,
    health        TEXT
) STRICT;
CREATE UNIQUE INDEX runs_by_id ON runs (workspace, is_reserved, run_id);
CREATE INDEX runs_by_age ON runs (workspace, is_reserved);

-- A commit adds rows at the end of these two tables, and so dirties a few pages however many runs it writes.
CREATE TABLE chunks (
    id        INTEGER PRIMARY KEY,
    run       INTEGER NOT NULL,
    first_seq INTEGER NOT NULL,
    last_seq  INTEGER NOT NULL,
    at_ms     INTEGER NOT NULL,
    body      BLOB NOT NULL
) STRICT;
CREATE TABLE staged_records (
    run        INTEGER NOT NULL,
    key        BLOB NOT NULL,
    seq        INTEGER NOT NULL,
    generation INTEGER NOT NULL,
    value      BLOB NOT NULL
) STRICT;

-- These are filled from those, in sorted bulk.
CREATE TABLE chunk_index (
    run      INTEGER NOT NULL,
    last_seq INTEGER NOT NULL,
    chunk    INTEGER NOT NULL,
    PRIMARY KEY (run, last_seq)
) STRICT, WITHOUT ROWID;
CREATE TABLE records (
    run        INTEGER NOT NULL,
    key        BLOB NOT NULL,
    seq        INTEGER NOT NULL,
    generation INTEGER NOT NULL,
    value      BLOB NOT NULL,
    PRIMARY KEY (run, key, seq)
) STRICT, WITHOUT ROWID;
CREATE TABLE indexed (through_chunk INTEGER NOT NULL) STRICT;
INSERT INTO indexed VALUES (0);
