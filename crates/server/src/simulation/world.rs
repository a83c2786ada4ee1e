//! What the actors share: chance, the server, and the record by which the journal is judged.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    rc::Rc,
    time::Duration,
};

use wakeline_protocol::{Cursor, Entry, Page, RunId, Seq, requests::GetSnapshot};

use super::host::Host;
use crate::decode;

pub const PREFIX: &str = "run/";
pub const PROJECTION: &str = "all";

/// A run's whole history, one line an entry. It is also the state of its snapshots, so a resync can be judged too.
pub type History = Vec<String>;

pub struct World {
    chance: RefCell<fastrand::Rng>,
    pub host: Host,
    pub runs: Vec<RunId>,
    pub is_stormy: Cell<bool>,
    pub was_restored: Cell<bool>,
    pub was_reshaped: Cell<bool>,
    /// Each entry that a producer has taken, by its payload.
    pub written: RefCell<BTreeMap<u64, Written>>,
    pub tally: RefCell<Tally>,
}

pub struct Written {
    pub run_id: RunId,
    pub is_acknowledged: bool,
    /// A rewind, deletion or restore may have taken it.
    pub is_excused: bool,
}

/// How often each kind of thing happened, and a digest of when.
#[derive(Default, PartialEq)]
pub struct Tally {
    pub counts: BTreeMap<&'static str, u64>,
    trace: u64,
}

#[derive(serde::Deserialize)]
pub struct Snapshot {
    pub cursor: Cursor,
    pub state: History,
}

impl Tally {
    pub fn plus(mut self, other: Self) -> Self {
        other.counts.into_iter().for_each(|(event, count)| *self.counts.entry(event).or_default() += count);
        self
    }
}

impl World {
    pub fn new(seed: u64) -> Rc<Self> {
        Rc::new(Self {
            chance: fastrand::Rng::with_seed(seed).into(),
            host: Host::new(),
            runs: ["a", "b"].map(|name| RunId::new(&format!("{PREFIX}{name}")).unwrap()).into(),
            is_stormy: true.into(),
            was_restored: false.into(),
            was_reshaped: false.into(),
            written: RefCell::default(),
            tally: RefCell::default(),
        })
    }

    pub fn draw(&self, range: RangeInclusive<usize>) -> usize {
        self.chance.borrow_mut().usize(range)
    }

    pub fn one_in(&self, times: usize) -> bool {
        self.draw(1..=times) == 1
    }

    /// Whether a fault strikes.
    pub fn strikes(&self, one_in: usize) -> bool {
        self.is_stormy.get() && self.one_in(one_in)
    }

    pub fn any_run(&self) -> RunId {
        self.runs[self.draw(0..=self.runs.len() - 1)].clone()
    }

    pub fn pause(&self, most_ms: usize) -> tokio::time::Sleep {
        tokio::time::sleep(Duration::from_millis(self.draw(0..=most_ms) as u64))
    }

    pub fn count(&self, event: &'static str) {
        let tally = &mut *self.tally.borrow_mut();
        *tally.counts.entry(event).or_default() += 1;
        tally.trace = xxhash_rust::xxh3::xxh3_64_with_seed(event.as_bytes(), tally.trace ^ crate::clock::now_ms());
    }

    /// Ends the faults. A frame that was dropped shows only at the next, so every connection is made again.
    pub async fn calm_down(self: &Rc<Self>) {
        self.is_stormy.set(false);
        self.host.crash().await;
        self.host.start(self).await;
    }

    /// `None` if there is none, or the server is down.
    pub async fn snapshot(&self, run_id: &RunId) -> Option<Snapshot> {
        let request = GetSnapshot {
            run_id: run_id.clone(),
            projection: PROJECTION.into(),
            projection_version: 1,
            lineage_id: None,
            at_least_seq: None,
        };
        Some(
            serde_json::from_slice(&self.host.server()?.journal.snapshot(&self.host.owner, request).await.ok()?)
                .unwrap(),
        )
    }

    /// What the journal holds, and the cursor at its head. Reading from memory, this never lets another task run.
    pub async fn history(&self, run_id: &RunId) -> (History, Cursor) {
        let start = || Snapshot { cursor: Cursor::start(run_id.clone()), state: Vec::new() };
        let server = self.host.server().expect("the server is up");
        let Snapshot { mut cursor, state: mut history } = self.snapshot(run_id).await.unwrap_or_else(start);
        loop {
            let request = decode::query(&format!(
                "runId={run_id}&afterSeq={}&generation={}",
                cursor.after_seq,
                self.host.generation(run_id).await.0
            ))
            .unwrap();
            let Page { entries, head } =
                serde_json::from_slice(&server.reads.read_run(&self.host.owner, request).await.unwrap()).unwrap();
            entries.iter().for_each(|entry| extend(&mut history, entry));
            cursor = head.cursors[0].clone();
            if head.done {
                assert_eq!(history.len(), cursor.after_seq.since(Seq::START));
                return (history, cursor);
            }
        }
    }

    /// Every acknowledged entry is there, and none is there twice.
    pub async fn check_journal(&self) {
        for run_id in &self.runs {
            let acknowledged = self.written_to(run_id, |written| written.is_acknowledged && !written.is_excused);
            let mut present = BTreeSet::new();
            for line in self.history(run_id).await.0 {
                // Only a producer's first batch goes without a generation, and so may come again after a rewind.
                let may_repeat = self.was_reshaped.get() && line.contains(" batch 0 ");
                assert!(
                    number(&line).is_none_or(|number| present.insert(number)) || may_repeat,
                    "{line} is there twice"
                );
            }
            assert_eq!(
                acknowledged.iter().find(|number| !present.contains(number)),
                None,
                "an acknowledged entry of {run_id} is lost"
            );
        }
    }

    /// After something that takes entries away: those that are gone now are not missed.
    pub async fn excuse(&self, run_id: &RunId) {
        let present: BTreeSet<u64> = self.history(run_id).await.0.iter().filter_map(|line| number(line)).collect();
        for (number, written) in self.written.borrow_mut().iter_mut().filter(|(_, written)| written.run_id == *run_id) {
            written.is_excused = !present.contains(number);
        }
    }

    fn written_to(&self, run_id: &RunId, is_wanted: impl Fn(&Written) -> bool) -> Vec<u64> {
        self.written
            .borrow()
            .iter()
            .filter(|(_, written)| written.run_id == *run_id && is_wanted(written))
            .map(|(&number, _)| number)
            .collect()
    }
}

/// Adds the next entry, which must be the very next.
pub fn extend(history: &mut History, entry: &Entry) {
    assert_eq!(entry.seq.get(), history.len() as i64, "{} skips or repeats", entry.run_id);
    history.push(format!("{} batch {} {}", entry.emitted_at_ms, entry.source_seq.unwrap_or(0), entry.payload));
}

fn number(line: &str) -> Option<u64> {
    line.rsplit(' ').next()?.parse().ok()
}
