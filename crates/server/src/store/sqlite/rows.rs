//! Rows into the store's types. A value that no commit could have written is an error, not a default.

use rusqlite::{Connection, OptionalExtension, Result, Row, types::Type};
use wakeline_protocol::{Generation, RunId, Seq, WorkspaceId};

use crate::store::{Record, Run, RunKey, Summary};

/// The columns that [`run`] reads.
pub const RUN: &str = "number, run_id, generation, head_seq, created_at_ms, updated_at_ms, status, health";

/// A run's row. Its head may be behind its staged chunks.
pub fn find_run(connection: &Connection, key: &RunKey) -> Result<Option<Run>> {
    connection
        .prepare_cached(&format!("SELECT {RUN} FROM runs WHERE workspace = ? AND is_reserved = ? AND run_id = ?"))?
        .query_row((key.workspace.as_str(), key.run_id.is_reserved(), key.run_id.as_str()), |row| {
            run(row, &key.workspace)
        })
        .optional()
}

pub fn run(row: &Row, workspace: &WorkspaceId) -> Result<Run> {
    let run_id = RunId::new(row.get_ref(1)?.as_str()?).map_err(damaged)?;
    Ok(Run {
        key: RunKey { workspace: workspace.clone(), run_id },
        number: row.get(0)?,
        generation: Generation(row.get(2)?),
        head: seq(row, 3)?,
        created_at_ms: row.get(4)?,
        updated_at_ms: row.get(5)?,
        summary: Summary { status: row.get(6)?, health: row.get(7)? },
    })
}

/// Reads `seq, generation, value`.
pub fn record(row: &Row) -> Result<Record> {
    Ok(Record { seq: seq(row, 0)?, generation: Generation(row.get(1)?), value: row.get(2)? })
}

pub fn seq(row: &Row, column: usize) -> Result<Seq> {
    Seq::try_from(row.get::<_, i64>(column)?).map_err(damaged)
}

pub fn damaged(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(0, Type::Blob, cause.into())
}
