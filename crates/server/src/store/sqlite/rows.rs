//! Rows into the store's types. A value that no commit could have written is an error, not a default.

use std::sync::Arc;

use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, Result, Row, types::Type};
use wakeline_protocol::{Generation, RunId, Seq, WorkspaceId};
use xxhash_rust::xxh3::xxh3_64;

use crate::store::{Chunk, ChunkBody, Record, Run, RunKey, Snapshot, SnapshotMark, Stamp};

/// The columns that each function below reads, from the first on.
pub const RUN: &str = "number, workspace, run_id, head_seq, created_at_ms, updated_at_ms, state";
pub const CHUNK: &str = "generation, first_seq, last_seq, at_ms, body";
pub const RECORD: &str = "generation, seq, value";
pub const SNAPSHOT_MARK: &str = "generation, seq, at_ms, length(state)";
pub const SNAPSHOT: &str = "generation, seq, at_ms, length(state), checksum, state";

/// A run's row. Its head may be behind its staged chunks.
pub fn find_run(connection: &Connection, key: &RunKey) -> Result<Option<Run>> {
    let mut select =
        connection.prepare_cached(&format!("SELECT {RUN} FROM runs WHERE workspace = ? AND run_id = ?"))?;
    select.query_row((key.workspace.as_str(), key.run_id.as_str()), run).optional()
}

pub fn run(row: &Row) -> Result<Run> {
    let text = |column| Ok::<_, rusqlite::Error>(row.get_ref(column)?.as_str()?);
    let key = RunKey {
        workspace: WorkspaceId::stored(text(1)?).map_err(damaged)?,
        run_id: RunId::new(text(2)?).map_err(damaged)?,
    };
    Ok(Run {
        key,
        number: row.get(0)?,
        head: seq(row, 3)?,
        created_at_ms: row.get(4)?,
        updated_at_ms: row.get(5)?,
        state: Arc::new(serde_json::from_str(text(6)?).map_err(|_| damaged("a run's state is damaged"))?),
    })
}

pub fn chunk(row: &Row) -> Result<Chunk> {
    let body = ChunkBody::from_stored(Bytes::copy_from_slice(row.get_ref(4)?.as_blob()?)).map_err(damaged)?;
    Ok(Chunk { generation: Generation(row.get(0)?), first: seq(row, 1)?, last: seq(row, 2)?, at_ms: row.get(3)?, body })
}

pub fn record(row: &Row) -> Result<Record> {
    Ok(Record { generation: Generation(row.get(0)?), seq: seq(row, 1)?, value: row.get(2)? })
}

pub fn snapshot_mark(row: &Row) -> Result<SnapshotMark> {
    Ok(SnapshotMark {
        generation: Generation(row.get(0)?),
        through: Stamp { seq: seq(row, 1)?, at_ms: row.get(2)? },
        bytes: row.get(3)?,
    })
}

pub fn snapshot(row: &Row) -> Result<Snapshot> {
    let state = row.get_ref(5)?.as_blob()?;
    if row.get::<_, i64>(4)? != checksum(state) {
        return Err(damaged("a snapshot is damaged"));
    }
    Ok(Snapshot { mark: snapshot_mark(row)?, state: Bytes::copy_from_slice(state) })
}

pub fn checksum(bytes: &[u8]) -> i64 {
    xxh3_64(bytes).cast_signed()
}

pub fn seq(row: &Row, column: usize) -> Result<Seq> {
    Seq::try_from(row.get::<_, i64>(column)?).map_err(damaged)
}

/// What is wrong with stored data that SQLite itself finds sound.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Damage(String);

pub fn damaged(what: impl ToString) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(0, Type::Blob, Box::new(Damage(what.to_string())))
}

/// Names the damage, if that is what the error is.
pub fn damage(error: &rusqlite::Error) -> Option<String> {
    match error {
        rusqlite::Error::FromSqlConversionFailure(_, _, cause) => {
            Some(cause.downcast_ref().map_or("a value is damaged".into(), Damage::to_string))
        }
        _ if error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseCorrupt) => {
            Some("a page is damaged".into())
        }
        _ => None,
    }
}

/// The same error, in plain words if it is damage.
pub fn named(error: rusqlite::Error) -> anyhow::Error {
    damage(&error).map_or_else(|| error.into(), anyhow::Error::msg)
}
