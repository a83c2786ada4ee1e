//! The index of rows that are not yet in the database's own indexes.
//!
//! The writer adds a chunk here before its commit, and drops it only after the commit that indexes it. A reader holds this
//! while it begins its snapshot, and ignores ids beyond that snapshot's. So it finds every chunk that it can see, and no other.

use std::sync::Arc;

use foldhash::HashMap;
use rusqlite::{Connection, Result};
use wakeline_protocol::{Generation, Seq};

use super::rows;
use crate::store::{Record, Run};

/// Bounds on what is staged, and so on start-up time and on the pause that indexing causes.
const MOST_ROWS: usize = 16_384;
const MOST_RUNS: usize = 2_048;
const MOST_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct StagedChunks {
    /// Each run's, in the order that they were written, which is also that of generation and number.
    runs: HashMap<i64, Arc<Vec<StagedChunk>>>,
    rows: usize,
    bytes: usize,
}

#[derive(Clone, Copy)]
pub struct StagedChunk {
    pub id: i64,
    pub generation: Generation,
    pub last: Seq,
    pub at_ms: u64,
}

impl StagedChunks {
    pub fn load(connection: &Connection) -> Result<Self> {
        let mut staged = Self::default();
        let mut statement = connection.prepare(
            "SELECT run, id, generation, last_seq, at_ms, length(body) FROM chunks
             WHERE id > (SELECT through_chunk FROM indexed) ORDER BY id",
        )?;
        let mut found = statement.query([])?;
        while let Some(row) = found.next()? {
            let chunk = StagedChunk {
                id: row.get(1)?,
                generation: Generation(row.get(2)?),
                last: rows::seq(row, 3)?,
                at_ms: row.get(4)?,
            };
            staged.add(row.get(0)?, chunk, row.get(5)?);
        }
        Ok(staged)
    }

    pub fn add(&mut self, run: i64, chunk: StagedChunk, bytes: usize) {
        Arc::make_mut(self.runs.entry(run).or_default()).push(chunk);
        self.rows += 1;
        self.bytes += bytes;
    }

    pub fn retain(&mut self, keeps: impl Fn(&StagedChunk) -> bool) {
        self.runs.retain(|_, chunks| {
            Arc::make_mut(chunks).retain(&keeps);
            !chunks.is_empty()
        });
        let rows = self.runs.values().map(|chunks| chunks.len()).sum();
        (self.bytes, self.rows) = (self.bytes / self.rows.max(1) * rows, rows);
    }

    pub fn is_full(&self) -> bool {
        self.rows >= MOST_ROWS || self.runs.len() >= MOST_RUNS || self.bytes >= MOST_BYTES
    }

    pub fn of(&self, run: &Run) -> Option<Arc<Vec<StagedChunk>>> {
        self.runs.get(&run.number?).cloned()
    }

    /// Each run's newest chunk, of those through id `visible`.
    pub fn heads(&self, visible: i64) -> HashMap<i64, StagedChunk> {
        self.runs
            .iter()
            .filter_map(|(&run, chunks)| Some((run, *chunks.iter().rfind(|chunk| chunk.id <= visible)?)))
            .collect()
    }

    /// Writes what is staged, which ends at id `through`, into the indexes and the runs' rows. Call it within a transaction.
    pub fn write_index(&self, connection: &Connection, through: i64) -> Result<()> {
        let mut runs: Vec<_> = self.runs.iter().collect();
        runs.sort_unstable_by_key(|(run, _)| **run);
        let mut index = connection.prepare_cached("INSERT INTO chunk_index VALUES (?, ?, ?, ?)")?;
        let mut head = connection.prepare_cached(
            "UPDATE runs SET head_seq = ?1, updated_at_ms = ?2 WHERE number = ?3 AND generation = ?4 AND head_seq < ?1",
        )?;
        for (run, chunks) in runs {
            for chunk in chunks.iter() {
                index.execute((run, chunk.generation.0, chunk.last.get(), chunk.id))?;
            }
            if let Some(newest) = chunks.last() {
                head.execute((newest.last.get(), newest.at_ms, run, newest.generation.0))?;
            }
        }
        connection.execute("UPDATE indexed SET through_chunk = ?", [through])?;
        connection.execute_batch(
            "INSERT OR REPLACE INTO records SELECT * FROM staged_records ORDER BY run, key, rowid; DELETE FROM staged_records;",
        )
    }
}

impl StagedChunk {
    /// Brings a run's row up to this chunk, if it is behind.
    pub fn advance(&self, run: &mut Run) {
        if self.generation == run.generation() && self.last > run.head {
            (run.head, run.updated_at_ms) = (self.last, self.at_ms);
        }
    }
}

/// The staged records under each key of each run, oldest first. Only the writer reads records.
#[derive(Default)]
pub struct StagedRecords {
    runs: HashMap<i64, HashMap<Vec<u8>, Vec<Record>>>,
    rows: usize,
}

impl StagedRecords {
    pub fn load(connection: &Connection) -> Result<Self> {
        let mut staged = Self::default();
        let mut statement =
            connection.prepare(&format!("SELECT {}, run, key FROM staged_records ORDER BY rowid", rows::RECORD))?;
        let mut found = statement.query([])?;
        while let Some(row) = found.next()? {
            staged.add(row.get(3)?, row.get(4)?, rows::record(row)?);
        }
        Ok(staged)
    }

    pub fn add(&mut self, run: i64, key: Vec<u8>, record: Record) {
        self.runs.entry(run).or_default().entry(key).or_insert_with(|| Vec::with_capacity(1)).push(record);
        self.rows += 1;
    }

    pub fn of(&self, run: i64) -> Option<&HashMap<Vec<u8>, Vec<Record>>> {
        self.runs.get(&run)
    }

    pub fn is_full(&self) -> bool {
        self.rows >= MOST_ROWS
    }
}
