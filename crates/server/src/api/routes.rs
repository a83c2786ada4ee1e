//! The one table that gives each request its handler, for HTTP and the WebSocket alike.

use bytes::Bytes;
use futures_util::future::BoxFuture;
use percent_encoding::{AsciiSet, utf8_percent_encode};
use serde::{Serialize, de::DeserializeOwned};
use wakeline_protocol::{Code, Error, Grant, Result, json, requests::*};

use super::Server;
use crate::decode;

const QUERY_SIGNS: &AsciiSet = &AsciiSet::EMPTY.add(b'&').add(b'+');

macro_rules! endpoints {
    (|$server:ident, $grant:ident| $($request:ident($params:pat, $body:pat) => $answer:expr,)*) => {
        const ENDPOINTS: &[Endpoint] = &[$(Endpoint {
            route: $request::ROUTE,
            handle: |$server, $grant, input| Box::pin(async move {
                let ($params, $body) = input.decode::<$request>()?;
                $answer
            }),
        }),*];
    };
}

endpoints! { |server, grant|
    Append(request, entries) => reply::<Append>(server.journal.append(grant, request, entries).await?),
    ReadRun(request, ()) => server.held(grant, server.reads.read_run(grant, request)).await,
    Read(_, request) => {
        let grant = server.gate.with_branch(grant, request.branch_capability.as_deref())?;
        server.held(&grant, server.reads.read(&grant, request)).await
    },
    ListRuns(request, ()) => reply::<ListRuns>(server.held(grant, server.reads.list_runs(grant, request)).await?),
    WatchRuns(request, ()) => reply::<WatchRuns>(server.held(grant, server.reads.run_changes(grant, request)).await?),
    Mint(_, request) => reply::<Mint>(server.gate.mint(grant, &request)?),
    Revoke(request, ()) => reply::<Revoke>(server.gate.revoke(grant, request).await?),
    GetInfo(_, ()) => reply::<GetInfo>(server.gate.info(grant)),

    Close(request, body) => reply::<Close>(server.journal.close_run(grant, request, body).await?),
    PutLease(request, body) => reply::<PutLease>(server.journal.lease(grant, request, body).await?),
    ReleaseLease(request, ()) => reply::<ReleaseLease>(server.journal.release_lease(grant, request).await?),
    PutSnapshot(request, body) => reply::<PutSnapshot>(server.journal.put_snapshot(grant, request, body).await?),
    GetSnapshot(request, ()) => server.held(grant, server.journal.snapshot(grant, request)).await,
    DeleteSnapshot(request, ()) => reply::<DeleteSnapshot>(server.journal.delete_snapshot(grant, request).await?),
    PutCheckpoint(request, body) => reply::<PutCheckpoint>(server.journal.put_checkpoint(grant, request, body).await?),
    GetCheckpoint(request, ()) => server.held(grant, server.journal.checkpoint(grant, request)).await,
    DeleteCheckpoint(request, ()) => reply::<DeleteCheckpoint>(server.journal.delete_checkpoint(grant, request).await?),
    Compact(request, body) => reply::<Compact>(server.journal.compact(grant, request, body).await?),
    RewindRun(request, body) => reply::<RewindRun>(server.journal.rewind(grant, request, body).await?),
    DeleteRun(request, ()) => reply::<DeleteRun>(server.journal.delete_run(grant, request).await?),
}

/// The routes that are not a request with one JSON answer, and so are not calls on the WebSocket.
const SPECIAL: &[(&str, &str, Destination)] = &[
    ("GET", "/v1/runs/{runId}/events", Destination::Events),
    ("GET", wakeline_protocol::socket::PATH, Destination::Socket),
    ("POST", "/v1/cookie", Destination::Cookie),
];

pub struct Endpoint {
    pub route: &'static Route,
    /// Answers with the reply's JSON text.
    pub handle: for<'a> fn(&'a Server, &'a Grant, Input) -> BoxFuture<'a, Result<Bytes>>,
}

#[derive(Clone, Copy)]
pub enum Destination {
    Call(&'static Endpoint),
    Events,
    Socket,
    Cookie,
}

/// For each path, where each of its methods leads.
pub type Router = matchit::Router<Vec<(&'static str, Destination)>>;

/// A request, before its type is known.
pub struct Input {
    pub params: Params,
    pub body: Vec<u8>,
    pub is_lines: bool,
}

pub enum Params {
    Query(String),
    Json(String),
}

impl Server {
    /// Every route under `/v1`: its method, its path, and its name on the WebSocket if it has one.
    pub fn routes() -> impl Iterator<Item = (&'static str, &'static str, Option<&'static str>)> {
        destinations().map(|(method, path, destination)| match destination {
            Destination::Call(endpoint) => (method, path, Some(endpoint.route.name)),
            _ => (method, path, None),
        })
    }

    /// Runs a read, which may wait. It ends when its grant does, and checks that again before it answers.
    async fn held<T>(&self, grant: &Grant, read: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            answer = read => self.gate.check(grant).and(answer),
            error = self.interruption(grant) => Err(error),
        }
    }
}

impl Endpoint {
    pub fn named(name: &str) -> Result<&'static Self> {
        let endpoint = ENDPOINTS.iter().find(|endpoint| endpoint.route.name == name);
        endpoint.ok_or_else(|| Error::new(Code::NotFound, "there is no such call").at("name"))
    }
}

pub fn router() -> Router {
    let mut paths = std::collections::BTreeMap::<_, Vec<_>>::new();
    destinations().for_each(|(method, path, destination)| paths.entry(path).or_default().push((method, destination)));
    let mut router = Router::new();
    paths.into_iter().for_each(|(path, methods)| router.insert(path, methods).expect("no two paths conflict"));
    router
}

/// A path's parameters and its query's, as one query.
pub fn query(params: &matchit::Params, query: &str) -> String {
    let mut all = String::with_capacity(64 + query.len());
    for (name, segment) in params.iter() {
        all.extend([name, "="]);
        // The segment is percent-encoded already, but for what has a meaning only in a query.
        all.extend(utf8_percent_encode(segment, QUERY_SIGNS));
        all.push('&');
    }
    all + query
}

fn destinations() -> impl Iterator<Item = (&'static str, &'static str, Destination)> {
    let calls =
        ENDPOINTS.iter().map(|endpoint| (endpoint.route.method, endpoint.route.path, Destination::Call(endpoint)));
    calls.chain(SPECIAL.iter().copied())
}

fn reply<R: Request<Reply: Serialize>>(reply: R::Reply) -> Result<Bytes> {
    Ok(json::text(&reply).into())
}

impl Input {
    fn decode<R: Request<Body: Body>>(self) -> Result<(R, R::Body)> {
        let params = match &self.params {
            Params::Query(query) => decode::query(query)?,
            Params::Json(text) => decode::json(text)?,
        };
        Ok((params, R::Body::read(self.body, self.is_lines)?))
    }
}

trait Body: Sized {
    fn read(bytes: Vec<u8>, is_lines: bool) -> Result<Self>;
}

/// A body that is one JSON object.
trait Object: DeserializeOwned {}
impl Object for ReadBody {}
impl Object for MintBody {}
impl Object for CloseBody {}
impl Object for LeaseBody {}
impl Object for SnapshotBody {}
impl Object for CheckpointBody {}
impl Object for CompactBody {}
impl Object for RewindBody {}

impl<T: Object> Body for T {
    fn read(bytes: Vec<u8>, _: bool) -> Result<Self> {
        decode::json(decode::text(&bytes)?)
    }
}

impl Body for NewEntries {
    fn read(text: Vec<u8>, is_lines: bool) -> Result<Self> {
        Ok(Self { text, is_lines })
    }
}

impl Body for () {
    fn read(bytes: Vec<u8>, _: bool) -> Result<Self> {
        match bytes.trim_ascii() {
            b"" | b"{}" => Ok(()),
            _ => Err(Error::invalid("this request takes no body")),
        }
    }
}
