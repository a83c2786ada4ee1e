//! A WebSocket client that passes each message on in pieces, without gathering it, and answers pings.

use std::net::SocketAddr;

use anyhow::{Result, bail};

use super::{Stop, Wire, bytes, http, put};

const FINAL: u8 = 0x80;
const MASKED: u8 = 0x80;
const TEXT: u8 = 0x1;
const CLOSE: u8 = 0x8;
const PING: u8 = 0x9;
const PONG: u8 = 0xa;

pub struct WebSocket {
    wire: Wire,
}

impl WebSocket {
    pub async fn connect(address: SocketAddr, path: &str) -> Result<Self> {
        let mut wire = Wire::connect(address).await?;
        put(&mut wire.out, ["GET ", path, " HTTP/1.1\r\nHost: ", &address.to_string(), "\r\n"]);
        put(&mut wire.out, ["Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"]);
        put(&mut wire.out, ["Sec-WebSocket-Key: d2FrZWxpbmUtYmVuY2gtMQ==\r\n\r\n"]);
        http::response(&mut wire).await?;
        Ok(Self { wire })
    }

    /// Queues a text message, which leaves at the next wait for input.
    pub fn send(&mut self, text: &[u8]) {
        self.put_frame(TEXT, text);
    }

    /// Hands the next message to `consume` and returns its length.
    pub async fn receive(&mut self, mut consume: impl FnMut(&[u8]) -> Result<()>) -> Result<usize> {
        let mut total = 0;
        loop {
            let (flags, length) = self.wire.parse(frame_header).await?;
            match flags & 0x0f {
                CLOSE => bail!("the server closed the WebSocket"),
                opcode @ (PING | PONG) => {
                    let payload = self.wire.parse(|input| bytes(input, length).map(<[u8]>::to_vec)).await?;
                    if opcode == PING {
                        self.put_frame(PONG, &payload);
                    }
                }
                _ => {
                    self.wire.pieces(length, &mut consume).await?;
                    total += length;
                    if flags & FINAL != 0 {
                        return Ok(total);
                    }
                }
            }
        }
    }

    fn put_frame(&mut self, opcode: u8, payload: &[u8]) {
        let out = &mut self.wire.out;
        out.push(FINAL | opcode);
        match u16::try_from(payload.len()) {
            Ok(length @ ..126) => out.push(MASKED | length as u8),
            Ok(length) => {
                out.push(MASKED | 126);
                out.extend(length.to_be_bytes());
            }
            Err(_) => {
                out.push(MASKED | 127);
                out.extend((payload.len() as u64).to_be_bytes());
            }
        }
        // A mask of zeros leaves the payload as it is, which spares the load generator a pass over it.
        out.extend([0; 4]);
        out.extend_from_slice(payload);
    }
}

/// A frame's first byte and the length of its payload.
fn frame_header(input: &mut &[u8]) -> Result<(u8, usize), Stop> {
    let start = bytes(input, 2)?;
    let length = match start[1] {
        126 => bytes(input, 2)?,
        127 => bytes(input, 8)?,
        _ => &start[1..],
    };
    Ok((start[0], length.iter().fold(0, |length, byte| length << 8 | usize::from(*byte))))
}
