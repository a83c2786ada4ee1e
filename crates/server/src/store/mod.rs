//! Durable storage: runs, chunks of their entries, and keyed records. It knows no feature, and holds all the SQL.
//!
//! A commit is atomic and on disk when it returns. A read sees whole commits only, and every one that has returned.

mod chunk;
mod sqlite;
#[cfg(test)]
mod tests;

use std::{collections::VecDeque, sync::Arc};

use wakeline_protocol::{Coverage, Generation, RunId, RunInfo, Seq, WorkspaceId, requests::Order};

pub use self::{
    chunk::{Chunk, ChunkBody, ChunkBuilder},
    sqlite::{Database, Reader, Transaction, Writer, open},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RunKey {
    pub workspace: WorkspaceId,
    pub run_id: RunId,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub key: RunKey,
    /// The store's own name for the run, in order of creation. `None` until its first commit.
    pub number: Option<i64>,
    pub generation: Generation,
    pub head: Seq,
    pub summary: Summary,
    pub created_at_ms: u64,
    /// The time of entry `head`.
    pub updated_at_ms: u64,
}

/// What a listing shows of a run's entries.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub status: Option<Arc<str>>,
    pub health: Option<Arc<str>>,
}

/// A value kept under a key within a run, and the entry whose commit wrote it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub generation: Generation,
    pub seq: Seq,
    pub value: Vec<u8>,
}

/// All that one commit does to one run.
#[derive(Debug)]
pub struct RunWrite {
    pub before: Run,
    pub after: Run,
    pub chunks: Vec<Chunk>,
    pub records: Vec<(Vec<u8>, Record)>,
}

/// A run, and some consecutive chunks of it.
#[derive(Clone, Debug)]
pub struct Window {
    pub run: Run,
    /// The time of the entry just before the first chunk, where a reader's cursor may be.
    pub before_at_ms: Option<u64>,
    pub chunks: VecDeque<Chunk>,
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

impl Run {
    /// A run that nothing has been written to.
    pub fn new(key: RunKey, now_ms: u64) -> Self {
        Self {
            key,
            number: None,
            generation: Generation::default(),
            head: Seq::START,
            summary: Summary::default(),
            created_at_ms: now_ms,
            updated_at_ms: now_ms,
        }
    }

    pub fn info(&self) -> RunInfo {
        RunInfo {
            run_id: self.key.run_id.clone(),
            head_seq: self.head,
            generation: self.generation,
            closed: false,
            status: self.summary.status.as_deref().map(String::from),
            health: self.summary.health.as_deref().map(String::from),
            created_at_ms: self.created_at_ms,
            updated_at_ms: self.updated_at_ms,
        }
    }
}

impl Summary {
    /// Takes each field that `later` has.
    pub fn update(&mut self, later: Self) {
        *self = Self { status: later.status.or(self.status.take()), health: later.health.or(self.health.take()) };
    }
}

impl Window {
    /// The chunks that hold entries after `after`.
    pub fn chunks_after(&self, after: Seq) -> impl Iterator<Item = &Chunk> {
        self.chunks.range(self.chunks.partition_point(|chunk| chunk.last <= after)..)
    }

    /// The time of entry `seq`, if this window knows it.
    pub fn time_of(&self, seq: Seq) -> Option<u64> {
        if seq == self.run.head {
            return Some(self.run.updated_at_ms);
        }
        match self.chunks_after(seq.minus(1)).next()? {
            chunk if chunk.first <= seq => Some(chunk.at_ms),
            chunk => self.before_at_ms.filter(|_| chunk.first == seq.next()),
        }
    }
}
