//! One subscription's place in its runs. A frame or page is checked whole before any of it counts, and one that fails
//! moves nothing.
//!
//! Three positions follow each other: `received`, where the server resumes; `delivered`, which moves as entries are
//! handed to the consumer; and `applied`, which moves once the consumer has dealt with them.

use alloc::{collections::VecDeque, vec, vec::Vec};

use serde::Serialize;

use super::{document::Mark, map::Map};
use crate::{Code, Cursor, Error, PageHead, Result, RunId, Scope, Seq, socket::FrameHead};

pub struct Follower {
    scope: Scope,
    /// With a filter, entries may skip numbers.
    is_filtered: bool,
    received: Cursors,
    delivered: Position,
    applied: Position,
    /// Whether the consumer reports what it has applied.
    applies: bool,
    /// Received and not yet consumed.
    batches: VecDeque<Batch>,
    buffered_bytes: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Progress {
    pub delivered: Vec<Cursor>,
    pub applied: Vec<Cursor>,
}

/// The size of a frame or page, and the stream whose credit it used, if any.
#[derive(Clone, Copy)]
pub struct Receipt {
    pub bytes: usize,
    pub stream: Option<u32>,
}

struct Batch {
    marks: Vec<Mark>,
    /// Where each run stands after the batch.
    cursors: Vec<Cursor>,
    /// A run that no longer has a cursor after it.
    forgotten: Option<RunId>,
    receipt: Receipt,
}

struct Position {
    cursors: Cursors,
    batch: usize,
    entry: usize,
}

/// At most one cursor for each run.
#[derive(Clone, Default)]
pub struct Cursors(Map<RunId, Cursor>);

impl Follower {
    pub fn new(scope: Scope, start: Vec<Cursor>, is_filtered: bool, applies: bool) -> Result<Self> {
        let mut received = Cursors::default();
        for cursor in start {
            if !scope.contains(&cursor.run_id) || received.set(cursor).is_some() {
                return Err(Error::invalid("each cursor is for a different run within the scope").at("cursors"));
            }
        }
        let position = || Position { cursors: received.clone(), batch: 0, entry: 0 };
        let (delivered, applied) = (position(), position());
        Ok(Self {
            scope,
            is_filtered,
            received,
            delivered,
            applied,
            applies,
            batches: VecDeque::new(),
            buffered_bytes: 0,
        })
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    pub fn received(&self) -> &Cursors {
        &self.received
    }

    pub fn delivered(&self) -> &Cursors {
        &self.delivered.cursors
    }

    /// What the consumer has applied, if it reports that.
    pub fn applied(&self) -> Option<&Cursors> {
        self.applies.then_some(&self.applied.cursors)
    }

    pub fn progress(&self) -> Progress {
        Progress { delivered: self.delivered.cursors.to_vec(), applied: self.applied.cursors.to_vec() }
    }

    pub fn buffered_bytes(&self) -> usize {
        self.buffered_bytes
    }

    /// Takes a live frame. Returns how many of its first entries were received before and must not be delivered.
    pub fn handle_frame(&mut self, head: FrameHead, mut marks: Vec<Mark>, receipt: Receipt) -> Result<usize> {
        let FrameHead { from_seq, to_seq, cursor, .. } = head;
        let after_seq = self.check_cursor(&cursor)?;
        if from_seq == Seq::START || from_seq > to_seq || to_seq != cursor.after_seq {
            return Err(Error::violation("a frame's interval and cursor disagree"));
        }
        let mut cursors = vec![cursor];
        self.check_marks(&marks, &cursors, vec![from_seq.minus(1)])?;
        if from_seq > after_seq.next() {
            return Err(gap());
        }
        let repeated = marks.partition_point(|mark| mark.seq <= after_seq);
        marks.drain(..repeated);
        if to_seq <= after_seq {
            cursors.clear();
        }
        self.push(Batch { marks, cursors, forgotten: None, receipt });
        Ok(repeated)
    }

    /// Takes the answer to a read from [`Self::received`].
    pub fn handle_page(&mut self, head: &PageHead, marks: Vec<Mark>, receipt: Receipt) -> Result<()> {
        let (mut before, mut seen, mut has_moved) = (Vec::new(), Cursors::default(), false);
        for cursor in &head.cursors {
            let after_seq = self.check_cursor(cursor)?;
            if cursor.after_seq < after_seq || seen.set(cursor.clone()).is_some() {
                return Err(Error::violation("a page repeats a cursor or moves one back"));
            }
            has_moved |= cursor.after_seq > after_seq;
            before.push(after_seq);
        }
        self.check_marks(&marks, &head.cursors, before)?;
        if !head.done && !has_moved && head.refused.is_none() {
            return Err(Error::violation("an unfinished page made no progress"));
        }
        if has_moved {
            self.push(Batch { marks, cursors: head.cursors.clone(), forgotten: None, receipt });
        }
        Ok(())
    }

    /// Puts a run at `cursor` in every position. The consumer must be done with all that was received of it.
    pub fn place(&mut self, cursor: &Cursor) {
        for cursors in [&mut self.received, &mut self.delivered.cursors, &mut self.applied.cursors] {
            cursors.set(cursor.clone());
        }
    }

    /// Drops a deleted run's cursor. That counts as one entry, so that no position passes it before the consumer has.
    pub fn forget(&mut self, run_id: RunId) {
        self.received.remove(&run_id);
        let receipt = Receipt { bytes: run_id.as_str().len(), stream: None };
        self.push(Batch {
            marks: vec![Mark { run: 0, seq: Seq::START, at_ms: 0 }],
            cursors: Vec::new(),
            forgotten: Some(run_id),
            receipt,
        });
    }

    /// The consumer was handed, and has applied, this many more entries.
    pub fn advance(&mut self, delivered: usize, applied: usize) {
        self.delivered.advance(&self.batches, delivered);
        if self.applies {
            self.applied.advance(&self.batches, applied);
        }
    }

    /// The next frame or page that the consumer is done with.
    pub fn poll_consumed(&mut self) -> Option<Receipt> {
        if self.delivered.batch == 0 || (self.applies && self.applied.batch == 0) {
            return None;
        }
        self.delivered.batch -= 1;
        self.applied.batch -= usize::from(self.applies);
        let receipt = self.batches.pop_front()?.receipt;
        self.buffered_bytes -= receipt.bytes;
        Some(receipt)
    }

    /// Checks a cursor from the server, and returns where its run stood.
    fn check_cursor(&self, cursor: &Cursor) -> Result<Seq> {
        let known = self.received.0.get(&cursor.run_id);
        if !self.scope.contains(&cursor.run_id) {
            Err(foreign_run())
        } else if cursor.generation.is_none() {
            Err(Error::violation("a cursor has no generation"))
        } else if known.and_then(Cursor::claimed_generation).is_some_and(|known| cursor.generation != Some(known)) {
            Err(Error::violation("a run's generation changed without notice"))
        } else {
            Ok(known.map_or(Seq::START, |known| known.after_seq))
        }
    }

    /// Checks that each run's entries lead in order from `reached` to its cursor.
    fn check_marks(&self, marks: &[Mark], cursors: &[Cursor], mut reached: Vec<Seq>) -> Result<()> {
        let mut has_hole = false;
        for mark in marks {
            let reached = reached.get_mut(mark.run).ok_or_else(foreign_run)?;
            if mark.seq <= *reached || mark.seq > cursors[mark.run].after_seq {
                return Err(Error::violation("entries are repeated, out of order or outside their interval"));
            }
            has_hole |= mark.seq != reached.next();
            *reached = mark.seq;
        }
        has_hole |= cursors.iter().zip(reached).any(|(cursor, reached)| cursor.after_seq != reached);
        if has_hole && !self.is_filtered { Err(gap()) } else { Ok(()) }
    }

    fn push(&mut self, batch: Batch) {
        batch.cursors.iter().for_each(|cursor| _ = self.received.set(cursor.clone()));
        self.buffered_bytes += batch.receipt.bytes;
        self.batches.push_back(batch);
        // A batch without entries is passed as soon as everything before it is.
        self.advance(0, 0);
    }
}

impl Position {
    fn advance(&mut self, batches: &VecDeque<Batch>, mut count: usize) {
        while let Some(batch) = batches.get(self.batch) {
            let left = &batch.marks[self.entry..];
            if count < left.len() {
                for mark in &left[..count] {
                    let end = batch.cursors[mark.run].clone();
                    self.cursors.set(Cursor { after_seq: mark.seq, at_ms: Some(mark.at_ms), ..end });
                }
                self.entry += count;
                return;
            }
            count -= left.len();
            batch.cursors.iter().for_each(|cursor| _ = self.cursors.set(cursor.clone()));
            batch.forgotten.iter().for_each(|run_id| self.cursors.remove(run_id));
            (self.batch, self.entry) = (self.batch + 1, 0);
        }
    }
}

impl Cursors {
    pub fn get(&self, run_id: &RunId) -> Option<&Cursor> {
        self.0.get(run_id)
    }

    pub fn remove(&mut self, run_id: &RunId) {
        self.0.remove(run_id);
    }

    pub fn to_vec(&self) -> Vec<Cursor> {
        self.0.values().cloned().collect()
    }

    /// Keeps the further of each run's two cursors.
    pub fn extend_furthest(&mut self, other: &Self) {
        let place = |cursor: &Cursor| (cursor.generation.unwrap_or_default(), cursor.after_seq);
        for cursor in other.0.values() {
            if self.0.get(&cursor.run_id).is_none_or(|own| place(own) < place(cursor)) {
                self.set(cursor.clone());
            }
        }
    }

    fn set(&mut self, cursor: Cursor) -> Option<Cursor> {
        self.0.insert(cursor.run_id.clone(), cursor)
    }
}

fn gap() -> Error {
    Error::new(Code::Gap, "entries are missing between the cursor and what arrived")
}

fn foreign_run() -> Error {
    Error::violation("entries arrived for a run that was not asked for")
}
