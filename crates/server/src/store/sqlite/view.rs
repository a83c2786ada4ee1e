//! One run within one snapshot of the database: finding its chunks, whether they are indexed or staged, across the
//! generations that make up its history. An entry that should be there and is not is an error, never a gap.

use std::sync::{Arc, LazyLock};

use rusqlite::{Connection, OptionalExtension, Result};
use wakeline_protocol::{Generation, Seq};

use super::{
    rows,
    staged::{StagedChunk, StagedChunks},
};
use crate::store::{Amount, Chunk, Run, RunKey, Span, Stamp, Window};

pub struct View<'a> {
    connection: &'a Connection,
    pub run: Run,
    staged: Arc<Vec<StagedChunk>>,
    /// The last chunk id of the snapshot.
    visible: i64,
}

/// The last chunk id that a connection sees.
pub fn visible(connection: &Connection) -> Result<i64> {
    connection.prepare_cached("SELECT coalesce(max(id), 0) FROM chunks")?.query_row([], |row| row.get(0))
}

impl<'a> View<'a> {
    pub fn find(connection: &'a Connection, staged: &StagedChunks, key: &RunKey) -> Result<Option<Self>> {
        rows::find_run(connection, key)?.map(|run| Self::of(connection, staged, run)).transpose()
    }

    /// Takes a run's row, and brings its head up to date.
    pub fn of(connection: &'a Connection, staged: &StagedChunks, run: Run) -> Result<Self> {
        let staged = staged.of(&run).unwrap_or_default();
        let visible = if staged.is_empty() { 0 } else { visible(connection)? };
        let mut view = Self { connection, run, staged, visible };
        if let Some(newest) = view.staged().last().copied() {
            newest.advance(&mut view.run);
        }
        Ok(view)
    }

    pub fn window(self, span: Span, mut left: Amount) -> Result<Window> {
        let (floor, head) = (self.run.state.floor.seq, self.run.head);
        let (is_forward, start, end) = match span {
            Span::After(after) if after < floor || after > head => return Ok(Window::empty(self.run)),
            Span::After(after) => (true, after, head),
            Span::Through(through) => (false, through.clamp(floor, head), floor),
        };
        // The window's edge lies between entry `reached` and the next.
        let (mut chunks, mut reached, mut batch) = (std::collections::VecDeque::new(), start, 8);
        let wants_more = |reached: Seq, left: Amount| reached != end && left.entries > 0 && left.bytes > 0;
        while wants_more(reached, left) {
            let generation = self.run.author_of(if is_forward { reached.next() } else { reached });
            let ids = if is_forward {
                self.ids_from(generation, reached.next(), batch)?
            } else {
                self.ids_back(generation, reached, batch)?
            };
            let edge = reached;
            for id in ids {
                let (mut chunk, wanted) = (self.chunk(id)?, if is_forward { reached.next() } else { reached });
                chunk.last = self.run.boundary(generation).map_or(chunk.last, |boundary| boundary.seq.min(chunk.last));
                if !(chunk.first..=chunk.last).contains(&wanted) {
                    break;
                }
                let next = if is_forward { chunk.last } else { chunk.first.minus(1).max(floor) };
                left.entries = left.entries.saturating_sub(next.since(reached) + reached.since(next));
                left.bytes = left.bytes.saturating_sub(chunk.body.entry_bytes());
                chunks.insert(if is_forward { chunks.len() } else { 0 }, chunk);
                reached = next;
                if !wants_more(reached, left) {
                    break;
                }
            }
            if reached == edge {
                return Err(rows::damaged(format!("entries are missing after {reached}")));
            }
            batch = (batch * 4).min(1024);
        }
        Ok(Window { before: self.stamp(start.min(reached))?, run: self.run, chunks })
    }

    /// An entry of the history that stands, from the floor to the head.
    pub fn stamp(&self, seq: Seq) -> Result<Stamp> {
        if let Some(known) = [self.run.state.floor, self.run.head_stamp()].into_iter().find(|known| known.seq == seq) {
            return Ok(known);
        }
        let at_ms = self
            .time_in(self.run.author_of(seq), seq)?
            .ok_or_else(|| rows::damaged(format!("entry {seq} is missing")))?;
        Ok(Stamp { seq, at_ms: Some(at_ms) })
    }

    /// The time of the entry that was `seq` in an earlier generation's history, and has been set aside since.
    pub fn time_set_aside(&self, generation: Generation, seq: Seq) -> Result<Option<u64>> {
        // Rewinds before that generation are forgotten, but its author is the latest through it to have written that number.
        let mut earlier = self
            .connection
            .prepare_cached("SELECT max(generation) FROM chunk_index WHERE run = ? AND generation < ?")?;
        let mut candidate = Some(generation);
        while let Some(generation) = candidate.filter(|&generation| generation >= self.run.state.born) {
            if let Some(at_ms) = self.time_in(generation, seq)? {
                return Ok(Some(at_ms));
            }
            let indexed =
                earlier.query_row((self.run.number, generation.0), |row| row.get::<_, Option<u32>>(0))?.map(Generation);
            candidate =
                indexed.max(self.staged().iter().map(|chunk| chunk.generation).rfind(|&other| other < generation));
        }
        Ok(None)
    }

    /// Every chunk of every generation, in order.
    pub fn each_chunk<E: From<rusqlite::Error>>(&self, mut each: impl FnMut(Chunk) -> Result<(), E>) -> Result<(), E> {
        let sql = "SELECT chunk, generation, last_seq FROM chunk_index WHERE run = ? ORDER BY generation, last_seq";
        let mut select = self.connection.prepare_cached(sql)?;
        let mut indexed = select.query([self.run.number])?;
        while let Some(row) = indexed.next()? {
            let chunk = self.chunk(row.get(0)?)?;
            if (chunk.generation.0, chunk.last.get()) != (row.get(1)?, row.get(2)?) {
                return Err(rows::damaged("a chunk and its index disagree").into());
            }
            each(chunk)?;
        }
        self.staged().iter().try_for_each(|staged| each(self.chunk(staged.id)?))
    }

    fn staged(&self) -> &[StagedChunk] {
        &self.staged[..self.staged.partition_point(|chunk| chunk.id <= self.visible)]
    }

    /// A generation's staged chunks: those that end before `seq`, and the rest.
    fn staged_around(&self, generation: Generation, seq: Seq) -> (&[StagedChunk], &[StagedChunk]) {
        let all = self.staged();
        let own = &all[all.partition_point(|chunk| chunk.generation < generation)
            ..all.partition_point(|chunk| chunk.generation <= generation)];
        own.split_at(own.partition_point(|chunk| chunk.last < seq))
    }

    /// Up to `limit` of a generation's chunks, from the one that holds `seq` onwards.
    fn ids_from(&self, generation: Generation, seq: Seq, limit: usize) -> Result<Vec<i64>> {
        let sql = "SELECT chunk FROM chunk_index WHERE run = ? AND generation = ? AND last_seq >= ? ORDER BY last_seq LIMIT ?";
        let indexed = self.indexed(sql, generation, seq, limit)?;
        Ok(merged(indexed, self.staged_around(generation, seq).1.iter(), limit))
    }

    /// The same, backwards.
    fn ids_back(&self, generation: Generation, seq: Seq, limit: usize) -> Result<Vec<i64>> {
        let sql = "SELECT chunk FROM chunk_index WHERE run = ? AND generation = ? AND last_seq < ? ORDER BY last_seq DESC LIMIT ?";
        let mut earlier = self.indexed(sql, generation, seq, limit)?;
        earlier.extend(self.staged_around(generation, seq).0.iter().rev().take(limit).map(|chunk| chunk.id));
        earlier.sort_unstable_by(|a, b| b.cmp(a));
        earlier.dedup();
        Ok(self.ids_from(generation, seq, 1)?.into_iter().chain(earlier).take(limit).collect())
    }

    fn indexed(&self, sql: &str, generation: Generation, seq: Seq, limit: usize) -> Result<Vec<i64>> {
        self.connection
            .prepare_cached(sql)?
            .query_map((self.run.number, generation.0, seq.get(), limit), |row| row.get(0))?
            .collect()
    }

    fn time_in(&self, generation: Generation, seq: Seq) -> Result<Option<u64>> {
        let Some(&id) = self.ids_from(generation, seq, 1)?.first() else { return Ok(None) };
        let mut select = self.connection.prepare_cached("SELECT at_ms FROM chunks WHERE id = ? AND first_seq <= ?")?;
        select.query_row((id, seq.get()), |row| row.get(0)).optional()
    }

    fn chunk(&self, id: i64) -> Result<Chunk> {
        static SQL: LazyLock<String> =
            LazyLock::new(|| format!("SELECT {} FROM chunks WHERE id = ? AND run = ?", rows::CHUNK));
        let found = self.connection.prepare_cached(&SQL)?.query_row((id, self.run.number), rows::chunk).optional()?;
        found.ok_or_else(|| rows::damaged("a chunk is missing"))
    }
}

/// Ids rise with numbers. A chunk that has only just been indexed is in both.
fn merged<'a>(mut indexed: Vec<i64>, staged: impl Iterator<Item = &'a StagedChunk>, limit: usize) -> Vec<i64> {
    let last = indexed.last().copied().unwrap_or(0);
    indexed.extend(staged.map(|chunk| chunk.id).filter(|&id| id > last).take(limit - indexed.len()));
    indexed
}
