//! Checks that a database's contents, or an export's, make whole runs: every entry from the floor to the head, once.

use anyhow::{Context, Result, ensure};
use wakeline_protocol::{Generation, Seq};

use crate::store::{Item, Run, Stamp};

#[derive(Default)]
pub struct Audit {
    pub totals: Totals,
    /// The current run, and its last standing entry so far.
    run: Option<(Run, Stamp)>,
    last_chunk: Option<(Generation, Seq)>,
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub runs: u64,
    pub entries: u64,
    pub bytes: u64,
}

impl Audit {
    pub fn take(&mut self, item: &Item) -> Result<()> {
        if let Item::Run(run) = item {
            self.finish()?;
            let rises = run.state.forks.is_sorted_by(|a, b| a.generation < b.generation && a.after.seq < b.after.seq);
            let is_within = run
                .state
                .forks
                .iter()
                .map(|fork| fork.after)
                .chain([run.state.floor])
                .all(|stamp| stamp.seq <= run.head);
            ensure!(
                rises && is_within && run.state.born <= run.generation(),
                "its rewinds and its floor do not fit its head"
            );
            self.totals.runs += u64::from(run.state.exists && !run.key.workspace.as_str().is_empty());
            (self.run, self.last_chunk) = (Some((run.clone(), run.state.floor)), None);
        }
        let (run, reached) = self.run.as_mut().context("this belongs to no run")?;
        let is_possible = |generation: Generation, seq: Seq| {
            generation <= run.generation() && run.stands(generation, seq) && seq <= run.head
        };
        match item {
            Item::Run(_) | Item::Timer(..) => {}
            Item::Record(_, record) => {
                ensure!(is_possible(record.generation, record.seq), "a record is from beyond the run's history")
            }
            Item::Snapshot(name, snapshot) => {
                ensure!(
                    is_possible(snapshot.mark.generation, snapshot.mark.through.seq),
                    "{name} is from beyond the run's history"
                );
                self.totals.bytes += snapshot.state.len() as u64;
            }
            Item::Chunk(chunk) => {
                let is_next = |(generation, last): (Generation, Seq)| {
                    generation < chunk.generation || (generation, last.next()) == (chunk.generation, chunk.first)
                };
                let is_in_order = self.last_chunk.replace((chunk.generation, chunk.last)).is_none_or(is_next);
                ensure!(
                    is_in_order && chunk.first > Seq::START,
                    "entries are missing or repeated before {}",
                    chunk.first
                );
                ensure!(chunk.generation <= run.generation(), "entry {} is from beyond the run's history", chunk.first);
                ensure!(
                    chunk.body.lines().count() == chunk.last.since(chunk.first.minus(1)),
                    "the chunk at {} is damaged",
                    chunk.first
                );
                if run.stands(chunk.generation, chunk.first) {
                    let is_expected =
                        chunk.first == reached.seq.next() && run.author_of(chunk.first) == chunk.generation;
                    ensure!(is_expected, "entries are missing or repeated after {}", reached.seq);
                    let seq =
                        run.boundary(chunk.generation).map_or(chunk.last, |boundary| boundary.seq.min(chunk.last));
                    self.totals.entries +=
                        seq.since(reached.seq) as u64 * u64::from(!run.key.workspace.as_str().is_empty());
                    *reached = Stamp { seq, at_ms: Some(chunk.at_ms) };
                }
                self.totals.bytes += chunk.body.as_stored().len() as u64;
            }
        }
        Ok(())
    }

    /// Checks that the last run is whole.
    pub fn finish(&mut self) -> Result<Totals> {
        if let Some((run, reached)) = self.run.take() {
            let (id, head) = (run.key.run_id.as_str(), run.head);
            ensure!(
                reached == run.head_stamp(),
                "the entries of run {id:?} end at {}, and do not match its head, {head}",
                reached.seq
            );
        }
        Ok(self.totals)
    }
}
