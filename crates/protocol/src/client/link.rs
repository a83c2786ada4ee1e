//! The way to the server: a WebSocket where one works, plain requests where none does, and when to try again.
//!
//! After a socket that did nothing useful, the next attempt is a plain request. If that works the link polls, and keeps
//! trying sockets in the background, less and less often.

use alloc::string::String;

use serde::Serialize;

use super::{
    Fetch, Output, Outputs,
    backoff::{Backoff, Jitter, RETRY_CAP_MS},
    credential::{Credential, Source, Standing},
};
use crate::{
    ClientLimits, Code, Error, Limits, PROTOCOL_VERSION,
    requests::{GetInfo, Info, Request},
    socket::{ClientMessage, Hello},
};

const SETUP_MS: u64 = 10_000;
/// How long a socket has to answer the ping that follows a change of network or visibility.
const PROBE_MS: u64 = 5_000;
const UPGRADE_CAP_MS: u64 = 120_000;
const MOST_SLOWNESS: u32 = 3;
/// How long after a silence the link still counts as slow.
const SLOW_MS: u64 = 600_000;

pub struct Link {
    pub credential: Credential,
    pub limits: ClientLimits,
    pub jitter: Jitter,
    standing: Standing,
    has_socket: bool,
    socket: Option<Attempt>,
    is_socket_ready: bool,
    /// The plain request that finds out whether polling would work.
    greeting: Option<Attempt>,
    is_polling: bool,
    prefers_polling: bool,
    /// Whether the socket has done more than connect.
    was_useful: bool,
    attempt_at_ms: Option<u64>,
    /// The server asked for no attempt before this.
    not_before_ms: u64,
    backoff: Backoff,
    upgrade_backoff: Backoff,
    /// How many times silence has made the link ask for smaller frames.
    slowness: u32,
    slow_until_ms: u64,
    server_ahead_ms: i64,
    last_id: u32,
    status: Status,
}

#[derive(Clone, Copy)]
struct Attempt {
    id: u32,
    opened_at_ms: u64,
    deadline_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(optional_fields))]
pub struct Status {
    pub state: State,
    /// While online, what carries the entries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transport: Option<Transport>,
    /// Why the client is not online.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(rename = "ConnectionState"))]
#[serde(rename_all = "camelCase")]
pub enum State {
    Connecting,
    Online,
    Reconnecting,
    /// The server will not have this client. The next call or subscription tries once more.
    Refused,
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(rename = "TransportKind"))]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    WebSocket,
    Polling,
}

/// What a failure of the link means for the work that it carried.
pub enum Fate {
    Retry,
    Fail(Error),
}

impl Link {
    pub fn new(capability: Source, has_socket: bool, seed: u64) -> Self {
        Self {
            credential: Credential::new(capability),
            limits: Limits::default().for_clients(),
            jitter: Jitter(seed),
            standing: Standing::default(),
            has_socket,
            socket: None,
            is_socket_ready: false,
            greeting: None,
            is_polling: false,
            prefers_polling: false,
            was_useful: false,
            attempt_at_ms: Some(0),
            not_before_ms: 0,
            backoff: Backoff::default(),
            upgrade_backoff: Backoff::default(),
            slowness: 0,
            slow_until_ms: 0,
            server_ahead_ms: 0,
            last_id: 0,
            status: Status { state: State::Connecting, transport: None, error: None },
        }
    }

    pub fn transport(&self) -> Option<Transport> {
        self.status.transport
    }

    pub fn is_socket(&self, id: u32) -> bool {
        self.socket.is_some_and(|socket| socket.id == id)
    }

    pub fn is_greeting(&self, id: u32) -> bool {
        self.greeting.is_some_and(|greeting| greeting.id == id)
    }

    /// An id that no other socket, fetch or call has.
    pub fn next_id(&mut self) -> u32 {
        self.last_id = self.last_id.wrapping_add(1);
        self.last_id
    }

    pub fn frame_bytes(&self) -> usize {
        (self.limits.page_bytes >> (3 * self.slowness)).max(1)
    }

    pub fn server_now_ms(&self, now_ms: u64) -> u64 {
        now_ms.saturating_add_signed(self.server_ahead_ms)
    }

    pub fn deadline_ms(&self) -> Option<u64> {
        let attempts = [self.socket, self.greeting].map(|attempt| attempt.map(|attempt| attempt.deadline_ms));
        attempts.into_iter().chain([self.attempt_at_ms, self.credential.deadline_ms()]).flatten().min()
    }

    /// Asks for a capability or starts an attempt, if either is due.
    pub fn poll<D>(&mut self, now_ms: u64, out: &mut Outputs<D>) {
        if now_ms >= self.slow_until_ms {
            self.slowness = 0;
        }
        if self.credential.poll_ask(now_ms) {
            out.push_back(Output::AskCapability { job: None });
        }
        if self.attempt_at_ms.is_none_or(|at_ms| now_ms < at_ms) {
            return;
        }
        self.attempt_at_ms = None;
        if !self.standing.try_present(&self.credential, None) {
            return;
        }
        let attempt = Attempt { id: self.next_id(), opened_at_ms: now_ms, deadline_ms: now_ms + SETUP_MS };
        if self.has_socket && (self.is_polling || !self.prefers_polling) {
            (self.socket, self.was_useful) = (Some(attempt), false);
            out.push_back(Output::OpenSocket { id: attempt.id });
        } else {
            self.greeting = Some(attempt);
            out.push_back(Output::Fetch(self.fetch(attempt.id, GetInfo::ROUTE.method, GetInfo::ROUTE.path.into())));
        }
    }

    pub fn fetch(&self, id: u32, method: &'static str, path: String) -> Fetch {
        Fetch { id, method, path, capability: self.credential.text().into(), branch_capability: None, body: None }
    }

    pub fn send_hello<D>(&mut self, out: &mut Outputs<D>) {
        self.standing.try_present(&self.credential, None);
        let hello = Hello { protocol_version: PROTOCOL_VERSION, capability: self.credential.text().into() };
        out.push_back(Output::send(&ClientMessage::Hello(hello)));
    }

    pub fn handle_capability<D>(&mut self, now_ms: u64, text: String, out: &mut Outputs<D>) {
        let is_new = self.credential.handle_answer(now_ms, self.server_now_ms(now_ms), &text);
        if is_new && self.is_socket_ready {
            self.send_hello(out);
        } else if self.is_idle() && self.attempt_at_ms.is_none() && self.status.state != State::Refused {
            self.attempt_at_ms = Some(now_ms);
        }
    }

    pub fn handle_no_capability<D>(&mut self, now_ms: u64, error: Error, out: &mut Outputs<D>) -> Fate {
        if !error.code.is_passing() {
            return self.refuse(error, out);
        }
        self.credential.handle_failure(now_ms, &mut self.jitter);
        if self.transport().is_none() {
            self.report(State::Reconnecting, Some(error), out);
        }
        Fate::Retry
    }

    /// The server accepted the capability, on the socket or in answer to the greeting.
    pub fn handle_ready<D>(&mut self, now_ms: u64, transport: Transport, info: Info, out: &mut Outputs<D>) {
        self.limits = info.limits;
        self.server_ahead_ms = info.now_ms as i64 - now_ms as i64;
        self.credential.plan_renewal(now_ms, info.now_ms);
        self.standing.handle_success();
        (self.is_socket_ready, self.is_polling) = (transport == Transport::WebSocket, transport == Transport::Polling);
        self.greeting = None;
        self.attempt_at_ms = None;
        if self.is_polling && self.has_socket {
            self.plan_upgrade(now_ms);
        }
        self.handle_heard(now_ms);
        self.report(State::Online, None, out);
    }

    pub fn handle_heard(&mut self, now_ms: u64) {
        if let Some(socket) = self.socket.as_mut().filter(|_| self.is_socket_ready) {
            socket.deadline_ms = now_ms + u64::from(self.limits.silence_ms);
            if now_ms >= socket.opened_at_ms + SETUP_MS {
                self.handle_useful();
            }
        }
    }

    /// The link carried entries or an answer, or has lasted. Only this resets the backoff: connecting alone does not.
    pub fn handle_useful(&mut self) {
        self.backoff.reset();
        if self.is_socket_ready {
            self.was_useful = true;
            self.upgrade_backoff.reset();
        }
    }

    /// Something changed that may have broken the link, or mended it.
    pub fn probe<D>(&mut self, now_ms: u64, out: &mut Outputs<D>) {
        self.credential.hurry();
        for attempt in self.socket.iter_mut().chain(&mut self.greeting) {
            attempt.deadline_ms = attempt.deadline_ms.min(now_ms + PROBE_MS);
        }
        if self.is_socket_ready {
            out.push_back(Output::send(&ClientMessage::Ping));
        } else if self.attempt_at_ms.is_some() {
            self.attempt_at_ms = Some(self.not_before_ms);
        }
    }

    /// There is new work. A link that was refused tries once more, with a fresh capability if it can get one.
    pub fn revive<D>(&mut self, out: &mut Outputs<D>) {
        if self.status.state == State::Refused {
            self.standing.start_over(&mut self.credential, None);
            self.attempt_at_ms = Some(0);
            self.report(State::Connecting, None, out);
        }
    }

    /// The transport whose deadline has passed, if any.
    pub fn overdue(&mut self, now_ms: u64) -> Option<Transport> {
        let is_overdue = |attempt: Option<Attempt>| attempt.is_some_and(|attempt| attempt.deadline_ms <= now_ms);
        if is_overdue(self.socket) {
            if self.is_socket_ready {
                self.handle_silence(now_ms);
            }
            Some(Transport::WebSocket)
        } else {
            is_overdue(self.greeting).then_some(Transport::Polling)
        }
    }

    /// Perhaps the link is too slow to carry a whole frame before the deadline.
    pub fn handle_silence(&mut self, now_ms: u64) {
        self.slow_until_ms = now_ms + SLOW_MS;
        self.slowness = (self.slowness + 1).min(MOST_SLOWNESS);
    }

    /// The socket is gone, or a plain request failed.
    pub fn handle_lost<D>(&mut self, now_ms: u64, lost: Transport, error: Error, out: &mut Outputs<D>) -> Fate {
        let is_socket = lost == Transport::WebSocket;
        if !is_socket && !self.is_polling && self.greeting.is_none() {
            // A request left over from before the link failed, or from before it had a socket.
            return Fate::Retry;
        }
        self.not_before_ms = now_ms + u64::from(error.retry_after_ms.unwrap_or(0));
        if is_socket && self.is_polling {
            self.drop_socket(out);
            self.plan_upgrade(now_ms);
            return Fate::Retry;
        }
        let retries = match error.code {
            Code::Unauthorized => self.standing.retries_refusal(&mut self.credential, None),
            code => code.is_passing(),
        };
        if !retries {
            return self.refuse(error, out);
        }
        // Alternate between the transports until one works. A server that gave a reason was reached well enough.
        self.prefers_polling = match error.code {
            Code::TransportFailed if is_socket => !self.was_useful,
            Code::TransportFailed => self.is_polling,
            _ => !is_socket,
        };
        self.disconnect(out);
        self.attempt_at_ms = Some(self.not_before_ms + self.backoff.next_delay_ms(RETRY_CAP_MS, &mut self.jitter));
        self.report(State::Reconnecting, Some(error), out);
        Fate::Retry
    }

    pub fn close<D>(&mut self, out: &mut Outputs<D>) {
        self.stop(State::Closed, None, out);
    }

    fn refuse<D>(&mut self, error: Error, out: &mut Outputs<D>) -> Fate {
        self.stop(State::Refused, Some(error.clone()), out);
        Fate::Fail(error)
    }

    fn stop<D>(&mut self, state: State, error: Option<Error>, out: &mut Outputs<D>) {
        self.disconnect(out);
        self.credential.rest();
        self.attempt_at_ms = None;
        self.report(state, error, out);
    }

    fn is_idle(&self) -> bool {
        self.socket.is_none() && self.greeting.is_none() && !self.is_polling
    }

    fn plan_upgrade(&mut self, now_ms: u64) {
        self.attempt_at_ms =
            Some(now_ms.max(self.not_before_ms) + self.upgrade_backoff.next_delay_ms(UPGRADE_CAP_MS, &mut self.jitter));
    }

    fn disconnect<D>(&mut self, out: &mut Outputs<D>) {
        self.drop_socket(out);
        self.is_polling = false;
        out.extend(self.greeting.take().map(|greeting| Output::AbortFetch { id: greeting.id }));
    }

    fn drop_socket<D>(&mut self, out: &mut Outputs<D>) {
        self.is_socket_ready = false;
        out.extend(self.socket.take().map(|_| Output::CloseSocket));
    }

    fn report<D>(&mut self, state: State, error: Option<Error>, out: &mut Outputs<D>) {
        let socket = self.is_socket_ready.then_some(Transport::WebSocket);
        let status = Status { state, transport: socket.or(self.is_polling.then_some(Transport::Polling)), error };
        if status != self.status {
            self.status = status.clone();
            out.push_back(Output::Status(status));
        }
    }
}
