//! A follower's side of the wire: asking for entries by socket or by poll, and giving credit back as they are consumed.

use alloc::{format, string::String, vec::Vec};

use serde::Deserialize;

use super::{
    Output, Outputs,
    call::{Call, Params},
    document::{Document, decoded},
    follower::{Cursors, Follower, Receipt},
    link::Link,
    opening::Opening,
    recovery::{Recoveries, Recovery},
};
use crate::{
    Cursor, Error, Limits, PROTOCOL_VERSION, PageHead, Result, RunId, RunRefusal, Scope, Types, json,
    requests::{Origin, Read, ReadBody},
    socket::{ClientMessage, Credit, FrameHead, Subscribe},
};

/// While more than this waits for the consumer, nothing new is asked for. A reconnect would otherwise bring fresh
/// credit each time, and a stalled consumer's buffer would grow without bound.
const READ_AHEAD_BYTES: usize = 1 << 20;
/// Credit for small frames is gathered for a while, to save messages.
const CREDIT_BYTES: usize = 512 << 10;
const CREDIT_DELAY_MS: u64 = 250;

#[derive(Clone, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(optional_fields, rename = "SubscriptionParams"))]
pub struct Following {
    pub scope: Scope,
    /// Where to start. A run without a cursor starts at its first entry.
    pub cursors: Option<Vec<Cursor>>,
    /// Only these event types; `agent.*` is a prefix.
    pub types: Option<Types>,
    /// Without `cursors`, go on from the last subscription of this name.
    pub name: Option<String>,
    /// How many frames may wait for the consumer.
    pub credit: Option<usize>,
    /// The most entries in a frame or page.
    pub limit: Option<usize>,
    /// For one run that has no cursor: start with its newest so many entries.
    pub last: Option<usize>,
    /// For one run that has no cursor: start with the first entry that compaction has left.
    pub from: Option<Origin>,
    /// Keeps each entry's JSON text exactly, as `raw`.
    pub raw: Option<bool>,
}

impl Following {
    /// All of a scope, from its start.
    pub fn scope(scope: Scope) -> Self {
        Self {
            scope,
            cursors: None,
            types: None,
            name: None,
            credit: None,
            limit: None,
            last: None,
            from: None,
            raw: Some(true),
        }
    }
}

pub struct Subscription {
    pub follower: Follower,
    pub name: Option<String>,
    types: Option<Types>,
    credit: Option<usize>,
    limit: Option<usize>,
    is_raw: bool,
    /// With `last` or `from`, until the start is known.
    opening: Option<Opening>,
    recoveries: Recoveries,
    /// Whether the last page reached the tail, so that the next poll may be held.
    pub is_at_tail: bool,
    has_caught_up: bool,
    owed_frames: usize,
    owed_bytes: usize,
    pub credit_at_ms: Option<u64>,
}

impl Subscription {
    pub fn new(following: Following, applies: bool) -> Result<Self> {
        let Following { scope, cursors, types, name, credit, limit, last, from, raw } = following;
        if credit == Some(0) {
            return Err(Error::invalid("credit is at least 1").at("credit"));
        }
        let opening = match (&scope, last, from) {
            (_, None, None) => None,
            (_, Some(0), _) => return Err(Error::invalid("must be at least 1").at("last")),
            (Scope::RunId(run_id), Some(last), None) => Some(Opening::last(run_id.clone(), last, types.clone())),
            (Scope::RunId(run_id), None, Some(Origin::Earliest)) => Some(Opening::earliest(run_id.clone())),
            _ => return Err(Error::invalid("last and from are for one run, and exclude each other")),
        };
        let opening = opening.filter(|_| cursors.as_ref().is_none_or(Vec::is_empty));
        Ok(Self {
            follower: Follower::new(scope, cursors.unwrap_or_default(), types.is_some(), applies)?,
            name,
            types,
            credit,
            limit,
            is_raw: raw == Some(true),
            opening,
            recoveries: Recoveries::default(),
            is_at_tail: false,
            has_caught_up: false,
            owed_frames: 0,
            owed_bytes: 0,
            credit_at_ms: None,
        })
    }

    /// Where a later subscription of the same name starts.
    pub fn resume_point(&self) -> &Cursors {
        self.follower.applied().unwrap_or(self.follower.delivered())
    }

    pub fn wants_more(&self) -> bool {
        self.follower.buffered_bytes() < READ_AHEAD_BYTES && !self.recoveries.is_waiting()
    }

    pub fn opening_call(&self, link: &Link) -> Option<Call> {
        self.opening.as_ref().map(|opening| opening.call(link.limits.page_entries))
    }

    pub fn subscribe(&mut self, stream: u32, link: &Link, branch_capability: Option<String>) -> ClientMessage<'_> {
        (self.owed_frames, self.owed_bytes, self.credit_at_ms) = (0, 0, None);
        ClientMessage::Subscribe(Subscribe {
            id: stream,
            scope: self.follower.scope().clone(),
            cursors: self.follower.received().to_vec(),
            types: self.types.clone(),
            except: self.except(),
            ascii: Some(!self.is_raw),
            credit: self.credit,
            limit: Some(self.limit(link)),
            max_bytes: Some(link.frame_bytes()),
            branch_capability,
        })
    }

    pub fn poll(&mut self, wait_ms: u32, link: &Link) -> Call {
        let body = ReadBody {
            protocol_version: PROTOCOL_VERSION,
            scope: self.follower.scope().clone(),
            cursors: Some(self.follower.received().to_vec()),
            limit: Some(self.limit(link)),
            max_bytes: Some(link.frame_bytes()),
            // Until a page has come back, the consumer does not know that it has caught up, nor the link that it works.
            wait_ms: core::mem::take(&mut self.is_at_tail).then_some(wait_ms),
            types: self.types.clone(),
            except: self.except(),
            ascii: Some(!self.is_raw),
            branch_capability: None,
        };
        Call::new::<Read>(Params::default(), Some(json::text(&body)))
    }

    pub fn handle_frame<D: Document>(
        &mut self,
        job: u32,
        frame: D,
        receipt: Receipt,
        link: &Link,
    ) -> Result<Option<Output<D>>> {
        let head: FrameHead = decoded(frame.decode())?;
        let marks = decoded(frame.marks(core::slice::from_ref(&head.cursor)))?;
        let count = marks.len();
        self.check_size(count, receipt.bytes, link)?;
        self.recoveries.handle_progress(&head.cursor.run_id);
        let skip = self.follower.handle_frame(head, marks, receipt)?;
        Ok((skip < count).then_some(Output::Entries { job, message: frame, skip }))
    }

    /// Says whether the page was the last of a closed run.
    pub fn handle_page<D: Document>(
        &mut self,
        job: u32,
        page: D,
        bytes: usize,
        link: &Link,
        out: &mut Outputs<D>,
    ) -> Result<bool> {
        let head: PageHead = decoded(page.decode())?;
        let marks = decoded(page.marks(&head.cursors))?;
        let (count, refused) = (marks.len(), head.refused.as_deref().unwrap_or_default());
        if let Some(opening) = &mut self.opening {
            if let Some(start) = opening.handle_page(&head, count)? {
                self.follower.place(&start);
                self.opening = None;
            }
            return Ok(false);
        }
        // A page names every run of its scope, whatever room that leaves for entries.
        let named_runs = head.cursors.len() + refused.len();
        self.check_size(count, bytes.saturating_sub(named_runs.saturating_mul(Limits::ENVELOPE_BYTES)), link)?;
        let runs: Vec<usize> = marks.chunk_by(|a, b| a.run == b.run).map(|marks| marks[0].run).collect();
        self.follower.handle_page(&head, marks, Receipt { bytes, stream: None })?;
        runs.into_iter().for_each(|run| self.recoveries.handle_progress(&head.cursors[run].run_id));
        out.extend((count > 0).then_some(Output::Entries { job, message: page, skip: 0 }));
        refused.iter().try_for_each(|refusal| self.handle_refusal(job, refusal.clone(), out))?;
        self.is_at_tail = head.done && refused.is_empty();
        if self.is_at_tail {
            self.handle_caught_up(job, out);
        }
        Ok(head.closed == Some(true))
    }

    pub fn handle_caught_up<D>(&mut self, job: u32, out: &mut Outputs<D>) {
        // A run that is recovering has not caught up. The stream starts again once it has recovered, and says so again.
        if self.recoveries.is_waiting() {
            return;
        }
        self.recoveries.handle_tail();
        if !core::mem::replace(&mut self.has_caught_up, true) {
            out.push_back(Output::CaughtUp { job });
        }
    }

    /// One run's cursor no longer stands. Under a prefix a deleted run is forgotten; otherwise the consumer decides.
    pub fn handle_refusal<D>(&mut self, job: u32, refusal: RunRefusal, out: &mut Outputs<D>) -> Result<()> {
        if !self.follower.scope().contains(&refusal.run_id) {
            return Err(Error::violation("a run was refused that was not asked for"));
        }
        if refusal.error.is_deletion() && matches!(self.follower.scope(), Scope::Prefix(_)) {
            self.follower.forget(refusal.run_id.clone());
            out.push_back(Output::Forgotten { job, run_id: refusal.run_id });
        } else {
            self.recoveries.push(refusal.clone())?;
            out.push_back(Output::Interrupted { job, refusal });
        }
        Ok(())
    }

    /// Takes the consumer's answer to the oldest interruption, and returns the run's new cursor if it goes on.
    pub fn recover(&mut self, recovery: Recovery) -> Result<Option<Cursor>> {
        let cursor = self.recoveries.settle(recovery, |run_id| self.follower.received().get(run_id).cloned())?;
        Ok(cursor.inspect(|cursor| self.follower.place(cursor)))
    }

    pub fn is_recovering(&self) -> bool {
        self.recoveries.is_waiting()
    }

    /// Lets go of what the consumer is done with, and returns the credit that is due on `stream`.
    pub fn release<D>(&mut self, now_ms: u64, stream: Option<u32>, link: &Link, out: &mut Outputs<D>) {
        while let Some(receipt) = self.follower.poll_consumed() {
            if stream.is_some() && receipt.stream == stream {
                self.owed_frames += 1;
                self.owed_bytes += receipt.bytes;
            }
        }
        let Some(id) = stream.filter(|_| self.owed_frames > 0) else {
            self.credit_at_ms = None;
            return;
        };
        let is_due = *self.credit_at_ms.get_or_insert(now_ms + CREDIT_DELAY_MS) <= now_ms;
        let is_half_spent = 2 * self.owed_frames >= self.credit.unwrap_or(link.limits.credit_frames);
        if is_due || is_half_spent || self.owed_bytes >= CREDIT_BYTES {
            out.push_back(Output::send(&ClientMessage::Credit(Credit { id, frames: self.owed_frames })));
            (self.owed_frames, self.owed_bytes, self.credit_at_ms) = (0, 0, None);
        }
    }

    fn except(&self) -> Option<Vec<RunId>> {
        Some(self.recoveries.left_runs.clone()).filter(|runs| !runs.is_empty())
    }

    fn limit(&self, link: &Link) -> usize {
        self.limit.unwrap_or(link.limits.page_entries)
    }

    fn check_size(&self, entries: usize, bytes: usize, link: &Link) -> Result<()> {
        let (most_entries, most_bytes) = (self.limit(link), link.limits.page_bytes);
        if entries > most_entries || bytes > most_bytes {
            return Err(Error::too_large(format!("a frame holds over {most_entries} entries or {most_bytes} bytes")));
        }
        Ok(())
    }
}
