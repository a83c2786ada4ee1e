//! The index of rows that are committed and not yet in the database's own indexes.
//!
//! The writer changes it only after a commit, and readers hold it while they begin their snapshot. So whatever it names
//! is in that snapshot, and whatever it has dropped is indexed there.

use foldhash::{HashMap, HashMapExt};
use rusqlite::{Connection, Result};
use wakeline_protocol::Seq;

use super::rows;
use crate::store::{Record, Run};

/// Bounds on what is staged, and so on start-up time and on the pause that indexing causes.
const MOST_ROWS: usize = 16_384;
const MOST_RUNS: usize = 2_048;
const MOST_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct StagedChunks {
    runs: HashMap<i64, Vec<StagedChunk>>,
    rows: usize,
    bytes: usize,
}

#[derive(Clone, Copy)]
pub struct StagedChunk {
    pub id: i64,
    pub last: Seq,
    pub at_ms: u64,
}

impl StagedChunks {
    pub fn load(connection: &Connection) -> Result<Self> {
        let mut staged = Self::default();
        let mut statement = connection.prepare(
            "SELECT run, id, last_seq, at_ms, length(body) FROM chunks
             WHERE id > (SELECT through_chunk FROM indexed) ORDER BY id",
        )?;
        let mut found = statement.query([])?;
        while let Some(row) = found.next()? {
            staged.add(
                row.get(0)?,
                StagedChunk { id: row.get(1)?, last: rows::seq(row, 2)?, at_ms: row.get(3)? },
                row.get(4)?,
            );
        }
        Ok(staged)
    }

    pub fn add(&mut self, run: i64, chunk: StagedChunk, bytes: usize) {
        self.runs.entry(run).or_default().push(chunk);
        self.rows += 1;
        self.bytes += bytes;
    }

    pub fn is_full(&self) -> bool {
        self.rows >= MOST_ROWS || self.runs.len() >= MOST_RUNS || self.bytes >= MOST_BYTES
    }

    /// The staged chunks that a run's row does not yet account for.
    pub fn beyond(&self, run: &Run) -> &[StagedChunk] {
        let chunks = run.number.and_then(|number| self.runs.get(&number)).map_or(&[][..], Vec::as_slice);
        &chunks[chunks.partition_point(|chunk| chunk.last <= run.head)..]
    }

    /// Each run's newest chunk.
    pub fn heads(&self) -> HashMap<i64, StagedChunk> {
        self.runs.iter().filter_map(|(&run, chunks)| Some((run, *chunks.last()?))).collect()
    }

    /// Writes what is staged into the indexes and the runs' rows. Call it within a transaction.
    pub fn write_index(&self, connection: &Connection) -> Result<()> {
        let mut runs: Vec<_> = self.runs.iter().collect();
        runs.sort_unstable_by_key(|(run, _)| **run);
        let mut index = connection.prepare_cached("INSERT OR IGNORE INTO chunk_index VALUES (?, ?, ?)")?;
        let mut head = connection.prepare_cached("UPDATE runs SET head_seq = ?, updated_at_ms = ? WHERE number = ?")?;
        for (run, chunks) in runs {
            for chunk in chunks {
                index.execute((run, chunk.last.get(), chunk.id))?;
            }
            if let Some(newest) = chunks.last() {
                head.execute((newest.last.get(), newest.at_ms, run))?;
            }
        }
        connection.execute_batch(
            "UPDATE indexed SET through_chunk = coalesce((SELECT max(id) FROM chunks), 0);
             INSERT OR REPLACE INTO records SELECT * FROM staged_records ORDER BY run, key, rowid;
             DELETE FROM staged_records;",
        )
    }
}

impl StagedChunk {
    /// Brings a run's row up to this chunk, if it is behind.
    pub fn advance(&self, run: &mut Run) {
        if self.last > run.head {
            (run.head, run.updated_at_ms) = (self.last, self.at_ms);
        }
    }
}

/// The newest staged record under each key of each run. Only the writer reads records.
#[derive(Default)]
pub struct StagedRecords {
    runs: HashMap<i64, HashMap<Vec<u8>, Record>>,
    rows: usize,
}

impl StagedRecords {
    pub fn load(connection: &Connection) -> Result<Self> {
        let mut staged = Self { runs: HashMap::new(), rows: 0 };
        let mut statement =
            connection.prepare("SELECT seq, generation, value, run, key FROM staged_records ORDER BY rowid")?;
        let mut found = statement.query([])?;
        while let Some(row) = found.next()? {
            staged.add(row.get(3)?, row.get(4)?, rows::record(row)?);
        }
        Ok(staged)
    }

    pub fn add(&mut self, run: i64, key: Vec<u8>, record: Record) {
        self.runs.entry(run).or_default().insert(key, record);
        self.rows += 1;
    }

    pub fn get(&self, run: i64, key: &[u8]) -> Option<&Record> {
        self.runs.get(&run)?.get(key)
    }

    pub fn is_full(&self) -> bool {
        self.rows >= MOST_ROWS
    }
}
