//! A connection's subscriptions: whose turn it is, and how much each may have in flight.
//!
//! A subscription pauses when its credit is spent, or when it holds as many unconsumed bytes as the connection has free.
//! So a stalled one takes about half of what there was, and the others go on in the rest.

use std::{
    collections::VecDeque,
    sync::Arc,
    task::{Context, Poll},
};

use foldhash::HashMap;
use wakeline_protocol::{
    Error, Grant, Limits, Result, RunRefusal,
    socket::{Id, ServerMessage, Subscribe},
};

use super::{End, Wire};
use crate::{
    api::Server,
    follow::{Follow, Room, Skin, Step, Target, bounded},
    journal::Bell,
};

#[derive(Default)]
pub struct Subscriptions {
    open: HashMap<u32, Box<Subscription>>,
    bell: Arc<Bell>,
    /// Those that may have something to send, each at most once.
    due: VecDeque<u32>,
    /// Those that wait for the connection to have free bytes, each at most once.
    crowded: Vec<u32>,
    unconsumed_bytes: usize,
}

struct Subscription {
    follow: Follow,
    grant: Grant,
    room: Room,
    credit: usize,
    /// The size of each frame that was sent and not consumed, oldest first.
    unconsumed: VecDeque<usize>,
    unconsumed_bytes: usize,
    is_due: bool,
    is_crowded: bool,
    has_caught_up: bool,
}

impl Subscriptions {
    /// Frames of two subscriptions with one id could not be told apart, so this ends the connection.
    pub fn check_unused(&self, id: u32) -> Result<()> {
        if self.open.contains_key(&id) {
            Err(Error::violation("a live subscription has this id").at("id"))
        } else {
            Ok(())
        }
    }

    /// Returns when the new subscription's grant expires.
    pub fn open(&mut self, request: Subscribe, server: &Server, grant: &Grant) -> Result<u64> {
        let Subscribe { id, scope, cursors, types, except, ascii, credit, limit, max_bytes, branch_capability } =
            request;
        let limits = server.limits();
        if self.open.len() >= limits.subscriptions {
            return Err(Error::invalid(format!("a connection holds at most {} subscriptions", limits.subscriptions)));
        }
        let grant = server.gate.with_branch(grant, branch_capability.as_deref())?;
        let target = Target { except: except.unwrap_or_default(), ..Target::new(scope, cursors, types.as_ref()) };
        let subscription = Subscription {
            follow: server.reads.follow(
                &grant,
                target,
                Skin::Socket { id, prefers_ascii: ascii == Some(true) },
                self.bell.clone(),
            )?,
            room: server.reads.room(limit, max_bytes)?,
            credit: bounded("credit", credit, limits.default_credit_frames, limits.credit_frames)?,
            grant,
            unconsumed: VecDeque::new(),
            unconsumed_bytes: 0,
            is_due: false,
            is_crowded: false,
            has_caught_up: false,
        };
        let expires_at_ms = subscription.grant.expires_at_ms();
        self.open.insert(id, subscription.into());
        self.make_due(id);
        Ok(expires_at_ms)
    }

    /// Credit for frames that were never sent is ignored.
    pub fn credit(&mut self, id: u32, frames: usize) {
        let Some(subscription) = self.open.get_mut(&id) else { return };
        let bytes: usize = subscription.unconsumed.drain(..frames.min(subscription.unconsumed.len())).sum();
        subscription.unconsumed_bytes -= bytes;
        self.make_due(id);
        self.free(bytes);
    }

    pub fn remove(&mut self, id: u32) {
        if let Some(subscription) = self.open.remove(&id) {
            if subscription.is_due {
                self.due.retain(|&due| due != id);
            }
            self.free(subscription.unconsumed_bytes);
        }
    }

    /// Puts every subscription under a new capability, and ends those that it does not open.
    pub fn renew(&mut self, renewal: &Grant, wire: &mut impl Wire) -> Result<(), End> {
        self.end_unless(wire, |grant, follow| {
            *grant = grant.renewed(renewal)?;
            grant.cover(follow.scope().clone()).map(drop)
        })
    }

    pub fn end_unless(
        &mut self,
        wire: &mut impl Wire,
        check: impl Fn(&mut Grant, &Follow) -> Result<()>,
    ) -> Result<(), End> {
        let failures =
            self.open.iter_mut().filter_map(|(&id, open)| Some((id, check(&mut open.grant, &open.follow).err()?)));
        failures.collect::<Vec<_>>().into_iter().try_for_each(|(id, error)| self.end(id, Some(&error), wire))
    }

    /// The soonest that any subscription's grant expires.
    pub fn expires_at_ms(&self) -> u64 {
        self.open.values().map(|subscription| subscription.grant.expires_at_ms()).fold(u64::MAX, u64::min)
    }

    pub fn poll_due(&mut self, cx: &mut Context) -> Poll<u32> {
        let Self { bell, open, due, .. } = self;
        _ = bell.poll_rung(cx, |id| make_due(open, due, id));
        due.pop_front().map_or(Poll::Pending, Poll::Ready)
    }

    /// Gives a subscription its turn: one frame, if it has credit and there is one.
    pub async fn serve(&mut self, id: u32, server: &Server, wire: &mut impl Wire) -> Result<(), End> {
        let Some(subscription) = self.open.get_mut(&id) else { return Ok(()) };
        subscription.is_due = false;
        if subscription.unconsumed.len() >= subscription.credit {
            return Ok(());
        }
        // A frame holds at least one entry, whatever its size, so room for the largest is kept back.
        let Limits { unconsumed_bytes, entry_bytes, .. } = *server.limits();
        let free_bytes =
            (unconsumed_bytes - entry_bytes - Limits::ENVELOPE_BYTES).saturating_sub(self.unconsumed_bytes);
        if subscription.unconsumed_bytes >= free_bytes {
            self.crowded.extend((!std::mem::replace(&mut subscription.is_crowded, true)).then_some(id));
            return Ok(());
        }
        let bytes = subscription.room.bytes.min((free_bytes - subscription.unconsumed_bytes) / 2);
        let step = subscription.follow.step(Room { bytes, ..subscription.room }).await;
        match server.gate.check(&subscription.grant).and(step) {
            Ok(Step::Frame(frame)) => {
                subscription.unconsumed.push_back(frame.text.len());
                subscription.unconsumed_bytes += frame.text.len();
                self.unconsumed_bytes += frame.text.len();
                wire.send(frame.text)?;
            }
            Ok(Step::Refused(RunRefusal { run_id, error })) => {
                wire.say(&ServerMessage::RunRefused { id, run_id: &run_id, error: &error })?
            }
            Ok(Step::NoRoom | Step::AtTail) => {}
            Err(error) => return self.end(id, Some(&error), wire),
        }
        if !subscription.follow.is_at_tail() {
            self.make_due(id);
            return Ok(());
        }
        if !std::mem::replace(&mut subscription.has_caught_up, true) {
            wire.say(&ServerMessage::CaughtUp(Id { id }))?;
        }
        if subscription.follow.is_finished() { self.end(id, None, wire) } else { Ok(()) }
    }

    fn end(&mut self, id: u32, error: Option<&Error>, wire: &mut impl Wire) -> Result<(), End> {
        self.remove(id);
        wire.say(&ServerMessage::Ended { id, error })
    }

    fn free(&mut self, bytes: usize) {
        self.unconsumed_bytes -= bytes;
        for id in self.crowded.drain(..) {
            if let Some(subscription) = self.open.get_mut(&id) {
                subscription.is_crowded = false;
                make_due(&mut self.open, &mut self.due, id);
            }
        }
    }

    fn make_due(&mut self, id: u32) {
        make_due(&mut self.open, &mut self.due, id);
    }
}

fn make_due(open: &mut HashMap<u32, Box<Subscription>>, due: &mut VecDeque<u32>, id: u32) {
    if open.get_mut(&id).is_some_and(|subscription| !std::mem::replace(&mut subscription.is_due, true)) {
        due.push_back(id);
    }
}
