//! Which runs changed lately, for keeping a listing live. Each run appears once, as it is now. Whoever asks about a time
//! that this no longer reaches, or about another server's, is told to list again.

use std::time::Instant;

use hashlink::LinkedHashMap;
use wakeline_protocol::{Coverage, requests::RunChanges};

use crate::store::{Run, RunKey};

const MOST_RUNS: usize = 8_192;

pub struct Changes {
    /// Tells this server's stamps from another's.
    epoch: u64,
    started: Instant,
    /// Stamps rise, and are times and not counts: a count would tell one workspace how busy the others are.
    last_stamp: u64,
    forgotten_through: u64,
    /// The least recently changed first.
    runs: LinkedHashMap<RunKey, (u64, Run)>,
}

impl Default for Changes {
    fn default() -> Self {
        let epoch = u64::from_le_bytes(crate::random::bytes());
        Self { epoch, started: Instant::now(), last_stamp: 0, forgotten_through: 0, runs: LinkedHashMap::new() }
    }
}

impl Changes {
    pub fn record<'a>(&mut self, runs: impl Iterator<Item = &'a Run>) {
        let stamp = self.stamp();
        for run in runs {
            match self.runs.to_back(&run.key) {
                Some((known_stamp, known)) => {
                    *known_stamp = stamp;
                    known.update(run);
                }
                None => _ = self.runs.insert(run.key.clone(), (stamp, run.clone())),
            }
        }
        while self.runs.len() > MOST_RUNS
            && let Some((_, (stamp, _))) = self.runs.pop_front()
        {
            self.forgotten_through = stamp;
        }
    }

    pub fn since(&mut self, coverage: &Coverage, after: Option<&str>, limit: usize) -> RunChanges {
        let epoch = format!("{:x}-", self.epoch);
        let after = after
            .and_then(|after| after.strip_prefix(&epoch)?.parse().ok())
            .filter(|&after| after >= self.forgotten_through);
        let runs = after.and_then(|after: u64| {
            let changed = self.runs.values().rev().take_while(|(stamp, _)| *stamp > after).map(|(_, run)| run);
            let covered =
                changed.filter(|run| run.key.workspace == coverage.workspace && coverage.contains(&run.key.run_id));
            // A deletion lets another run into a listing that has a limit, so the list is read again.
            covered.take(limit + 1).map(|run| run.state.exists.then(|| run.info())).collect::<Option<Vec<_>>>()
        });
        let runs = runs.filter(|runs| runs.len() <= limit);
        RunChanges { relist: runs.is_none(), runs: runs.unwrap_or_default(), next: format!("{epoch}{}", self.stamp()) }
    }

    fn stamp(&mut self) -> u64 {
        self.last_stamp = (self.started.elapsed().as_micros() as u64).max(self.last_stamp + 1);
        self.last_stamp
    }
}
