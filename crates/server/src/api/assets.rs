//! The browser page, from files that were built into the binary. It holds no data, so it needs no capability.

use bytes::Bytes;
use hyper::{Method, http::request::Parts};

use super::http::{self, Response};

const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/page.rs"));

const UNBUILT: &str = "This Wakeline server was built without its page. Everything else works.\n\
    For a server with the page, run `cargo xtask dist` in a checkout, and use dist/wakeline.\n";

const POLICY: &str = "default-src 'none'; script-src 'self' 'wasm-unsafe-eval'; style-src 'self'; img-src 'self' data:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub fn answer(request: &Parts) -> Option<Response> {
    let name = match request.uri.path().strip_prefix('/')? {
        _ if !matches!(request.method, Method::GET | Method::HEAD) => return None,
        "" => "index.html",
        name => name,
    };
    let mut response = match FILES.iter().find(|(file, _)| *file == name) {
        Some((_, contents)) => http::response(content_type(name), Bytes::from_static(contents)),
        None if name == "index.html" => http::response("text/plain; charset=utf-8", UNBUILT.into()),
        None => return None,
    };
    let headers = [
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "no-referrer"),
        ("cache-control", "no-cache"),
    ];
    http::set_headers(&mut response, &headers);
    Some(response)
}

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        Some("wasm") => "application/wasm",
        _ => "application/octet-stream",
    }
}
