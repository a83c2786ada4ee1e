//! What a subscription does when a run's history has changed under it. Nothing moves until the consumer has rebuilt its
//! state and said where that reaches, and a refusal that keeps coming back is final, so nothing loops.

use alloc::{collections::VecDeque, format, vec::Vec};

use super::map::Map;
use crate::{Cursor, Error, Result, RunId, RunRefusal, Seq};

/// The consumer's answer to [`super::Output::Interrupted`].
pub enum Recovery {
    /// It has rebuilt its state. After a rewind it need not give a cursor: the default is the last entry that still stands.
    Resume(Option<Cursor>),
    /// Go on without this run.
    Leave,
}

#[derive(Default)]
pub struct Recoveries {
    /// In the order that the consumer is told of them.
    waiting: VecDeque<RunRefusal>,
    /// The refusals that each run has recovered from since it last made progress.
    fruitless: Map<RunId, Vec<Error>>,
    pub left_runs: Vec<RunId>,
}

impl Recoveries {
    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn push(&mut self, refusal: RunRefusal) -> Result<()> {
        let mut earlier = self.fruitless.remove(&refusal.run_id).unwrap_or_default();
        // A restore in the midst of a recovery leads back to the same refusal once, by way of another.
        if earlier.last() == Some(&refusal.error) || earlier.iter().filter(|&error| *error == refusal.error).count() > 1
        {
            return Err(failed(refusal.error, "recovering led back to the same refusal"));
        }
        earlier.push(refusal.error.clone());
        self.fruitless.insert(refusal.run_id.clone(), earlier);
        self.waiting.push_back(refusal);
        Ok(())
    }

    pub fn handle_progress(&mut self, run_id: &RunId) {
        self.fruitless.remove(run_id);
    }

    pub fn handle_tail(&mut self) {
        self.fruitless = Map::default();
    }

    /// Settles the oldest refusal, and returns the run's new cursor if it goes on. `reached` gives its old one.
    pub fn settle(
        &mut self,
        recovery: Recovery,
        reached: impl FnOnce(&RunId) -> Option<Cursor>,
    ) -> Result<Option<Cursor>> {
        let Some(RunRefusal { run_id, error }) = self.waiting.pop_front() else { return Ok(None) };
        let Recovery::Resume(given) = recovery else {
            self.left_runs.push(run_id);
            return Ok(None);
        };
        let (generation, least, cursor) = match (&error.resync, &error.rewind) {
            (Some(resync), _) => (resync.generation, resync.checkpoint_seq, given),
            (_, Some(rewind)) => {
                let boundary = Cursor {
                    run_id: run_id.clone(),
                    after_seq: rewind.after_seq,
                    generation: None,
                    at_ms: error.at_ms,
                };
                let reached = reached(&run_id).unwrap_or_else(|| Cursor::start(run_id.clone()));
                let standing = if reached.after_seq < rewind.after_seq {
                    Cursor { generation: None, ..reached }
                } else {
                    boundary
                };
                (rewind.generation, Seq::START, given.or(Some(standing)))
            }
            _ => return Err(error),
        };
        match cursor {
            Some(cursor)
                if cursor.run_id == run_id
                    && cursor.after_seq >= least
                    && cursor.generation.is_none_or(|own| own >= generation) =>
            {
                Ok(Some(Cursor { generation: cursor.generation.or(Some(generation)), ..cursor }))
            }
            _ => Err(failed(
                error,
                &format!("recovering must give a cursor for the same run and generation, at or past {least}"),
            )),
        }
    }
}

fn failed(error: Error, why: &str) -> Error {
    Error { message: format!("{}; {why}", error.message), ..error }
}
