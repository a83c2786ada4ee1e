//! The one connection that writes. Nothing in memory changes until the commit that justifies it has returned.

use std::{fs::File, sync::Arc};

use foldhash::HashMap;
use parking_lot::{MutexGuard, RwLock};
use rusqlite::{Connection, OptionalExtension};
use wakeline_protocol::{Code, Error, Result};

use super::{
    Shared, rows,
    staged::{StagedChunk, StagedChunks, StagedRecords},
    unavailable,
};
use crate::store::{Record, Run, RunKey, RunWrite};

const MOST_KNOWN_RUNS: usize = 16_384;

pub struct Writer {
    connection: Shared<Connection>,
    memory: Memory,
    /// Held for as long as the database is open. It is why `memory` can be trusted.
    _lock: Option<File>,
}

struct Memory {
    chunks: Arc<RwLock<StagedChunks>>,
    records: StagedRecords,
    known_runs: HashMap<RunKey, Run>,
}

/// Holds the write lock. Dropped without a commit, it writes nothing.
pub struct Transaction<'a> {
    connection: Open<'a>,
    memory: &'a mut Memory,
}

impl Writer {
    pub(super) fn new(
        connection: Shared<Connection>,
        chunks: Arc<RwLock<StagedChunks>>,
        lock: Option<File>,
    ) -> rusqlite::Result<Self> {
        let records = StagedRecords::load(&connection.lock())?;
        Ok(Self { connection, memory: Memory { chunks, records, known_runs: HashMap::default() }, _lock: lock })
    }

    pub async fn begin(&mut self) -> Result<Transaction<'_>> {
        Ok(Transaction { connection: Open::begin(&self.connection).map_err(unavailable)?, memory: &mut self.memory })
    }

    /// Housekeeping between commits. If it fails nothing is lost, and it is tried again after the next.
    pub async fn tidy(&mut self) {
        if self.memory.chunks.read().is_full() || self.memory.records.is_full() {
            self.write_index();
        }
    }

    /// Leaves everything in the main file, and the next start-up nothing to rebuild.
    pub fn close(mut self) {
        self.write_index();
        if let Err(cause) = self.connection.lock().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)") {
            tracing::warn!(%cause, "cannot checkpoint the database");
        }
    }

    pub(in crate::store) fn write_index(&mut self) {
        let written = Open::begin(&self.connection).and_then(|connection| {
            self.memory.chunks.read().write_index(&connection.0)?;
            connection.commit()
        });
        match written {
            Ok(()) => (*self.memory.chunks.write(), self.memory.records) = Default::default(),
            Err(cause) => tracing::error!(%cause, "cannot write the database's index"),
        }
    }
}

impl Transaction<'_> {
    /// A run as last committed.
    pub async fn run(&mut self, key: &RunKey) -> Result<Option<Run>> {
        if let Some(run) = self.memory.known_runs.get(key) {
            return Ok(Some(run.clone()));
        }
        let Some(mut run) = rows::find_run(&self.connection.0, key).map_err(unavailable)? else { return Ok(None) };
        if let Some(newest) = self.memory.chunks.read().beyond(&run).last() {
            newest.advance(&mut run);
        }
        Ok(Some(run))
    }

    /// The last committed record under `key`.
    pub async fn record(&mut self, run: &Run, key: &[u8]) -> Result<Option<Record>> {
        let Some(number) = run.number else { return Ok(None) };
        if let Some(record) = self.memory.records.get(number, key) {
            return Ok(Some(record.clone()));
        }
        let sql = "SELECT seq, generation, value FROM records WHERE run = ? AND key = ? ORDER BY seq DESC LIMIT 1";
        let found =
            self.connection.0.prepare_cached(sql).and_then(|mut select| select.query_row((number, key), rows::record));
        found.optional().map_err(unavailable)
    }

    /// Writes and syncs, gives each new run its number, and takes the records. After `unavailable` nothing was written.
    pub async fn commit(self, writes: &mut [RunWrite]) -> Result<()> {
        let Self { connection, memory } = self;
        let mut staged = Vec::with_capacity(writes.len());
        insert(&connection.0, writes, &mut staged).map_err(unavailable)?;
        connection.commit().map_err(|cause| {
            tracing::error!(%cause, "a commit failed");
            Error::new(
                Code::OutcomeUnknown,
                "the commit failed, and may yet have been written; resend it with the same identity",
            )
        })?;

        let mut chunks = memory.chunks.write();
        staged.into_iter().for_each(|(run, chunk, bytes)| chunks.add(run, chunk, bytes));
        drop(chunks);
        if memory.known_runs.len() > MOST_KNOWN_RUNS {
            memory.known_runs.clear();
        }
        for RunWrite { after, records, .. } in writes {
            let number = after.number.expect("insert numbers every run");
            records.drain(..).for_each(|(key, record)| memory.records.add(number, key, record));
            memory.known_runs.insert(after.key.clone(), after.clone());
        }
        Ok(())
    }
}

fn insert(
    connection: &Connection,
    writes: &mut [RunWrite],
    staged: &mut Vec<(i64, StagedChunk, usize)>,
) -> rusqlite::Result<()> {
    let mut add_chunk = connection.prepare_cached("INSERT INTO chunks VALUES (NULL, ?, ?, ?, ?, ?)")?;
    let mut add_record = connection.prepare_cached("INSERT INTO staged_records VALUES (?, ?, ?, ?, ?)")?;
    for RunWrite { before, after, chunks, records } in writes {
        let summary = &after.summary;
        let number = match after.number {
            None => connection
                .prepare_cached("INSERT INTO runs VALUES (NULL, ?1, ?2, ?3, ?4, -1, ?5, ?5, ?6, ?7)")?
                .insert((
                    after.key.workspace.as_str(),
                    after.key.run_id.is_reserved(),
                    after.key.run_id.as_str(),
                    after.generation.0,
                    after.created_at_ms,
                    &summary.status,
                    &summary.health,
                ))?,
            Some(number) if before.summary != *summary => {
                let mut update =
                    connection.prepare_cached("UPDATE runs SET status = ?, health = ? WHERE number = ?")?;
                update.execute((&summary.status, &summary.health, number))?;
                number
            }
            Some(number) => number,
        };
        after.number = Some(number);
        for chunk in chunks {
            let body = chunk.body.as_stored();
            let id = add_chunk.insert((number, chunk.first.get(), chunk.last.get(), chunk.at_ms, body))?;
            staged.push((number, StagedChunk { id, last: chunk.last, at_ms: chunk.at_ms }, body.len()));
        }
        for (key, record) in &*records {
            add_record.execute((number, key, record.seq.get(), record.generation.0, &record.value))?;
        }
    }
    Ok(())
}

/// A write transaction that rolls back unless it commits.
struct Open<'a>(MutexGuard<'a, Connection>);

impl<'a> Open<'a> {
    fn begin(connection: &'a Shared<Connection>) -> rusqlite::Result<Self> {
        let open = Self(connection.lock());
        open.0.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        Ok(open)
    }

    fn commit(self) -> rusqlite::Result<()> {
        self.0.prepare_cached("COMMIT")?.execute([]).map(drop)
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        if !self.0.is_autocommit()
            && let Err(cause) = self.0.execute_batch("ROLLBACK")
        {
            tracing::error!(%cause, "a rollback failed");
        }
    }
}
