//! HTTP/1.1 on a kept-alive connection. A status of 300 or more is an error that quotes the answer.

use anyhow::{Result, anyhow};
use httparse::Status;

use super::{Stop, Wire, bytes, put};

/// Ends a request's headers and adds its JSON body.
pub fn put_json_body(out: &mut Vec<u8>, body: &[u8]) {
    let mut length = itoa::Buffer::new();
    put(out, ["Content-Type: application/json\r\nContent-Length: ", length.format(body.len()), "\r\n\r\n"]);
    out.extend_from_slice(body);
}

/// Reads a response, with its body if it states a length. A chunked body or an upgraded connection is left to read.
pub async fn response(wire: &mut Wire) -> Result<()> {
    response_body(wire, |_| ()).await
}

/// Like [`response`], and returns what `take` makes of the body.
pub async fn response_body<T>(wire: &mut Wire, take: impl Fn(&[u8]) -> T) -> Result<T> {
    wire.parse(|input| {
        let mut headers = [httparse::EMPTY_HEADER; 24];
        let mut response = httparse::Response::new(&mut headers);
        let Status::Complete(head) = response.parse(input)? else { return Err(Stop::Short) };
        let length = match response.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length")) {
            Some(header) => str::from_utf8(header.value)?.parse()?,
            None => 0,
        };
        let body = &bytes(input, head + length)?[head..];
        match response.code {
            Some(code @ 300..) => Err(anyhow!("HTTP {code}: {}", String::from_utf8_lossy(body)).into()),
            _ => Ok(take(body)),
        }
    })
    .await
}

/// Hands the next chunk of an endless body to `consume`.
pub async fn chunk(wire: &mut Wire, consume: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let length = wire
        .parse(|input| match httparse::parse_chunk_size(input) {
            Ok(Status::Complete((_, 0))) => Err(anyhow!("the server ended the response").into()),
            Ok(Status::Complete((line, length))) => bytes(input, line).map(|_| length),
            Ok(Status::Partial) => Err(Stop::Short),
            Err(error) => Err(anyhow!("{error}").into()),
        })
        .await?;
    wire.pieces(usize::try_from(length)?, consume).await?;
    wire.parse(|input| bytes(input, "\r\n".len()).map(drop)).await
}
