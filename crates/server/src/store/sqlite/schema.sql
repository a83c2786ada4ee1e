-- Format 1.

CREATE TABLE runs (
    number        INTEGER PRIMARY KEY,
    workspace     TEXT NOT NULL,
    run_id        TEXT NOT NULL,
    -- Whether it exists and is not under wakeline/. Listings need not walk past the others.
    is_listed     INTEGER NOT NULL,
    generation    INTEGER NOT NULL,
    -- Staged chunks of this generation overrule these two.
    head_seq      INTEGER NOT NULL,
    updated_at_ms INTEGER NOT NULL,
    created_at_ms INTEGER NOT NULL,
    state         TEXT NOT NULL,
    UNIQUE (workspace, run_id)
) STRICT;
CREATE INDEX listed_by_id ON runs (workspace, run_id) WHERE is_listed;
CREATE INDEX listed_by_age ON runs (workspace, created_at_ms) WHERE is_listed;

-- A commit adds rows at the end of these two tables, and so dirties a few pages however many runs it writes.
CREATE TABLE chunks (
    id         INTEGER PRIMARY KEY,
    run        INTEGER NOT NULL,
    generation INTEGER NOT NULL,
    first_seq  INTEGER NOT NULL,
    last_seq   INTEGER NOT NULL,
    at_ms      INTEGER NOT NULL,
    body       BLOB NOT NULL
) STRICT;
CREATE TABLE staged_records (
    run        INTEGER NOT NULL,
    key        BLOB NOT NULL,
    generation INTEGER NOT NULL,
    seq        INTEGER NOT NULL,
    value      BLOB NOT NULL
) STRICT;

-- These are filled from those, in sorted bulk. Chunks after `indexed.through_chunk` are staged.
CREATE TABLE chunk_index (
    run        INTEGER NOT NULL,
    generation INTEGER NOT NULL,
    last_seq   INTEGER NOT NULL,
    chunk      INTEGER NOT NULL,
    PRIMARY KEY (run, generation, last_seq)
) STRICT, WITHOUT ROWID;
CREATE TABLE records (
    run        INTEGER NOT NULL,
    key        BLOB NOT NULL,
    generation INTEGER NOT NULL,
    seq        INTEGER NOT NULL,
    value      BLOB NOT NULL,
    PRIMARY KEY (run, key, generation, seq)
) STRICT, WITHOUT ROWID;
CREATE TABLE indexed (through_chunk INTEGER NOT NULL) STRICT;
INSERT INTO indexed VALUES (0);

CREATE TABLE snapshots (
    run        INTEGER NOT NULL,
    key        TEXT NOT NULL,
    generation INTEGER NOT NULL,
    seq        INTEGER NOT NULL,
    at_ms      INTEGER,
    -- XXH3-64 of the state.
    checksum   INTEGER NOT NULL,
    state      BLOB NOT NULL,
    UNIQUE (run, key)
) STRICT;

CREATE TABLE timers (
    run       INTEGER NOT NULL,
    kind      INTEGER NOT NULL,
    due_at_ms INTEGER NOT NULL,
    PRIMARY KEY (run, kind)
) STRICT, WITHOUT ROWID;
CREATE INDEX timers_by_time ON timers (kind, due_at_ms);
