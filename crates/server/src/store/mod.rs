//! Durable storage: runs, and under each its chunks of entries, keyed records, snapshots and timers. It holds all the SQL.
//!
//! A commit is atomic and on disk when it returns. A read sees whole commits only, and every one that has returned.

mod chunk;
mod run;
mod sqlite;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use wakeline_protocol::{Coverage, Generation, RunId, Seq, requests::Order};

#[cfg(any(test, feature = "fuzzing"))]
pub use self::chunk::sealed;
#[cfg(test)]
pub use self::sqlite::open_shared;
pub use self::{
    chunk::{Chunk, ChunkBody, ChunkBuilder},
    run::{Lease, Run, RunKey, Stamp, State},
    sqlite::{Database, Inspection, Reader, Replacement, Transaction, Writer, open, remove_side_files},
};

/// A value kept under a key within a run. It counts for as long as the entry `seq` of its generation stands, and then
/// the one before it counts again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub generation: Generation,
    pub seq: Seq,
    pub value: Vec<u8>,
}

/// A large value under a key within a run, as of an entry. A new one replaces it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub mark: SnapshotMark,
    pub state: Bytes,
}

/// All of a snapshot but its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SnapshotMark {
    pub generation: Generation,
    pub through: Stamp,
    pub bytes: usize,
}

/// A run has at most one timer of each kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Timer {
    /// When its lease lapses.
    Lease = 1,
    /// From when it has something to erase.
    Sweep = 2,
    /// When it was closed.
    Closed = 3,
}

/// All that one commit does to one run. Within each list, a later item overrules an earlier one.
#[derive(Debug)]
pub struct RunWrite {
    pub before: Run,
    pub after: Run,
    pub chunks: Vec<Chunk>,
    pub records: Vec<(Vec<u8>, Record)>,
    pub snapshots: Vec<(String, Option<Snapshot>)>,
    pub timers: Vec<(Timer, Option<u64>)>,
}

/// Everything in a database, run by run. Each item belongs to the run before it.
pub enum Item {
    Run(Run),
    /// In order of generation and number.
    Chunk(Chunk),
    Record(Vec<u8>, Record),
    Snapshot(String, Snapshot),
    Timer(Timer, u64),
}

/// A run, and some consecutive chunks of the history that stands.
#[derive(Clone, Debug)]
pub struct Window {
    pub run: Run,
    /// The entry just before the first chunk, where a reader's cursor may be.
    pub before: Stamp,
    pub chunks: VecDeque<Chunk>,
}

/// Which entries to read.
#[derive(Clone, Copy, Debug)]
pub enum Span {
    /// Those after this one, with its time. There are none if it is below the floor.
    After(Seq),
    /// Those up to this one, or up to the head if that is lower, and no further back than the floor.
    Through(Seq),
}

/// How much to read. Whole chunks are read until either is reached.
#[derive(Clone, Copy, Debug)]
pub struct Amount {
    pub entries: usize,
    pub bytes: usize,
}

#[derive(Clone, Debug)]
pub struct Listing {
    pub coverage: Coverage,
    pub order: Order,
    pub after: Option<RunId>,
    pub limit: usize,
}

impl RunWrite {
    pub fn new(run: Run) -> Self {
        Self {
            before: run.clone(),
            after: run,
            chunks: Vec::new(),
            records: Vec::new(),
            snapshots: Vec::new(),
            timers: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
            && self.records.is_empty()
            && self.snapshots.is_empty()
            && self.timers.is_empty()
            && self.before == self.after
    }

    /// Whether a follower or a listing could tell the difference.
    pub fn is_news(&self) -> bool {
        let shown = |run: &Run| (run.head, run.generation(), run.state.exists, run.state.floor);
        shown(&self.before) != shown(&self.after)
    }
}

impl Timer {
    pub const ALL: [Self; 3] = [Self::Lease, Self::Sweep, Self::Closed];
}

impl Amount {
    pub const NOTHING: Self = Self { entries: 0, bytes: 0 };
}

impl Window {
    /// A run at its head.
    pub fn empty(run: Run) -> Self {
        Self { before: run.head_stamp(), run, chunks: VecDeque::new() }
    }

    /// The chunks that hold entries after `after`.
    pub fn chunks_after(&self, after: Seq) -> impl Iterator<Item = &Chunk> {
        self.chunks.range(self.chunks.partition_point(|chunk| chunk.last <= after)..)
    }

    /// Entry `seq`, with its time if this window knows it.
    pub fn stamp(&self, seq: Seq) -> Stamp {
        let known =
            [self.before, self.run.head_stamp(), self.run.state.floor].into_iter().find(|stamp| stamp.seq == seq);
        let chunk = || self.chunks_after(seq.minus(1)).next().filter(|chunk| chunk.first <= seq);
        known.unwrap_or_else(|| Stamp { seq, at_ms: chunk().map(|chunk| chunk.at_ms) })
    }
}
