//! The one connection that writes. What it keeps in memory follows its commits, and a failed one leaves no trace there.

use std::{fs::File, sync::Arc};

use foldhash::HashMap;
use parking_lot::{MutexGuard, RwLock};
use rusqlite::{Connection, OptionalExtension};
use wakeline_protocol::{Code, Error, Generation, Result, Seq};

use super::{
    Shared,
    checkpoint::Checkpointer,
    rows,
    staged::{StagedChunk, StagedChunks, StagedRecords},
    sweep, unavailable,
    view::{self, View},
};
use crate::store::{Record, Run, RunKey, RunWrite, SnapshotMark, Stamp};

const MOST_KNOWN_RUNS: usize = 16_384;

pub struct Writer {
    connection: Shared<Connection>,
    memory: Memory,
    /// The lock is held for as long as the database is open. It is why `memory` can be trusted.
    on_disk: Option<(Checkpointer, File)>,
}

struct Memory {
    chunks: Arc<RwLock<StagedChunks>>,
    records: StagedRecords,
    known_runs: HashMap<RunKey, Run>,
    /// SQLite would use an id again once its chunk was erased, and that one would never be indexed.
    last_chunk: i64,
}

/// Holds the write lock. Dropped without a commit, it writes nothing. What it reads is as of the last commit.
pub struct Transaction<'a> {
    connection: MutexGuard<'a, Connection>,
    memory: &'a mut Memory,
    last_chunk: i64,
    /// Whether it has indexed all that was staged.
    has_indexed: bool,
    /// A write of several statements failed part of the way.
    is_spoiled: bool,
}

impl Writer {
    pub(super) fn new(
        connection: Shared<Connection>,
        chunks: Arc<RwLock<StagedChunks>>,
        on_disk: Option<(Checkpointer, File)>,
    ) -> rusqlite::Result<Self> {
        let open = connection.lock();
        let last_chunk =
            view::visible(&open)?.max(open.query_row("SELECT through_chunk FROM indexed", [], |row| row.get(0))?);
        let memory =
            Memory { chunks, records: StagedRecords::load(&open)?, known_runs: HashMap::default(), last_chunk };
        drop(open);
        Ok(Self { connection, memory, on_disk })
    }

    pub async fn begin(&mut self) -> Result<Transaction<'_>> {
        let connection = self.connection.lock();
        execute(&connection, "BEGIN IMMEDIATE").map_err(unavailable)?;
        Ok(Transaction {
            connection,
            last_chunk: self.memory.last_chunk,
            memory: &mut self.memory,
            has_indexed: false,
            is_spoiled: false,
        })
    }

    /// Housekeeping between commits. If it fails nothing is lost, and it is tried again after the next.
    pub async fn tidy(&mut self) {
        if let Some((checkpointer, _)) = &mut self.on_disk {
            checkpointer.after_commit(&self.connection);
        }
        if self.memory.chunks.read().is_full() || self.memory.records.is_full() {
            _ = self.write_index().await;
        }
    }

    /// Leaves everything in the main file, and the next start-up nothing to rebuild.
    pub async fn close(mut self) -> Result<()> {
        self.write_index().await?;
        let is_whole = self.on_disk.is_none_or(|(checkpointer, _lock)| checkpointer.finish(&self.connection.lock()));
        if is_whole { Ok(()) } else { Err(Error::unavailable("the database's log could not be emptied")) }
    }

    /// Indexes all that is staged.
    pub async fn write_index(&mut self) -> Result<()> {
        let mut transaction = self.begin().await?;
        transaction.write(Transaction::index)?;
        transaction.commit(&mut []).await
    }
}

impl Transaction<'_> {
    pub async fn run(&mut self, key: &RunKey) -> Result<Option<Run>> {
        if let Some(run) = self.memory.known_runs.get(key) {
            return Ok(Some(run.clone()));
        }
        Ok(View::find(&self.connection, &self.memory.chunks.read(), key).map_err(unavailable)?.map(|view| view.run))
    }

    /// An entry of `run`, from its floor to its head.
    pub async fn stamp(&mut self, run: &Run, seq: Seq) -> Result<Stamp> {
        View::of(&self.connection, &self.memory.chunks.read(), run.clone())
            .and_then(|view| view.stamp(seq))
            .map_err(unavailable)
    }

    /// The newest record under `key` that stands in `run`.
    pub async fn record(&mut self, run: &Run, key: &[u8]) -> Result<Option<Record>> {
        let Some(number) = run.number else { return Ok(None) };
        let stands = |record: &Record| run.stands(record.generation, record.seq);
        let staged =
            self.memory.records.of(number).and_then(|records| records.get(key)?.iter().rfind(|record| stands(record)));
        if let Some(record) = staged {
            return Ok(Some(record.clone()));
        }
        let sql = "SELECT generation, seq, value FROM records WHERE run = ? AND key = ? AND (generation, seq) <= (?, ?)
                   ORDER BY generation DESC, seq DESC LIMIT 1";
        let mut select = self.connection.prepare_cached(sql).map_err(unavailable)?;
        let mut most = (run.generation(), run.head);
        loop {
            let found = select
                .query_row((number, key, most.0.0, most.1.get()), rows::record)
                .optional()
                .map_err(unavailable)?;
            let found = found.filter(|record| record.generation >= run.state.born);
            // Leap over all that its generation wrote beyond the boundary.
            match found
                .as_ref()
                .filter(|record| !stands(record))
                .and_then(|record| Some((record.generation, run.boundary(record.generation)?)))
            {
                Some((generation, boundary)) => most = (generation, boundary.seq),
                None => return Ok(found),
            }
        }
    }

    /// Every snapshot stored under `run`, whether it stands or not.
    pub async fn snapshots(&mut self, run: &Run) -> Result<Vec<(String, SnapshotMark)>> {
        sweep::snapshots(&self.connection, run).map_err(unavailable)
    }

    /// Erases a bounded part of what no longer counts in `run`, and says whether that was the last of it.
    pub async fn sweep(&mut self, run: &Run) -> Result<bool> {
        self.write(|this| {
            let has_staged = this.memory.chunks.read().of(run).is_some()
                || run.number.and_then(|run| this.memory.records.of(run)).is_some();
            if has_staged {
                this.index()?;
            }
            sweep::step(&this.connection, run)
        })
    }

    /// Writes now, and not at the commit, for a transaction that is too large to hold in memory. Numbers each new run.
    pub async fn load(&mut self, writes: &mut [RunWrite]) -> Result<()> {
        self.memory.known_runs.clear();
        self.write(|this| {
            this.index()?;
            let mut staged = StagedChunks::default();
            this.insert(writes)?.into_iter().for_each(|(run, chunk, bytes)| staged.add(run, chunk, bytes));
            staged.write_index(&this.connection, this.last_chunk)
        })
    }

    /// Writes and syncs, numbers each new run, and takes the records. After `unavailable` nothing was written.
    pub async fn commit(mut self, writes: &mut [RunWrite]) -> Result<()> {
        let earlier = self.memory.last_chunk;
        let staged = self.write(|this| this.insert(writes))?;
        let mut chunks = self.memory.chunks.write();
        staged.into_iter().for_each(|(run, chunk, bytes)| chunks.add(run, chunk, bytes));
        drop(chunks);
        if let Err(cause) = execute(&self.connection, "COMMIT") {
            tracing::error!(%cause, "a commit failed");
            self.memory.chunks.write().retain(|chunk| chunk.id <= earlier);
            return Err(Error::new(
                Code::OutcomeUnknown,
                "the commit failed, and may yet have been written; resend it with the same identity",
            ));
        }

        let memory = &mut *self.memory;
        memory.last_chunk = self.last_chunk;
        if self.has_indexed {
            memory.chunks.write().retain(|chunk| chunk.id > earlier);
            memory.records = StagedRecords::default();
        }
        if memory.known_runs.len() > MOST_KNOWN_RUNS {
            memory.known_runs.clear();
        }
        for RunWrite { after, records, .. } in writes {
            let number = after.number.expect("insert numbers every run");
            records.drain(..).for_each(|(key, record)| memory.records.add(number, key, record));
            match memory.known_runs.get_mut(&after.key) {
                Some(known) => known.update(after),
                None => _ = memory.known_runs.insert(after.key.clone(), after.clone()),
            }
        }
        Ok(())
    }

    fn write<T>(&mut self, statements: impl FnOnce(&mut Self) -> rusqlite::Result<T>) -> Result<T> {
        // After some errors SQLite rolls back by itself, and each later statement would then commit alone.
        if self.is_spoiled || self.connection.is_autocommit() {
            return Err(Error::unavailable("the database is unavailable"));
        }
        statements(self).map_err(unavailable).inspect_err(|_| self.is_spoiled = true)
    }

    fn index(&mut self) -> rusqlite::Result<()> {
        if std::mem::replace(&mut self.has_indexed, true) {
            return Ok(());
        }
        self.memory.chunks.read().write_index(&self.connection, self.last_chunk)
    }

    fn insert(&mut self, writes: &mut [RunWrite]) -> rusqlite::Result<Vec<(i64, StagedChunk, usize)>> {
        let connection = &*self.connection;
        let mut add_chunk = connection.prepare_cached("INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?, ?)")?;
        let mut add_record = connection.prepare_cached("INSERT INTO staged_records VALUES (?, ?, ?, ?, ?)")?;
        let mut staged = Vec::with_capacity(writes.len());
        for write in writes {
            let run = match write.after.number {
                // The chunks themselves say how far the head has moved.
                Some(number) if write.before.state == write.after.state => number,
                _ => put_run(connection, &write.after)?,
            };
            write.after.number = Some(run);
            for chunk in &write.chunks {
                self.last_chunk += 1;
                let (id, body, Generation(generation)) = (self.last_chunk, chunk.body.as_stored(), chunk.generation);
                add_chunk.execute((id, run, generation, chunk.first.get(), chunk.last.get(), chunk.at_ms, body))?;
                staged.push((
                    run,
                    StagedChunk { id, generation: chunk.generation, last: chunk.last, at_ms: chunk.at_ms },
                    body.len(),
                ));
            }
            for (key, record) in &write.records {
                add_record.execute((run, key, record.generation.0, record.seq.get(), &record.value))?;
            }
            put_snapshots_and_timers(connection, run, write)?;
        }
        Ok(staged)
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if !self.connection.is_autocommit()
            && let Err(cause) = execute(&self.connection, "ROLLBACK")
        {
            tracing::error!(%cause, "a rollback failed");
        }
    }
}

fn execute(connection: &Connection, sql: &str) -> rusqlite::Result<()> {
    connection.prepare_cached(sql)?.execute([]).map(drop)
}

fn put_run(connection: &Connection, run: &Run) -> rusqlite::Result<i64> {
    let mut put = connection.prepare_cached(
        "INSERT INTO runs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT (number) DO UPDATE
         SET is_listed = ?4, generation = ?5, head_seq = ?6, updated_at_ms = ?7, created_at_ms = ?8, state = ?9",
    )?;
    let (RunKey { workspace, run_id }, state) = (&run.key, wakeline_protocol::json::text(&*run.state));
    let is_listed = run.state.exists && !run_id.is_reserved();
    let (generation, head) = (run.generation().0, run.head.get());
    put.execute((
        run.number,
        workspace.as_str(),
        run_id.as_str(),
        is_listed,
        generation,
        head,
        run.updated_at_ms,
        run.created_at_ms,
        state,
    ))?;
    Ok(run.number.unwrap_or(connection.last_insert_rowid()))
}

fn put_snapshots_and_timers(connection: &Connection, run: i64, write: &RunWrite) -> rusqlite::Result<()> {
    for (key, snapshot) in &write.snapshots {
        connection.prepare_cached("DELETE FROM snapshots WHERE run = ? AND key = ?")?.execute((run, key))?;
        if let Some(crate::store::Snapshot { mark: SnapshotMark { generation, through, .. }, state }) = snapshot {
            let mut put = connection.prepare_cached("INSERT INTO snapshots VALUES (?, ?, ?, ?, ?, ?, ?)")?;
            put.execute((run, key, generation.0, through.seq.get(), through.at_ms, rows::checksum(state), &state[..]))?;
        }
    }
    for &(kind, due_at_ms) in &write.timers {
        match due_at_ms {
            Some(due_at_ms) => connection
                .prepare_cached("REPLACE INTO timers VALUES (?, ?, ?)")?
                .execute((run, kind as u8, due_at_ms))?,
            None => connection
                .prepare_cached("DELETE FROM timers WHERE run = ? AND kind = ?")?
                .execute((run, kind as u8))?,
        };
    }
    Ok(())
}
