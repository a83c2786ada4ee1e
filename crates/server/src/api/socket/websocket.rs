//! The WebSocket protocol itself, and the only module that knows which library speaks it.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use hyper::{StatusCode, header, http::request::Parts, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use tokio::{io::AsyncWriteExt, time::Instant};
use tokio_websockets::{CloseCode, Config, Message, ServerBuilder, WebSocketStream};
use wakeline_protocol::{Error, Result};

use super::{End, Wire};
use crate::{
    api::{
        Server,
        connection::Connection,
        http::{self, Response},
    },
    decode,
};

/// Fixed by RFC 6455.
const HANDSHAKE_GUID: &str = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
/// With this much unsent, nothing more is made until the socket has taken it.
const UNSENT_BYTES: usize = 32 << 10;
/// How long a peer has to take the last message and close its side.
const CLOSING: Duration = Duration::from_secs(2);

struct WebSocket {
    socket: WebSocketStream<Connection>,
    heard_at: Instant,
    has_unsent: bool,
}

impl From<tokio_websockets::Error> for End {
    fn from(cause: tokio_websockets::Error) -> Self {
        match cause {
            tokio_websockets::Error::PayloadTooLong { max_len, .. } => {
                Error::too_large(format!("the message is larger than {max_len} bytes")).into()
            }
            tokio_websockets::Error::Protocol(cause) => Error::violation(cause.to_string()).into(),
            _ => Self::Gone,
        }
    }
}

pub fn upgrade(server: &Arc<Server>, head: &mut Parts, query: &str) -> Result<Response> {
    decode::no_query(query)?;
    let is_websocket = http::text(&head.headers, header::UPGRADE)
        .is_some_and(|name| name.eq_ignore_ascii_case("websocket"))
        && http::text(&head.headers, header::SEC_WEBSOCKET_VERSION) == Some("13");
    let key = http::text(&head.headers, header::SEC_WEBSOCKET_KEY).filter(|_| is_websocket);
    let (Some(key), Some(upgraded)) = (key, head.extensions.remove::<OnUpgrade>()) else {
        return Err(Error::invalid("this route takes a WebSocket handshake"));
    };
    let accept = BASE64.encode(sha1_smol::Sha1::from([key, HANDSHAKE_GUID].concat()).digest().bytes());
    let mut response = http::empty(StatusCode::SWITCHING_PROTOCOLS);
    http::set_headers(&mut response, &[("connection", "upgrade"), ("upgrade", "websocket")]);
    response.headers_mut().insert(header::SEC_WEBSOCKET_ACCEPT, accept.parse().expect("base64 suits a header"));

    let (server, connections) = (server.clone(), &server.connections);
    connections.spawn(async move {
        if let Some(wire) = WebSocket::accept(upgraded).await {
            super::converse(server, wire).await;
        }
    });
    Ok(response)
}

impl WebSocket {
    async fn accept(upgraded: OnUpgrade) -> Option<Self> {
        // Take the bare connection, so that HTTP's buffers are freed. A client sends nothing before the handshake's answer.
        let parts =
            upgraded.await.ok()?.downcast::<TokioIo<Connection>>().ok().filter(|parts| parts.read_buf.is_empty())?;
        let config = Config::default().flush_threshold(UNSENT_BYTES);
        Some(Self {
            socket: ServerBuilder::new().config(config).serve(parts.io.into_inner()),
            heard_at: Instant::now(),
            has_unsent: false,
        })
    }
}

impl Wire for WebSocket {
    fn limit_messages(&mut self, most_bytes: usize) {
        self.socket.limits_mut().set_max_payload_len(Some(most_bytes));
    }

    fn poll_message(&mut self, cx: &mut Context) -> Poll<Result<Bytes, End>> {
        loop {
            let message = ready!(self.socket.poll_next_unpin(cx)).ok_or(End::Gone)??;
            self.heard_at = Instant::now();
            if message.is_text() {
                return Poll::Ready(Ok(message.into_payload().into()));
            } else if message.is_binary() {
                return Poll::Ready(Err(Error::violation("messages are text").into()));
            }
            // The library has queued a pong. Those must not pile up for a peer that reads nothing.
            ready!(self.poll_room(cx))?;
        }
    }

    fn poll_room(&mut self, cx: &mut Context) -> Poll<Result<(), End>> {
        let room = self.socket.poll_ready_unpin(cx);
        if room.is_pending() {
            // Nothing is read meanwhile, so the peer cannot be blamed for silence. The connection times a stall itself.
            self.heard_at = Instant::now();
        }
        room.map_err(End::from)
    }

    fn poll_flush(&mut self, cx: &mut Context) -> Poll<Result<(), End>> {
        self.socket.poll_flush_unpin(cx).map_ok(|()| self.has_unsent = false).map_err(End::from)
    }

    fn send(&mut self, text: Bytes) -> Result<(), End> {
        self.has_unsent = true;
        Ok(self.socket.start_send_unpin(Message::text(text))?)
    }

    fn ping(&mut self, patience: Duration) -> Result<(), End> {
        if self.heard_at.elapsed() >= patience {
            return Err(End::Gone);
        }
        Ok(self.socket.start_send_unpin(Message::ping(""))?)
    }

    async fn close(&mut self, last: Bytes, is_passing: bool) {
        let closing = async {
            // After a message that it could not read, the library has queued its own close and takes no more. So ours
            // goes ahead of that, unless half a frame may be on its way.
            if !self.has_unsent {
                _ = ServerBuilder::new().serve(self.socket.get_mut()).send(Message::text(last)).await;
            } else {
                _ = self.send(last);
            }
            let code = if is_passing { CloseCode::GOING_AWAY } else { CloseCode::POLICY_VIOLATION };
            _ = self.socket.start_send_unpin(Message::close(Some(code), ""));
            _ = self.socket.flush().await;
            // Closing on unread bytes resets the connection, and the peer might lose the reason.
            let connection = self.socket.get_mut();
            _ = connection.shutdown().await;
            _ = tokio::io::copy(connection, &mut tokio::io::sink()).await;
        };
        _ = tokio::time::timeout(CLOSING, closing).await;
    }
}
