//! Wakeline, with its defaults, checking a capability on every request and connection.
//!
//! Writers use HTTP, or WebSocket calls when they multiplex. Followers use WebSocket subscriptions.

use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use memchr::{memchr, memmem};
use serde_json::{Value, json};

use super::{Feature, Follower, READ_LIMIT, Style, System, SystemId, Writer, run_name};
use crate::entries::{Batch, Tally};
use crate::host;
use crate::net::websocket::WebSocket;
use crate::net::{Wire, http, put};
use crate::options::Options;
use crate::server::Server;

/// A follower returns credit once it has taken this many frames or bytes.
const CREDIT_FRAMES: usize = 128;
const CREDIT_BYTES: usize = 64 * 1024;
/// How much of a message is kept: enough for its type, its id and an error.
const KEPT_BYTES: usize = 256;

pub struct Wakeline {
    server: Server,
    capability: String,
}

impl Wakeline {
    pub fn server_mut(&mut self) -> &mut Server {
        &mut self.server
    }

    pub async fn caller(&self) -> Result<Caller> {
        Ok(Caller { wire: Wire::connect(self.server.address).await?, head: self.http_head() })
    }

    /// What follows the path of every request.
    fn http_head(&self) -> String {
        format!(" HTTP/1.1\r\nHost: {}\r\nAuthorization: Bearer {}\r\n", self.server.address, self.capability)
    }
}

/// A connection for any request about any run, at the cost of some allocations.
pub struct Caller {
    wire: Wire,
    head: String,
}

impl Caller {
    /// `rest` is what follows the run in the path. Returns the answer's body.
    pub async fn call(&mut self, method: &str, run: usize, rest: &str, body: &[u8]) -> Result<Vec<u8>> {
        put(&mut self.wire.out, [method, " /v1/runs/run-", itoa::Buffer::new().format(run), rest, &self.head]);
        http::put_json_body(&mut self.wire.out, body);
        http::response_body(&mut self.wire, <[u8]>::to_vec).await
    }

    /// `identity` is a producer's id, and its number for this append.
    pub async fn append(&mut self, batch: Batch, identity: Option<(&str, u64)>) -> Result<()> {
        let query = identity.map(|(id, seq)| format!("?sourceId={id}&sourceSeq={seq}")).unwrap_or_default();
        let mut body = Vec::new();
        batch.write_json(&mut body);
        let answer = self.call("POST", batch.run, &format!("/entries{query}"), &body).await?;
        ensure!(memmem::find(&answer, br#""accepted""#).is_some(), "got {}", String::from_utf8_lossy(&answer));
        Ok(())
    }
}

impl System for Wakeline {
    const ID: SystemId = SystemId::Wakeline;
    const FEATURES: &[Feature] =
        &[Feature::Identities, Feature::MultiplexedAppends, Feature::MultiplexedSubscriptions, Feature::Browser];
    type Writer = Appender;
    type Follower = Subscriber;

    async fn start(options: &Options) -> Result<Self> {
        let server = Server::start(&options.peers, |address, data| {
            let mut command = Command::new(&options.wakeline);
            command.args(["serve", "--listen", &address.to_string(), "--data"]).arg(data);
            command
        })
        .await?;
        let mint = ["mint", "--access", "write", "--ttl", "1h", "--data"];
        let capability = host::output(Command::new(&options.wakeline).args(mint).arg(server.folder()))?;
        Ok(Self { server, capability })
    }

    fn server(&self) -> &Server {
        &self.server
    }

    async fn writer(&self, style: Style) -> Result<Appender> {
        let transport = match style {
            Style::Multiplexed => Transport::Calls(Connection::open(self).await?),
            Style::Plain | Style::Identified => Transport::Http {
                wire: Wire::connect(self.server.address).await?,
                head: self.http_head(),
                source_seq: (style == Style::Identified).then_some(0),
                run: 0,
            },
        };
        Ok(Appender { transport, text: Vec::new() })
    }

    async fn follower(&self, run: usize) -> Result<Subscriber> {
        let connection = Connection::open(self).await?;
        let mut subscriber = Subscriber { connection, subscriptions: 0, caught_up: 0, frames: 0, bytes: 0 };
        subscriber.also_follow(run)?;
        Ok(subscriber)
    }

    fn javascript_target(&self, run: usize) -> Value {
        let url = format!("http://{}", self.server.address);
        json!({ "url": url, "capability": self.capability, "runId": run_name(run) })
    }
}

enum Message {
    Ready,
    Frame { bytes: usize },
    CaughtUp,
    Reply { id: usize },
    Other,
}

struct Connection {
    socket: WebSocket,
    /// The start of the latest message.
    start: Vec<u8>,
}

impl Connection {
    async fn open(wakeline: &Wakeline) -> Result<Self> {
        let socket = WebSocket::connect(wakeline.server.address, "/v1/sync").await?;
        let mut connection = Self { socket, start: Vec::new() };
        let hello = format!(r#"{{"type":"hello","protocolVersion":1,"capability":"{}"}}"#, wakeline.capability);
        connection.socket.send(hello.as_bytes());
        while !matches!(connection.receive(|_| Ok(())).await?, Message::Ready) {}
        Ok(connection)
    }

    /// Hands the next message to `consume` and tells what it was. A refusal of any kind is an error.
    async fn receive(&mut self, mut consume: impl FnMut(&[u8]) -> Result<()>) -> Result<Message> {
        let Self { socket, start } = self;
        start.clear();
        let bytes = socket
            .receive(|piece| {
                start.extend_from_slice(&piece[..piece.len().min(KEPT_BYTES - start.len())]);
                consume(piece)
            })
            .await?;
        classify(start, bytes).with_context(|| format!("the server sent {}", String::from_utf8_lossy(start)))
    }
}

/// Tells a message by its start, relying on the order in which the server writes fields.
fn classify(start: &[u8], bytes: usize) -> Result<Message> {
    let (kind, rest) = value_after(start, br#"{"type":""#, b'"')?;
    Ok(match kind {
        b"frame" => Message::Frame { bytes },
        b"reply" => match value_after(rest, br#","id":"#, b',')? {
            (id, rest) if rest.starts_with(br#""result""#) => Message::Reply { id: str::from_utf8(id)?.parse()? },
            _ => bail!("the call failed"),
        },
        b"ready" => Message::Ready,
        b"caughtUp" => Message::CaughtUp,
        b"refused" | b"ended" => bail!("refused"),
        _ => Message::Other,
    })
}

/// What stands between `prefix` and `end` at the start of `text`, and what follows.
fn value_after<'a>(text: &'a [u8], prefix: &[u8], end: u8) -> Result<(&'a [u8], &'a [u8])> {
    let text = text.strip_prefix(prefix).context("the fields are in an unexpected order")?;
    let length = memchr(end, text).context("the message is cut short")?;
    Ok((&text[..length], &text[length + 1..]))
}

pub struct Appender {
    transport: Transport,
    text: Vec<u8>,
}

enum Transport {
    Http { wire: Wire, head: String, source_seq: Option<u64>, run: usize },
    Calls(Connection),
}

impl Writer for Appender {
    fn send(&mut self, batch: Batch) {
        let Self { transport, text } = self;
        let mut digits = itoa::Buffer::new();
        text.clear();
        match transport {
            Transport::Http { wire, head, source_seq, run } => {
                put(&mut wire.out, ["POST /v1/runs/", run_name(batch.run), "/entries"]);
                if let Some(seq) = source_seq {
                    put(&mut wire.out, ["?sourceId=bench&sourceSeq=", digits.format(*seq)]);
                    *seq += 1;
                }
                put(&mut wire.out, [head]);
                batch.write_json(text);
                http::put_json_body(&mut wire.out, text);
                *run = batch.run;
            }
            Transport::Calls(connection) => {
                // A run has one call in flight, so its number can be the call's id.
                put(text, [r#"{"type":"call","id":"#, digits.format(batch.run)]);
                put(text, [r#","name":"append","params":{"runId":""#, run_name(batch.run), "\"}}\n"]);
                batch.write_json(text);
                connection.socket.send(text);
            }
        }
    }

    async fn acknowledged(&mut self) -> Result<usize> {
        match &mut self.transport {
            Transport::Http { wire, run, .. } => http::response(wire).await.map(|()| *run),
            Transport::Calls(connection) => loop {
                if let Message::Reply { id } = connection.receive(|_| Ok(())).await? {
                    return Ok(id);
                }
            },
        }
    }
}

pub struct Subscriber {
    connection: Connection,
    subscriptions: usize,
    caught_up: usize,
    /// What the first subscription has taken since it last returned credit.
    frames: usize,
    bytes: usize,
}

impl Follower for Subscriber {
    async fn receive(&mut self, tally: &mut Tally) -> Result<()> {
        match self.connection.receive(|piece| tally.add_piece(piece)).await? {
            Message::CaughtUp => self.caught_up += 1,
            Message::Frame { bytes } => {
                self.frames += 1;
                self.bytes += bytes;
                if self.frames >= CREDIT_FRAMES || self.bytes >= CREDIT_BYTES {
                    let credit = format!(r#"{{"type":"credit","id":1,"frames":{}}}"#, self.frames);
                    self.connection.socket.send(credit.as_bytes());
                    (self.frames, self.bytes) = (0, 0);
                }
            }
            _ => {}
        }
        Ok(())
    }

    async fn settle(&mut self) -> Result<()> {
        while self.caught_up < self.subscriptions {
            self.receive(&mut Tally::default()).await?;
        }
        Ok(())
    }

    fn also_follow(&mut self, run: usize) -> Result<()> {
        self.subscriptions += 1;
        let (id, run) = (self.subscriptions, run_name(run));
        let message = format!(r#"{{"type":"subscribe","id":{id},"scope":{{"runId":"{run}"}},"limit":{READ_LIMIT}}}"#);
        self.connection.socket.send(message.as_bytes());
        Ok(())
    }
}
