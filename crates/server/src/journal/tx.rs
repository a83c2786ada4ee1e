//! What a write is, and what it may do. Rules are written here once, whatever the database.

use foldhash::HashMap;
use wakeline_protocol::{Result, Seq};

use super::Entries;
use crate::store::{self, Chunk, Record, Run, RunKey, RunWrite};

/// One write. Many share a commit; each sees those before it, and one that refuses leaves nothing behind.
pub trait Op: Send + 'static {
    type Reply: Send;

    /// The memory that it holds while it waits.
    fn bytes(&self) -> usize;

    /// Names every run that it may write, so that all can be locked before anything is read.
    fn needs(&self, needs: &mut Needs);

    fn apply(&self, tx: &mut Tx) -> impl Future<Output = Result<Self::Reply>>;
}

#[derive(Default)]
pub struct Needs {
    runs: Vec<RunKey>,
}

impl Needs {
    pub fn run(&mut self, key: &RunKey) {
        self.runs.push(key.clone());
    }
}

/// The open transaction, with its writes buffered until the commit.
pub struct Tx<'a> {
    store: store::Transaction<'a>,
    now_ms: u64,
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
    chunks: usize,
    records: usize,
}

impl<'a> Tx<'a> {
    pub(super) async fn begin(mut store: store::Transaction<'a>, needs: Needs, now_ms: u64) -> Result<Self> {
        let (mut slots, mut writes) = (HashMap::default(), Vec::with_capacity(needs.runs.len()));
        slots.reserve(needs.runs.len());
        for key in needs.runs {
            if let std::collections::hash_map::Entry::Vacant(slot) = slots.entry(key) {
                let run = store.run(slot.key()).await?.unwrap_or_else(|| Run::new(slot.key().clone(), now_ms));
                slot.insert(writes.len());
                writes.push(RunWrite { before: run.clone(), after: run, chunks: Vec::new(), records: Vec::new() });
            }
        }
        Ok(Self { store, now_ms, slots, writes, undo: Vec::new() })
    }

    /// Finds a run that [`Op::needs`] named. One that does not exist is empty, and the first write creates it.
    pub fn slot(&self, key: &RunKey) -> Slot {
        Slot(*self.slots.get(key).expect("an op names the runs that it needs"))
    }

    pub fn run(&self, Slot(slot): Slot) -> &Run {
        &self.writes[slot].after
    }

    pub async fn record(&mut self, Slot(slot): Slot, key: &[u8]) -> Result<Option<Record>> {
        let write = &self.writes[slot];
        match write.records.iter().rfind(|(written, _)| written == key) {
            Some((_, record)) => Ok(Some(record.clone())),
            None => self.store.record(&write.before, key).await,
        }
    }

    /// Numbers the entries after the run's head, and returns the first number.
    pub fn append(&mut self, slot: Slot, entries: &Entries) -> Seq {
        let at_ms = self.now_ms;
        let RunWrite { after: run, chunks, .. } = self.change(slot);
        let first = run.head.next();
        for (body, count) in &entries.bodies {
            chunks.push(Chunk { first: run.head.next(), last: run.head.plus(*count), at_ms, body: body.clone() });
            run.head = run.head.plus(*count);
        }
        run.updated_at_ms = at_ms;
        run.summary.update(entries.summary.clone());
        first
    }

    /// Keeps `value` under `key`, as of the run's head.
    pub fn put_record(&mut self, slot: Slot, key: Vec<u8>, value: Vec<u8>) {
        let RunWrite { after: run, records, .. } = self.change(slot);
        records.push((key, Record { generation: run.generation, seq: run.head, value }));
    }

    pub(super) async fn apply<O: Op>(&mut self, op: &O) -> Result<O::Reply> {
        let outcome = op.apply(self).await;
        while let Some(undo) = self.undo.pop() {
            if outcome.is_err() {
                let write = &mut self.writes[undo.slot];
                write.after = undo.run;
                write.chunks.truncate(undo.chunks);
                write.records.truncate(undo.records);
            }
        }
        outcome
    }

    /// Returns what was written, once it is on disk.
    pub(super) async fn commit(mut self) -> Result<Vec<RunWrite>> {
        self.writes.retain(|write| !write.chunks.is_empty() || !write.records.is_empty());
        self.store.commit(&mut self.writes).await?;
        Ok(self.writes)
    }

    fn change(&mut self, Slot(slot): Slot) -> &mut RunWrite {
        let write = &mut self.writes[slot];
        if self.undo.last().is_none_or(|undo| undo.slot != slot) {
            self.undo.push(Undo {
                slot,
                run: write.after.clone(),
                chunks: write.chunks.len(),
                records: write.records.len(),
            });
        }
        write
    }
}
