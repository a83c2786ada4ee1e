//! Finding where a subscription with `last` or `from` starts, by reading backwards from the run's end. The entries that
//! this reads are only counted: a page may hold fewer than were asked for, so the subscription delivers them itself.

use super::{
    call::{Call, Params},
    document::decoded,
};
use crate::{Cursor, PageHead, Result, RunId, Seq, Types, requests::ReadRun};

pub struct Opening {
    run_id: RunId,
    /// With these, counting takes reading; without, subtraction.
    types: Option<Types>,
    before_seq: Seq,
    left: usize,
}

impl Opening {
    pub fn last(run_id: RunId, count: usize, types: Option<Types>) -> Self {
        Self { run_id, types, before_seq: Seq::END, left: count }
    }

    pub fn earliest(run_id: RunId) -> Self {
        Self { before_seq: Seq::START, ..Self::last(run_id, 0, None) }
    }

    pub fn call(&self, page_entries: usize) -> Call {
        let params = Params::default().text("runId", self.run_id.as_str()).number("beforeSeq", self.before_seq.get());
        let params = match &self.types {
            Some(Types(types)) => {
                params.text("types", &types.join(",")).number("limit", self.left.min(page_entries) as i64)
            }
            None => params.number("limit", 1),
        };
        Call::new::<ReadRun>(params, None)
    }

    /// Takes a page of so many entries. Returns the start, once that is known.
    pub fn handle_page(&mut self, head: &PageHead, entries: usize) -> Result<Option<Cursor>> {
        let (end, floor) =
            (decoded(head.cursors.first().filter(|end| end.run_id == self.run_id))?, decoded(head.floor_seq)?);
        let after_seq = match head.before_seq {
            _ if self.types.is_none() => end.after_seq.minus(self.left).max(floor),
            None => floor,
            Some(before_seq) if entries >= self.left => before_seq.minus(1),
            Some(before_seq) => {
                (self.before_seq, self.left) =
                    (decoded(Some(before_seq).filter(|&seq| seq < self.before_seq))?, self.left - entries);
                return Ok(None);
            }
        };
        Ok(Some(Cursor { after_seq, at_ms: end.at_ms.filter(|_| after_seq == end.after_seq), ..end.clone() }))
    }
}
