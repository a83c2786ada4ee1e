//! What a write is, and what it may do. Rules are written here once, whatever the database.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use wakeline_protocol::{Result, Seq};

use super::{Entries, entries::Field};
use crate::store::{self, Chunk, Record, Run, RunKey, RunWrite, Snapshot, SnapshotMark, Stamp, State, Timer};

/// One write. Many share a commit; each sees those before it, and one that refuses leaves nothing behind.
pub trait Op: Send + 'static {
    type Reply: Send;

    /// The memory that it holds while it waits.
    fn bytes(&self) -> usize;

    /// Names every run that it may write, so that all can be locked before anything is read.
    fn needs<'a>(&'a self, needs: &mut Needs<'a>);

    fn apply(&self, tx: &mut Tx) -> impl Future<Output = Result<Self::Reply>>;
}

#[derive(Default)]
pub struct Needs<'a> {
    runs: Vec<&'a RunKey>,
}

impl<'a> Needs<'a> {
    pub fn run(&mut self, key: &'a RunKey) {
        self.runs.push(key);
    }
}

/// The open transaction, with its writes buffered until the commit.
pub struct Tx<'a> {
    store: store::Transaction<'a>,
    pub now_ms: u64,
    slots: HashMap<RunKey, usize>,
    writes: Vec<RunWrite>,
    /// How to take back what the current op has done.
    undo: Vec<Undo>,
}

/// A run that the transaction holds.
#[derive(Clone, Copy)]
pub struct Slot(usize);

struct Undo {
    slot: usize,
    run: Run,
    /// Of the chunks, records, snapshots and timers.
    lengths: [usize; 4],
}

impl<'a> Tx<'a> {
    pub(super) async fn begin(mut store: store::Transaction<'a>, needs: Needs<'_>, now_ms: u64) -> Result<Self> {
        let (mut slots, mut writes) = (HashMap::default(), Vec::with_capacity(needs.runs.len()));
        slots.reserve(needs.runs.len());
        for key in needs.runs {
            if let std::collections::hash_map::Entry::Vacant(slot) = slots.entry(key.clone()) {
                slot.insert(writes.len());
                writes.push(RunWrite::new(store.run(key).await?.unwrap_or_else(|| Run::new(key.clone()))));
            }
        }
        Ok(Self { store, now_ms, slots, writes, undo: Vec::new() })
    }

    /// A transaction over one run, for a program that has the database to itself.
    pub async fn for_run(store: store::Transaction<'a>, key: &RunKey, now_ms: u64) -> Result<(Self, Slot)> {
        Ok((Self::begin(store, Needs { runs: vec![key] }, now_ms).await?, Slot(0)))
    }

    /// Finds a run that [`Op::needs`] named. One that does not exist is empty.
    pub fn slot(&self, key: &RunKey) -> Slot {
        Slot(*self.slots.get(key).expect("an op names the runs that it needs"))
    }

    pub fn run(&self, Slot(slot): Slot) -> &Run {
        &self.writes[slot].after
    }

    /// Changes the run's state, and creates the run if it does not exist.
    pub fn state(&mut self, slot: Slot) -> &mut State {
        let now_ms = self.now_ms;
        let run = &mut self.change(slot).after;
        if !run.state.exists {
            (run.created_at_ms, run.updated_at_ms) = (now_ms, now_ms);
        }
        let state = Arc::make_mut(&mut run.state);
        state.exists = true;
        state
    }

    /// An entry of the run, from its floor to its head.
    pub async fn stamp(&mut self, Slot(slot): Slot, seq: Seq) -> Result<Stamp> {
        let RunWrite { before, after, chunks, .. } = &self.writes[slot];
        if seq == after.state.floor.seq {
            return Ok(after.state.floor);
        }
        match chunks
            .iter()
            .rfind(|chunk| (chunk.first..=chunk.last).contains(&seq) && after.stands(chunk.generation, seq))
        {
            Some(chunk) => Ok(Stamp { seq, at_ms: Some(chunk.at_ms) }),
            None => self.store.stamp(before, seq).await,
        }
    }

    /// Numbers the entries after the run's head, and returns the first number.
    pub fn append(&mut self, slot: Slot, entries: &Entries) -> Seq {
        if !self.run(slot).state.exists {
            self.state(slot);
        }
        let at_ms = self.now_ms;
        let RunWrite { after: run, chunks, records, .. } = self.change(slot);
        let (generation, first) = (run.generation(), run.head.next());
        for (body, count) in &entries.bodies {
            chunks.push(Chunk {
                generation,
                first: run.head.next(),
                last: run.head.plus(*count),
                at_ms,
                body: body.clone(),
            });
            run.head = run.head.plus(*count);
        }
        run.updated_at_ms = at_ms;
        // Each change is also a record, so that a rewind can find what the field was at any entry.
        for (index, field, value) in &entries.summary {
            if field.of(Arc::make_mut(&mut run.state)).replace(value.clone()).as_ref() != Some(value) {
                records.push((
                    field.name().into(),
                    Record { generation, seq: first.plus(*index), value: value.clone().into() },
                ));
            }
        }
        first
    }

    /// Sets aside all that came after `boundary`, and begins a new generation there.
    pub async fn fork(&mut self, slot: Slot, boundary: Stamp) -> Result<()> {
        self.change(slot).after.fork(boundary);
        for field in Field::ALL {
            let value = self
                .record(slot, field.name().as_bytes())
                .await?
                .map(|record| String::from_utf8_lossy(&record.value).into());
            *field.of(self.state(slot)) = value;
        }
        Ok(())
    }

    /// Leaves of the run only its generation, so that cursors into it can be told.
    pub fn delete(&mut self, slot: Slot) {
        let run = &mut self.change(slot).after;
        run.fork(Stamp::default());
        run.state = Arc::new(State { forks: run.state.forks.clone(), born: run.generation(), ..State::default() });
    }

    /// The newest record under `key` that still stands.
    pub async fn record(&mut self, Slot(slot): Slot, key: &[u8]) -> Result<Option<Record>> {
        let RunWrite { after, records, .. } = &self.writes[slot];
        match records.iter().rfind(|(written, record)| written == key && after.stands(record.generation, record.seq)) {
            Some((_, record)) => Ok(Some(record.clone())),
            None => self.store.record(after, key).await,
        }
    }

    /// Keeps `value` under `key`, as of the run's head.
    pub fn put_record(&mut self, slot: Slot, key: Vec<u8>, value: Vec<u8>) {
        let RunWrite { after: run, records, .. } = self.change(slot);
        records.push((key, Record { generation: run.generation(), seq: run.head, value }));
    }

    /// The snapshots that still stand, by name.
    pub async fn snapshots(&mut self, Slot(slot): Slot) -> Result<BTreeMap<String, SnapshotMark>> {
        let RunWrite { after, snapshots, .. } = &self.writes[slot];
        let mut marks = BTreeMap::from_iter(self.store.snapshots(after).await?);
        for (name, snapshot) in snapshots {
            marks.remove(name);
            marks.extend(snapshot.as_ref().map(|snapshot| (name.clone(), snapshot.mark)));
        }
        marks.retain(|_, mark| after.stands(mark.generation, mark.through.seq));
        Ok(marks)
    }

    pub fn set_snapshot(&mut self, slot: Slot, name: &str, snapshot: Option<Snapshot>) {
        self.change(slot).snapshots.push((name.into(), snapshot));
    }

    pub fn set_timer(&mut self, slot: Slot, kind: Timer, due_at_ms: Option<u64>) {
        self.change(slot).timers.push((kind, due_at_ms));
    }

    /// Erases a bounded part of what no longer counts, and says whether that was the last of it.
    pub async fn sweep(&mut self, Slot(slot): Slot) -> Result<bool> {
        // It goes by what is committed, since an op that refuses cannot take this back.
        let RunWrite { before, after, .. } = &self.writes[slot];
        let is_current = (before.generation(), before.state.floor) == (after.generation(), after.state.floor);
        Ok(self.store.sweep(before).await? && is_current)
    }

    pub(super) async fn apply<O: Op>(&mut self, op: &O) -> Result<O::Reply> {
        let outcome = op.apply(self).await;
        while let Some(Undo { slot, run, lengths: [chunks, records, snapshots, timers] }) = self.undo.pop() {
            if outcome.is_err() {
                let write = &mut self.writes[slot];
                write.after = run;
                write.chunks.truncate(chunks);
                write.records.truncate(records);
                write.snapshots.truncate(snapshots);
                write.timers.truncate(timers);
            }
        }
        outcome
    }

    /// Returns what was written, once it is on disk.
    pub async fn commit(mut self) -> Result<Vec<RunWrite>> {
        self.writes.retain(|write| !write.is_empty());
        self.store.commit(&mut self.writes).await?;
        Ok(self.writes)
    }

    fn change(&mut self, Slot(slot): Slot) -> &mut RunWrite {
        let write = &mut self.writes[slot];
        if self.undo.last().is_none_or(|undo| undo.slot != slot) {
            let lengths = [write.chunks.len(), write.records.len(), write.snapshots.len(), write.timers.len()];
            self.undo.push(Undo { slot, run: write.after.clone(), lengths });
        }
        write
    }
}
