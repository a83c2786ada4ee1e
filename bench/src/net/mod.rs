//! A buffered TCP connection, and just enough of each protocol on top of it.
//!
//! Every system is driven through the same [`Wire`]: output leaves in one write when the caller has to wait, and input
//! passes through one small buffer, however large the message. So the load generator costs each system the same.

pub mod http;
pub mod resp;
pub mod websocket;

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const READ_SIZE: usize = 64 * 1024;

/// Why a parser gave no value.
pub enum Stop {
    /// The rest has not arrived. The parser will be called again, from the same place.
    Short,
    Failed(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// Takes `length` bytes off the front of `input`.
pub fn bytes<'a>(input: &mut &'a [u8], length: usize) -> Result<&'a [u8], Stop> {
    input.split_off(..length).ok_or(Stop::Short)
}

/// Adds each of `parts` to `out`.
pub fn put<const N: usize>(out: &mut Vec<u8>, parts: [&str; N]) {
    for part in parts {
        out.extend_from_slice(part.as_bytes());
    }
}

pub struct Wire {
    /// What to send before the next wait for input.
    pub out: Vec<u8>,
    stream: TcpStream,
    input: Vec<u8>,
    consumed: usize,
}

impl Wire {
    pub async fn connect(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self { out: Vec::new(), stream, input: Vec::with_capacity(READ_SIZE), consumed: 0 })
    }

    /// Reads until `parser` finds a whole value, and consumes what it took off the front of its input.
    pub async fn parse<T>(&mut self, mut parser: impl FnMut(&mut &[u8]) -> Result<T, Stop>) -> Result<T> {
        loop {
            let mut rest = &self.input[self.consumed..];
            match parser(&mut rest) {
                Ok(value) => {
                    self.consumed = self.input.len() - rest.len();
                    return Ok(value);
                }
                Err(Stop::Failed(error)) => return Err(error),
                Err(Stop::Short) => self.exchange().await?,
            }
        }
    }

    /// Hands the next `length` bytes to `consume`, in pieces as they arrive.
    pub async fn pieces(&mut self, mut length: usize, mut consume: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        while length > 0 {
            length -= self
                .parse(|input| {
                    let piece = bytes(input, input.len().clamp(1, length))?;
                    consume(piece)?;
                    Ok(piece.len())
                })
                .await?;
        }
        Ok(())
    }

    /// Sends the output now.
    pub async fn flush(&mut self) -> Result<()> {
        self.stream.write_all(&self.out).await?;
        self.out.clear();
        Ok(())
    }

    async fn exchange(&mut self) -> Result<()> {
        self.flush().await?;
        self.input.drain(..std::mem::take(&mut self.consumed));
        ensure!(self.stream.read_buf(&mut self.input).await? > 0, "the server closed the connection");
        Ok(())
    }
}
