//! Which pages may call. A bearer capability works from any origin, since a page must hold it to send it. A browser sends
//! a cookie for any page, so cookies work only from the server's own origin and the configured ones.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use cookie::{Cookie, SameSite, time::Duration};
use hyper::{
    HeaderMap, StatusCode,
    header::{self, HeaderValue},
};
use sha2::{Digest, Sha256};
use wakeline_protocol::{Error, Grant, Result, json, requests::CookieSet};

use super::{
    Server,
    http::{self, Response, text},
};
use crate::{clock, decode};

/// Adds the headers that let another origin's page read a response.
pub fn allow(server: &Server, request: &HeaderMap, response: &mut HeaderMap) {
    let Some(origin) = request.get(header::ORIGIN) else { return };
    if is_configured(server, origin) {
        response.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
        response.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    } else {
        response.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, HeaderValue::from_static("*"));
    }
    response.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("retry-after"));
    response.insert(header::VARY, HeaderValue::from_static("origin"));
}

pub fn preflight(request: &HeaderMap) -> Response {
    let mut response = http::empty(StatusCode::NO_CONTENT);
    http::set_headers(
        &mut response,
        &[("access-control-allow-methods", "GET, POST, PUT, DELETE"), ("access-control-max-age", "7200")],
    );
    if let Some(wanted) = request.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        response.headers_mut().insert(header::ACCESS_CONTROL_ALLOW_HEADERS, wanted.clone());
    }
    response
}

/// Puts the bearer capability in a cookie whose name follows from it, so that tabs with different ones do not collide.
pub fn set_cookie(server: &Server, headers: &HeaderMap, query: &str) -> Result<Response> {
    let capability = http::bearer(headers)?;
    let grant = server.gate.verify(capability)?;
    check_trusted(server, headers)?;
    decode::no_query(query)?;
    let name = format!("wakeline-{}", BASE64.encode(&Sha256::digest(capability)[..9]));
    let is_https = text(headers, header::ORIGIN).is_some_and(|origin| origin.starts_with("https:"))
        || text(headers, "x-forwarded-proto") == Some("https");
    let lifetime_ms = grant.expires_at_ms().saturating_sub(clock::now_ms());
    // With no path, the cookie is for the folder of this request: /v1, under whatever prefix a proxy adds.
    let cookie = Cookie::build((&name, capability))
        .http_only(true)
        .same_site(SameSite::Strict)
        .secure(is_https)
        .max_age(Duration::seconds(lifetime_ms.div_ceil(1000) as i64));
    let cookie = HeaderValue::try_from(cookie.to_string()).map_err(|_| Error::unauthorized())?;
    let mut response = http::json_response(json::text(&CookieSet { cookie: name }).into());
    response.headers_mut().insert(header::SET_COOKIE, cookie);
    Ok(response)
}

/// The grant of the cookie called `name`.
pub fn cookie_grant(server: &Server, headers: &HeaderMap, name: &str) -> Result<Grant> {
    check_trusted(server, headers)?;
    // Another application's cookie on this host may not be text.
    let lines = headers.get_all(header::COOKIE).into_iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let cookie = lines.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == name);
    server.gate.verify(cookie.ok_or_else(Error::unauthorized)?.value())
}

fn check_trusted(server: &Server, headers: &HeaderMap) -> Result<()> {
    let origin = headers.get(header::ORIGIN);
    // A browser's own word comes first, because a proxy may have rewritten `Host`. A page can forge neither.
    let is_own = match (text(headers, "sec-fetch-site"), origin) {
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, None) => true,
        (None, Some(origin)) => {
            let host = origin.to_str().ok().and_then(|origin| origin.split_once("://")).map(|(_, host)| host);
            host.is_some() && host == text(headers, header::HOST)
        }
    };
    if is_own || origin.is_some_and(|origin| is_configured(server, origin)) {
        Ok(())
    } else {
        Err(Error::unauthorized())
    }
}

fn is_configured(server: &Server, origin: &HeaderValue) -> bool {
    server.config.cookie_origins.iter().any(|configured| origin == configured)
}
