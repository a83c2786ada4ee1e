//! Server-Sent Events. `EventSource` gives up on any status but 200 and hides it, so once a request is authorised every
//! outcome is in the stream: a passing failure sends `retry:` and ends, and a refusal is an event named `refused`.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use http_body_util::{Either, StreamBody};
use hyper::{HeaderMap, StatusCode, body::Frame, header};
use tokio::time::{Instant, sleep_until};
use wakeline_protocol::{Cursor, Error, Grant, Result, Scope, json, requests::Events};

use super::{
    Server,
    http::{self, Caller, Response},
    millis, origin,
};
use crate::{
    decode,
    follow::{EventId, Follow, Room, Skin, Step, Target},
    journal::Bell,
};

const COMMENT: Bytes = Bytes::from_static(b":\n\n");
const LAST_EVENT_ID: &str = "last-event-id";
const RETRY_MS: u32 = 1000;

pub type Body = StreamBody<BoxStream<'static, Result<Frame<Bytes>, Infallible>>>;

struct Stream {
    server: Arc<Server>,
    grant: Grant,
    follow: Follow,
    bell: Arc<Bell>,
    room: Room,
    comment_at: Instant,
}

pub async fn open(server: &Arc<Server>, caller: &Caller, headers: &HeaderMap, query: &str) -> Result<Response> {
    let param =
        |wanted| form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == wanted).map(|(_, value)| value);
    let grant = match param("cookie").map(|name| origin::cookie_grant(server, headers, &name)).transpose()? {
        Some(grant) if !headers.contains_key(header::AUTHORIZATION) => grant,
        _ => caller.authorize(server, headers)?,
    };
    let run_id =
        wakeline_protocol::RunId::new(&param("runId").unwrap_or_default()).map_err(|error| error.at("runId"))?;
    grant.cover(Scope::RunId(run_id))?;

    let texts = match Stream::new(server, grant, headers, query) {
        Err(error) => stream::iter([ending(&error)]).boxed(),
        Ok(mut first) => {
            // Only this status stops an `EventSource` from coming back.
            let step = if headers.contains_key(LAST_EVENT_ID) { first.step().await } else { Ok(None) };
            if matches!(step, Ok(None)) && first.follow.is_finished() {
                return Ok(http::empty(StatusCode::NO_CONTENT));
            }
            // A comment sends the headers on their way.
            let (text, rest) =
                step.map_or_else(|error| (ending(&error), None), |text| (text.unwrap_or(COMMENT), Some(first)));
            stream::iter([text]).chain(stream::unfold(rest, Stream::next)).boxed()
        }
    };
    let mut response = Response::new(Either::Right(StreamBody::new(texts.map(|text| Ok(Frame::data(text))).boxed())));
    let headers = [
        ("content-type", "text/event-stream"),
        ("cache-control", "no-store, no-transform"),
        ("x-accel-buffering", "no"),
    ];
    http::set_headers(&mut response, &headers);
    Ok(response)
}

impl Stream {
    fn new(server: &Arc<Server>, grant: Grant, headers: &HeaderMap, query: &str) -> Result<Self> {
        let Events { run_id, after_seq, generation, at_ms, types, .. } = decode::query(query)?;
        let mut cursor = Cursor { run_id: run_id.clone(), after_seq: after_seq.unwrap_or_default(), generation, at_ms };
        if let Some(id) = headers.get(LAST_EVENT_ID).filter(|id| !id.is_empty()) {
            let id = id.to_str().ok().and_then(EventId::parse);
            let id = id.ok_or_else(|| Error::invalid("this is not the id of an event").at("Last-Event-ID"))?;
            cursor = Cursor { after_seq: id.seq, generation: Some(id.generation), at_ms: Some(id.at_ms), ..cursor };
        }
        let bell = Arc::new(Bell::default());
        let target = Target::new(Scope::RunId(run_id), vec![cursor], types.as_ref());
        let follow = server.reads.follow(&grant, target, Skin::Events, bell.clone())?;
        let (room, comment_at) =
            (server.reads.room(None, None)?, Instant::now() + millis(server.limits().heartbeat_ms));
        Ok(Self { server: server.clone(), grant, follow, bell, room, comment_at })
    }

    async fn next(stream: Option<Self>) -> Option<(Bytes, Option<Self>)> {
        let mut stream = stream?;
        Some(match stream.text().await {
            Ok(Some(text)) => (text, Some(stream)),
            Ok(None) => (closed(stream.follow.closing()?), None),
            Err(error) => (ending(&error), None),
        })
    }

    async fn step(&mut self) -> Result<Option<Bytes>> {
        let step = self.follow.step(self.room).await;
        Ok(if let Step::Frame(frame) = self.server.gate.check(&self.grant).and(step)? {
            Some(frame.text)
        } else {
            None
        })
    }

    /// `None` after the run's closing entry.
    async fn text(&mut self) -> Result<Option<Bytes>> {
        loop {
            if self.server.stopping.is_cancelled() {
                return Err(super::stopping());
            }
            if Instant::now() >= self.comment_at {
                self.comment_at = Instant::now() + millis(self.server.limits().heartbeat_ms);
                return Ok(Some(COMMENT));
            }
            let text = self.step().await?;
            if text.is_some() || self.follow.is_finished() {
                return Ok(text);
            }
            tokio::select! {
                biased;
                () = self.bell.rung() => {}
                () = sleep_until(self.comment_at) => {}
                error = self.server.interruption(&self.grant) => return Err(error),
            }
        }
    }
}

/// It has an id, so that even a browser that was sent no entry comes back with one, and is told to stop.
fn closed(cursor: &Cursor) -> Bytes {
    let mut text = format!("event: closed\ndata: {}\n", json::text(cursor)).into_bytes();
    EventId {
        generation: cursor.generation.unwrap_or_default(),
        seq: cursor.after_seq,
        at_ms: cursor.at_ms.unwrap_or_default(),
    }
    .write(&mut text);
    text.into()
}

fn ending(error: &Error) -> Bytes {
    if error.code.is_passing() {
        // Each browser waits exactly as long as it is told, so the spread has to come from here.
        let spread_ms = u32::from_le_bytes(crate::random::bytes()) % RETRY_MS;
        format!("retry: {}\n\n", error.retry_after_ms.unwrap_or(RETRY_MS / 2) + spread_ms).into()
    } else {
        format!("event: refused\ndata: {}\n\n", http::error_text(error)).into()
    }
}
