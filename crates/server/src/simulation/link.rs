//! A client, and the unreliable network between it and the server's own socket sessions and routes.

use std::{
    future::pending,
    rc::Rc,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use serde_json::value::RawValue;
use tokio::sync::{
    mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    oneshot,
};
use wakeline_protocol::{
    Result,
    client::{self, Client, Fetch, Options, Response, Source},
    json,
};

use super::world::World;
use crate::{
    Server,
    api::{
        routes::{self, Destination, Input, Params},
        socket::{self, End, Wire},
    },
    clock::now_ms,
};

pub type Json = Box<RawValue>;
pub type Output = client::Output<Json>;

pub struct Link {
    pub client: Client<Json>,
    world: Rc<World>,
    socket: Option<UnboundedSender<Bytes>>,
    arrivals: (UnboundedSender<Arrival>, UnboundedReceiver<Arrival>),
}

enum Arrival {
    Open(u32),
    Message(u32, Bytes),
    Closed(u32),
    Response(u32, Option<Result<Bytes>>),
}

impl Link {
    pub fn new(world: &Rc<World>) -> Self {
        let entropy = [(); 4].map(|()| world.draw(0..=usize::MAX) as u64);
        let options = Options { capability: Source::Asked, has_socket: !world.one_in(3), held_polls: 4, entropy };
        Self { client: Client::new(options), world: world.clone(), socket: None, arrivals: unbounded_channel() }
    }

    /// The next thing that a job has to say. Dropping this loses nothing.
    pub async fn next(&mut self) -> Output {
        loop {
            while let Some(output) = self.client.poll_output(now_ms()) {
                match output {
                    Output::AskCapability { job } => {
                        let ttl_ms = if self.world.strikes(2) { self.world.draw(500..=3000) as u64 } else { 3_600_000 };
                        self.client.handle_capability(now_ms(), job, Ok(self.world.host.mint(ttl_ms)));
                    }
                    Output::OpenSocket { id } => self.open(id),
                    Output::Send(text) => _ = self.socket.as_ref().map(|socket| socket.send(text.into())),
                    Output::CloseSocket => self.socket = None,
                    Output::Fetch(fetch) => {
                        _ = tokio::task::spawn_local(exchange(self.world.clone(), fetch, self.arrivals.0.clone()))
                    }
                    Output::AbortFetch { .. } | Output::Status(_) => {}
                    output => return output,
                }
            }
            let wait_ms = self.client.poll_deadline().map_or(u32::MAX.into(), |at_ms| at_ms.saturating_sub(now_ms()));
            if let Ok(Some(arrival)) =
                tokio::time::timeout(Duration::from_millis(wait_ms), self.arrivals.1.recv()).await
            {
                self.take(arrival);
            }
        }
    }

    fn take(&mut self, arrival: Arrival) {
        match arrival {
            Arrival::Open(id) => self.client.handle_socket_open(id),
            Arrival::Message(id, text) => {
                self.client.handle_message(now_ms(), id, serde_json::from_slice(&text).ok(), text.len())
            }
            Arrival::Closed(id) => self.client.handle_socket_closed(now_ms(), id),
            Arrival::Response(id, answer) => {
                let response = answer.ok_or_else(|| "lost".into()).map(|answer| {
                    let refusal = |error: wakeline_protocol::Error| {
                        (error.code.http_status(), format!(r#"{{"error":{}}}"#, json::text(&error)).into())
                    };
                    let (status, text): (_, Bytes) = answer.map_or_else(refusal, |text| (200, text));
                    Response {
                        status,
                        retry_after_seconds: None,
                        body: serde_json::from_slice(&text).ok(),
                        body_bytes: text.len(),
                    }
                });
                self.client.handle_response(now_ms(), id, response);
            }
        }
    }

    fn open(&mut self, id: u32) {
        let (world, arrivals) = (self.world.clone(), self.arrivals.0.clone());
        let ((socket, sent), (to_server, inbox), (outbox, from_server)) =
            (unbounded_channel(), unbounded_channel(), unbounded_channel());
        self.socket = Some(socket);
        if let Some(server) = world.host.server() {
            world.host.spawn(socket::converse(server, Channels { inbox, outbox }));
            _ = arrivals.send(Arrival::Open(id));
        }
        tokio::task::spawn_local(async move {
            tokio::select! {
                biased;
                () = carry(&world, sent, |text| _ = to_server.send(text)) => {}
                () = carry(&world, from_server, |text| _ = arrivals.send(Arrival::Message(id, text))) => {}
            }
            _ = arrivals.send(Arrival::Closed(id));
        });
    }
}

/// One direction of a socket, until it is cut or its sender is gone.
async fn carry(world: &World, mut messages: UnboundedReceiver<Bytes>, deliver: impl Fn(Bytes)) {
    while let Some(text) = messages.recv().await.filter(|_| !world.strikes(150)) {
        world.pause(if world.strikes(30) { 200 } else { 4 }).await;
        if world.strikes(1000) {
            // Silence, and no word that the connection is gone.
            pending::<()>().await;
        }
        let is_frame = text.starts_with(br#"{"type":"frame""#);
        let copies = if is_frame && world.strikes(15) { 2 } else { usize::from(!(is_frame && world.strikes(60))) };
        (0..copies).for_each(|_| deliver(text.clone()));
    }
}

async fn exchange(world: Rc<World>, fetch: Fetch, arrivals: UnboundedSender<Arrival>) {
    let (id, fetch) = (fetch.id, Rc::new(fetch));
    if world.strikes(15) {
        // A copy that turns up much later, and whose answer nobody reads.
        let (world, fetch) = (world.clone(), fetch.clone());
        tokio::task::spawn_local(async move { request(&world, fetch, 1000).await });
    }
    let answer = request(&world, fetch, 4).await.filter(|_| !world.strikes(20));
    world.pause(4).await;
    _ = arrivals.send(Arrival::Response(id, answer));
}

/// `None` if the server is down, or goes down.
async fn request(world: &World, fetch: Rc<Fetch>, most_delay_ms: usize) -> Option<Result<Bytes>> {
    world.pause(most_delay_ms).await;
    let (server, (reply, answer)) = (world.host.server()?, oneshot::channel());
    world.host.spawn(async move { _ = reply.send(route(&server, &fetch).await) });
    answer.await.ok()
}

async fn route(server: &Arc<Server>, fetch: &Fetch) -> Result<Bytes> {
    let (path, query) = fetch.path.split_once('?').unwrap_or((&fetch.path, ""));
    let found = server.router.at(path).unwrap();
    let Some((_, Destination::Call(endpoint))) = found.value.iter().find(|(method, _)| *method == fetch.method) else {
        panic!("no route {path}")
    };
    let input = Input {
        params: Params::Query(routes::query(&found.params, query)),
        body: fetch.body.clone().unwrap_or_default().into(),
        is_lines: false,
    };
    (endpoint.handle)(server, &server.gate.verify(&fetch.capability)?, input).await
}

struct Channels {
    inbox: UnboundedReceiver<Bytes>,
    outbox: UnboundedSender<Bytes>,
}

impl Wire for Channels {
    fn limit_messages(&mut self, _: usize) {}

    fn poll_message(&mut self, cx: &mut Context) -> Poll<Result<Bytes, End>> {
        self.inbox.poll_recv(cx).map(|message| message.ok_or(End::Gone))
    }

    fn poll_room(&mut self, _: &mut Context) -> Poll<Result<(), End>> {
        Poll::Ready(Ok(()))
    }

    fn poll_flush(&mut self, _: &mut Context) -> Poll<Result<(), End>> {
        Poll::Ready(Ok(()))
    }

    fn send(&mut self, text: Bytes) -> Result<(), End> {
        self.outbox.send(text).map_err(|_| End::Gone)
    }

    fn ping(&mut self, _: Duration) -> Result<(), End> {
        Ok(())
    }

    async fn close(&mut self, last: Bytes, _: bool) {
        _ = self.send(last);
    }
}
