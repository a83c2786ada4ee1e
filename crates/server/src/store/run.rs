//! A run's row, and which of the things stored under it still count.
//!
//! Rewinding, compacting and deleting change only this row, and so take effect at once whatever the run's size. Every
//! chunk, record and snapshot carries the generation that wrote it, and the row says how much of each generation stands.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wakeline_protocol::{Cursor, Generation, RunId, RunInfo, Seq, WorkspaceId};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RunKey {
    pub workspace: WorkspaceId,
    pub run_id: RunId,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub key: RunKey,
    /// The store's own name for the run. `None` until its first commit.
    pub number: Option<i64>,
    pub head: Seq,
    pub created_at_ms: u64,
    /// The time of entry `head`.
    pub updated_at_ms: u64,
    pub state: Arc<State>,
}

/// What an ordinary append leaves as it is. It is stored as JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct State {
    /// False before the first write, and after a deletion.
    #[serde(skip_serializing_if = "is_default")]
    pub exists: bool,
    /// The rewinds that shape the history that stands, with rising generations and boundaries.
    #[serde(skip_serializing_if = "is_default")]
    pub forks: Vec<Fork>,
    /// Earlier generations were deleted.
    #[serde(skip_serializing_if = "is_default")]
    pub born: Generation,
    /// The last entry that was compacted away.
    #[serde(skip_serializing_if = "is_default")]
    pub floor: Stamp,
    /// Whether entry `head` closed the run.
    #[serde(skip_serializing_if = "is_default")]
    pub closed: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub lease: Option<Lease>,
    #[serde(skip_serializing_if = "is_default")]
    pub status: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub health: Option<String>,
}

/// A generation, and the last entry that it kept of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fork {
    pub generation: Generation,
    pub after: Stamp,
}

/// An entry's number and time. Before the first entry there is no time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Stamp {
    pub seq: Seq,
    pub at_ms: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Lease {
    pub fence: String,
    pub expires_at_ms: u64,
    /// Whether its lapse has been journalled.
    pub stalled: bool,
}

impl Run {
    /// A run that nothing has been written to.
    pub fn new(key: RunKey) -> Self {
        Self { key, number: None, head: Seq::START, created_at_ms: 0, updated_at_ms: 0, state: Arc::default() }
    }

    pub fn generation(&self) -> Generation {
        self.state.forks.last().map(|fork| fork.generation).unwrap_or_default()
    }

    pub fn head_stamp(&self) -> Stamp {
        Stamp { seq: self.head, at_ms: (self.head != Seq::START).then_some(self.updated_at_ms) }
    }

    pub fn cursor(&self, after: Stamp) -> Cursor {
        Cursor {
            run_id: self.key.run_id.clone(),
            after_seq: after.seq,
            generation: Some(self.generation()),
            at_ms: after.at_ms,
        }
    }

    pub fn info(&self) -> RunInfo {
        RunInfo {
            run_id: self.key.run_id.clone(),
            head_seq: self.head,
            generation: self.generation(),
            closed: self.state.closed,
            status: self.state.status.clone(),
            health: self.state.health.clone(),
            created_at_ms: self.created_at_ms,
            updated_at_ms: self.updated_at_ms,
        }
    }

    /// The last entry of an earlier generation's history that still stands. `None` for the current generation.
    pub fn boundary(&self, generation: Generation) -> Option<Stamp> {
        let forks = &self.state.forks;
        forks.get(forks.partition_point(|fork| fork.generation <= generation)).map(|fork| fork.after)
    }

    /// Whether something that `generation` wrote as of `seq` is part of the run's history.
    pub fn stands(&self, generation: Generation, seq: Seq) -> bool {
        generation >= self.state.born && self.boundary(generation).is_none_or(|boundary| seq <= boundary.seq)
    }

    /// The generation that wrote entry `seq` of the history that stands.
    pub fn author_of(&self, seq: Seq) -> Generation {
        let forks = &self.state.forks;
        forks[..forks.partition_point(|fork| fork.after.seq < seq)]
            .last()
            .map(|fork| fork.generation)
            .unwrap_or_default()
    }

    /// Through which entry a generation's chunks are compacted away. What a rewind set aside is beyond it, and is kept.
    pub fn erased_through(&self, generation: Generation) -> Seq {
        let floor = self.state.floor.seq;
        self.boundary(generation).map_or(floor, |boundary| boundary.seq.min(floor))
    }

    /// Becomes `later`, a later state of the same run, without copying what has not changed.
    pub fn update(&mut self, later: &Self) {
        (self.number, self.head) = (later.number, later.head);
        (self.created_at_ms, self.updated_at_ms) = (later.created_at_ms, later.updated_at_ms);
        if !Arc::ptr_eq(&self.state, &later.state) {
            self.state = later.state.clone();
        }
    }

    /// Begins a new generation after `boundary`.
    pub fn fork(&mut self, boundary: Stamp) {
        let generation = Generation(self.generation().0 + 1);
        let forks = &mut Arc::make_mut(&mut self.state).forks;
        forks.retain(|fork| fork.after.seq < boundary.seq);
        forks.push(Fork { generation, after: boundary });
        (self.head, self.updated_at_ms) = (boundary.seq, boundary.at_ms.unwrap_or(self.created_at_ms));
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
