//! The WebSocket: many subscriptions and calls, served by one task.
//!
//! The task makes a frame only when the socket has taken the last one, so a peer that stops reading stops the work too.

mod calls;
mod subscriptions;
mod websocket;

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use serde::Deserialize;
use tokio::time::{Instant, sleep_until, timeout};
use wakeline_protocol::{
    Error, Grant, Result, json,
    socket::{Credit, Hello, Id, ServerMessage},
};

pub use self::websocket::upgrade;
use self::{calls::Calls, subscriptions::Subscriptions};
use super::{Server, millis};
use crate::{decode, follow::check_version};

/// Enough for a `hello`, and all that a stranger may make the server hold.
const HELLO_BYTES: usize = 8 << 10;
/// Room for a call's head beside the largest body.
const HEAD_BYTES: usize = 64 << 10;

/// What carries text messages both ways.
pub trait Wire {
    fn limit_messages(&mut self, most_bytes: usize);

    fn poll_message(&mut self, cx: &mut Context) -> Poll<Result<Bytes, End>>;

    /// Ready while little is unsent.
    fn poll_room(&mut self, cx: &mut Context) -> Poll<Result<(), End>>;

    fn poll_flush(&mut self, cx: &mut Context) -> Poll<Result<(), End>>;

    /// Queues a message. It is for the caller to wait for room first.
    fn send(&mut self, text: Bytes) -> Result<(), End>;

    /// Asks the peer for a sign of life, or gives up on one that has given none for so long.
    fn ping(&mut self, patience: Duration) -> Result<(), End>;

    /// Sends a last message, and hangs up.
    fn close(&mut self, last: Bytes, is_passing: bool) -> impl Future<Output = ()> + Send;

    fn say(&mut self, message: &ServerMessage) -> Result<(), End> {
        self.send(text(message))
    }
}

/// Why a connection is over.
pub enum End {
    /// The peer is to be told this.
    Refused(Box<Error>),
    Gone,
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Self::Refused(error.into())
    }
}

struct Session<W> {
    server: Arc<Server>,
    wire: W,
    grant: Grant,
    subscriptions: Subscriptions,
    calls: Calls,
    /// One future, in a set so that it is polled only when it has been woken.
    alarm: FuturesUnordered<BoxFuture<'static, ()>>,
    /// The expiry that the alarm is set for.
    alarm_expires_at_ms: u64,
    heartbeat_at: Instant,
}

enum Event {
    Reply(Bytes),
    Message(Bytes),
    Alarm,
    Subscription(u32),
}

/// The fields that any message may begin with.
#[derive(Deserialize)]
struct Head<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    id: Option<u32>,
}

pub async fn converse(server: Arc<Server>, mut wire: impl Wire) {
    wire.limit_messages(HELLO_BYTES);
    let greeted = timeout(millis(server.limits().hello_ms), Box::pin(greet(&server, &mut wire))).await;
    let (mut wire, end) = match greeted.unwrap_or(Err(Error::unauthorized().into())) {
        Ok(grant) => {
            let mut session = Session::new(server, wire, grant);
            let Err(end) = session.run().await;
            (session.wire, end)
        }
        Err(end) => (wire, end),
    };
    if let End::Refused(error) = end {
        Box::pin(wire.close(text(&ServerMessage::Refused { error: &error }), error.code.is_passing())).await;
    }
}

async fn greet(server: &Server, wire: &mut impl Wire) -> Result<Grant, End> {
    let message = std::future::poll_fn(|cx| wire.poll_message(cx)).await?;
    match split(&message) {
        Ok((Head { kind: "hello", .. }, object, _)) => Ok(verify(server, object)?),
        _ => Err(Error::unauthorized().into()),
    }
}

fn verify(server: &Server, hello: &str) -> Result<Grant> {
    let Hello { protocol_version, capability } = fields(hello)?;
    check_version(protocol_version)?;
    server.gate.verify(&capability)
}

impl<W: Wire> Session<W> {
    fn new(server: Arc<Server>, mut wire: W, grant: Grant) -> Self {
        let limits = server.limits();
        wire.limit_messages(limits.append_bytes.max(limits.request_bytes) + HEAD_BYTES);
        let (subscriptions, calls) = (Subscriptions::default(), Calls::default());
        let heartbeat_at = Instant::now() + millis(limits.heartbeat_ms);
        Self {
            server,
            wire,
            grant,
            subscriptions,
            calls,
            alarm: FuturesUnordered::new(),
            alarm_expires_at_ms: 0,
            heartbeat_at,
        }
    }

    async fn run(&mut self) -> Result<std::convert::Infallible, End> {
        self.admit()?;
        loop {
            match std::future::poll_fn(|cx| self.poll_event(cx)).await? {
                Event::Reply(text) => self.wire.send(text)?,
                Event::Message(message) => self.handle(message)?,
                Event::Subscription(id) => self.subscriptions.serve(id, &self.server, &mut self.wire).await?,
                Event::Alarm if self.server.stopping.is_cancelled() => return Err(Box::pin(self.drain()).await),
                Event::Alarm => self.review()?,
            }
        }
    }

    fn poll_event(&mut self, cx: &mut Context) -> Poll<Result<Event, End>> {
        std::task::ready!(self.wire.poll_room(cx))?;
        if let Poll::Ready(Some(())) = self.alarm.poll_next_unpin(cx) {
            return Poll::Ready(Ok(Event::Alarm));
        }
        if let Poll::Ready(Some(reply)) = self.calls.poll_reply(cx) {
            return Poll::Ready(Ok(Event::Reply(reply)));
        }
        if let Poll::Ready(message) = self.wire.poll_message(cx) {
            return Poll::Ready(message.map(Event::Message));
        }
        if let Poll::Ready(id) = self.subscriptions.poll_due(cx) {
            return Poll::Ready(Ok(Event::Subscription(id)));
        }
        // Only now, so that all that was ready together leaves in one write.
        std::task::ready!(self.wire.poll_flush(cx))?;
        Poll::Pending
    }

    fn handle(&mut self, message: Bytes) -> Result<(), End> {
        let (head, object, body) = split(&message)?;
        let id = || head.id.ok_or_else(|| Error::violation("this field is required").at("id"));
        if !matches!(head.kind, "call") && !body.trim_ascii().is_empty() {
            return Err(Error::violation("only a call has a body").into());
        }
        match head.kind {
            "hello" => {
                self.grant = self.grant.renewed(&verify(&self.server, object)?)?;
                self.subscriptions.renew(&self.grant, &mut self.wire)?;
                self.admit()?;
            }
            "subscribe" => {
                let id = id()?;
                self.subscriptions.check_unused(id)?;
                match fields(object).and_then(|request| self.subscriptions.open(request, &self.server, &self.grant)) {
                    Ok(expires_at_ms) if expires_at_ms < self.alarm_expires_at_ms => self.review()?,
                    Ok(_) => {}
                    Err(error) => self.wire.say(&ServerMessage::Ended { id, error: Some(&error) })?,
                }
            }
            "credit" => fields(object).map(|Credit { id, frames }| self.subscriptions.credit(id, frames))?,
            "unsubscribe" => fields(object).map(|Id { id }| self.subscriptions.remove(id))?,
            "call" => {
                let id = id()?;
                self.calls.check_unused(id)?;
                if let Err(error) =
                    fields(object).and_then(|call| self.calls.start(call, body, &self.server, &self.grant))
                {
                    self.wire.say(&ServerMessage::Reply { id, error: Some(&error) })?;
                }
            }
            "cancel" => fields(object).map(|Id { id }| self.calls.cancel(id))?,
            "ping" => self.wire.say(&ServerMessage::Heartbeat)?,
            _ => return Err(Error::violation("there is no such message").at("type").into()),
        }
        Ok(())
    }

    /// Answers a `hello`.
    fn admit(&mut self) -> Result<(), End> {
        self.wire.say(&ServerMessage::Ready(&self.server.gate.info(&self.grant)))?;
        self.review()
    }

    /// Ends what is no longer allowed, keeps the connection alive or gives up on it, and sets the alarm for the next review.
    fn review(&mut self) -> Result<(), End> {
        let (server, limits) = (&self.server, self.server.limits());
        self.alarm_expires_at_ms = self.subscriptions.expires_at_ms().min(self.grant.expires_at_ms());
        // Listen before checking, or a revocation in between is missed.
        let doubt = server.gate.doubt(self.alarm_expires_at_ms);
        self.subscriptions.end_unless(&mut self.wire, |grant, _| server.gate.check(grant))?;
        server.gate.check(&self.grant)?;
        if Instant::now() >= self.heartbeat_at {
            // A page cannot see pings, so it gets a message; a throttled page runs no script, so its browser gets a ping.
            self.wire.ping(millis(limits.silence_ms))?;
            self.wire.say(&ServerMessage::Heartbeat)?;
            self.heartbeat_at = Instant::now() + millis(limits.heartbeat_ms);
        }
        let (stopping, heartbeat_at) = (server.stopping.clone(), self.heartbeat_at);
        self.alarm.clear();
        let alarm = async move {
            tokio::select! {
                biased;
                () = doubt => {}
                () = stopping.cancelled() => {}
                () = sleep_until(heartbeat_at) => {}
            }
        };
        self.alarm.push(alarm.boxed());
        Ok(())
    }

    /// Answers the calls under way, so that a stopping server leaves no writer in doubt.
    async fn drain(&mut self) -> End {
        while let Some(reply) = std::future::poll_fn(|cx| self.calls.poll_reply(cx)).await {
            if let Err(end) = self.wire.send(reply) {
                return end;
            }
        }
        super::stopping().into()
    }
}

/// A message's head, the text of its object, and what follows that.
fn split(message: &[u8]) -> Result<(Head<'_>, &str, &[u8])> {
    let unreadable = |why: Error| Error { code: wakeline_protocol::Code::ProtocolViolation, ..why };
    let mut objects = serde_json::Deserializer::from_slice(message).into_iter::<Head>();
    let head = objects.next().ok_or_else(|| Error::violation("the message is empty"))?;
    let head = head.map_err(|error| unreadable(decode::explain(&error)))?;
    let (object, rest) = message.split_at(objects.byte_offset());
    Ok((head, decode::text(object)?, rest))
}

fn fields<'a, T: Deserialize<'a>>(object: &'a str) -> Result<T> {
    decode::json_beside(object, Some("type"))
}

/// Reads a message as a session would, and does nothing with it.
#[cfg(any(test, feature = "fuzzing"))]
pub fn only_parse(message: &[u8]) -> Result<()> {
    use wakeline_protocol::socket::{Call, Subscribe};
    let (head, object, _) = split(message)?;
    if head.kind == "call" { fields::<Call>(object).map(drop) } else { fields::<Subscribe>(object).map(drop) }
}

fn text(message: &ServerMessage) -> Bytes {
    json::text(message).into()
}
