//! One HTTP request: find its route, verify its capability before anything else, read its body within bounds, and turn an
//! error into a status.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use constant_time_eq::constant_time_eq;
use futures_util::FutureExt;
use http_body_util::{BodyExt, Either, Full};
use hyper::{
    HeaderMap, Method, StatusCode,
    body::{Body as _, Frame, Incoming},
    header::{self, AsHeaderName, HeaderName, HeaderValue},
    http::request::Parts,
};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};
use wakeline_protocol::{
    Code, Error, Grant, Result, json,
    requests::{BRANCH_CAPABILITY_HEADER, Bulk, Route},
};

use super::{
    Server, assets, events, millis, origin,
    routes::{self, Destination, Endpoint, Input, Params},
    socket,
};

/// How long the rest of a refused body is read and dropped. Closing on unread bytes resets the connection, and the
/// sender would see that and not the refusal.
const LINGER: Duration = Duration::from_secs(2);

/// Room is made for this much of a body on its sender's word, and for the rest as it comes.
const PLANNED_BYTES: u64 = 64 << 10;
const BRANCH_CAPABILITY: HeaderName = HeaderName::from_static(BRANCH_CAPABILITY_HEADER);
const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

pub type Request = hyper::Request<Incoming>;
pub type Response = hyper::Response<Either<Full<Bytes>, events::Body>>;

/// The capability that a connection last presented. Most present one for their whole life, and it is verified once.
#[derive(Default)]
pub struct Caller(Mutex<Option<(Vec<u8>, Grant)>>);

impl Caller {
    /// The grant of a request's headers.
    pub fn authorize(&self, server: &Server, headers: &HeaderMap) -> Result<Grant> {
        let (presented, mut last) =
            (headers.get(header::AUTHORIZATION).ok_or_else(Error::unauthorized)?.as_bytes(), self.0.lock());
        let grant = match &*last {
            // Behind a proxy, the last may have been someone else's.
            Some((text, grant)) if constant_time_eq(text, presented) => server.gate.check(grant).map(|()| grant)?,
            _ => &last.insert((presented.into(), server.gate.verify(bearer(headers)?)?)).1,
        };
        server.gate.with_branch(grant, headers.get(BRANCH_CAPABILITY).map(|value| value.to_str().unwrap_or("")))
    }
}

pub async fn answer(server: &Arc<Server>, caller: &Caller, request: Request) -> Result<Response, Infallible> {
    let (mut head, mut body) = request.into_parts();
    let mut response = route(server, caller, &mut head, &mut body).await.unwrap_or_else(|error| {
        tracing::debug!(method = %head.method, path = head.uri.path(), code = ?error.code, "refused");
        refusal(&error)
    });
    if !body.is_end_stream() && response.status() != StatusCode::OK {
        tokio::spawn(timeout(LINGER, async move { while let Some(Ok(_)) = body.frame().await {} }));
    }
    origin::allow(server, &head.headers, response.headers_mut());
    Ok(response)
}

async fn route(server: &Arc<Server>, caller: &Caller, head: &mut Parts, body: &mut Incoming) -> Result<Response> {
    let not_found = || Error::new(Code::NotFound, "there is no such route");
    let Ok(found) = server.router.at(head.uri.path()) else { return assets::answer(head).ok_or_else(not_found) };
    if head.method == Method::OPTIONS {
        return Ok(origin::preflight(&head.headers));
    }
    let (_, destination) = found.value.iter().find(|(method, _)| head.method == *method).ok_or_else(not_found)?;
    let query = routes::query(&found.params, head.uri.query().unwrap_or(""));
    match *destination {
        Destination::Call(endpoint) => {
            call(server, caller.authorize(server, &head.headers)?, endpoint, &head.headers, query, body).await
        }
        Destination::Events => Box::pin(events::open(server, caller, &head.headers, &query)).await,
        Destination::Socket => socket::upgrade(server, head, &query),
        Destination::Cookie => origin::set_cookie(server, &head.headers, &query),
    }
}

async fn call(
    server: &Server,
    grant: Grant,
    endpoint: &Endpoint,
    headers: &HeaderMap,
    mut query: String,
    body: &mut Incoming,
) -> Result<Response> {
    if let Some(key) = headers.get(IDEMPOTENCY_KEY).filter(|_| endpoint.route.bulk == Bulk::Append) {
        if form_urlencoded::parse(query.as_bytes()).any(|(name, _)| name == "sourceId" || name == "sourceSeq") {
            return Err(Error::invalid("send Idempotency-Key, or sourceId and sourceSeq, but not both").at("sourceId"));
        }
        query.push_str("&sourceSeq=0&sourceId=");
        query.extend(form_urlencoded::byte_serialize(key.as_bytes()));
    }
    let media_type = text(headers, header::CONTENT_TYPE).and_then(|value| value.split(';').next()).unwrap_or("");
    let is_lines = media_type.trim().eq_ignore_ascii_case("application/x-ndjson");
    let body = read_body(server, &grant, body, endpoint.route).await?;
    Ok(json_response((endpoint.handle)(server, &grant, Input { params: Params::Query(query), body, is_lines }).await?))
}

pub fn bearer(headers: &HeaderMap) -> Result<&str> {
    match text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' ')) {
        Some((scheme, capability)) if scheme.eq_ignore_ascii_case("bearer") => Ok(capability.trim()),
        _ => Err(Error::unauthorized()),
    }
}

pub fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

async fn read_body(server: &Server, grant: &Grant, body: &mut Incoming, route: &Route) -> Result<Vec<u8>> {
    let check = |bytes| route.check_body(bytes, &server.limits().for_clients());
    check(body.size_hint().lower().try_into().unwrap_or(usize::MAX))?;
    let (mut bytes, mut reservations, mut began) =
        (Vec::with_capacity(body.size_hint().lower().min(PLANNED_BYTES) as usize), Vec::new(), None);
    while !body.is_end_stream() {
        // Most bodies come with their head, and need no timer.
        let frame = match body.frame().now_or_never() {
            Some(frame) => frame,
            None => {
                Box::pin(await_frame(server, grant, body, *began.get_or_insert_with(Instant::now), bytes.len())).await?
            }
        };
        let Some(frame) = frame else { break };
        let data = frame.map_err(|_| Error::invalid("the body was cut off"))?.into_data().unwrap_or_default();
        check(bytes.len() + data.len())?;
        if !body.is_end_stream() {
            reservations.push(server.journal.reserve(data.len())?);
        }
        bytes.extend_from_slice(&data);
    }
    Ok(bytes)
}

/// Waits for more of a body, for as long as what has come of it has earned, and its grant holds.
async fn await_frame(
    server: &Server,
    grant: &Grant,
    body: &mut Incoming,
    began: Instant,
    bytes: usize,
) -> Result<Option<hyper::Result<Frame<Bytes>>>> {
    let limits = server.limits();
    let earned = Duration::from_secs_f64(bytes as f64 / limits.slowest_bytes_per_second as f64);
    let deadline = (began + earned + millis(limits.request_ms)).min(Instant::now() + millis(limits.silence_ms));
    let frame = timeout_at(deadline, body.frame()).await.map_err(|_| Error::invalid("the body arrived too slowly"))?;
    server.gate.check(grant).map(|()| frame)
}

pub fn response(content_type: &'static str, body: Bytes) -> Response {
    let mut response = Response::new(Either::Left(Full::new(body)));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn json_response(body: Bytes) -> Response {
    let mut response = response("application/json", body);
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

pub fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(Either::Left(Full::default()));
    *response.status_mut() = status;
    response
}

pub fn set_headers(response: &mut Response, headers: &[(&'static str, &'static str)]) {
    for &(name, value) in headers {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
}

pub fn error_text(error: &Error) -> String {
    format!(r#"{{"error":{}}}"#, json::text(error))
}

fn refusal(error: &Error) -> Response {
    let mut response = json_response(error_text(error).into());
    *response.status_mut() =
        StatusCode::from_u16(error.code.http_status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    if let Some(after_ms) = error.retry_after_ms {
        response.headers_mut().insert(header::RETRY_AFTER, after_ms.div_ceil(1000).into());
    }
    if error.code == Code::Unauthorized {
        set_headers(&mut response, &[("www-authenticate", "Bearer")]);
    }
    response
}
