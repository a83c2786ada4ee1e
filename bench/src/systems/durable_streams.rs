//! Durable Streams, in its default mode, which syncs a write-ahead log before it acknowledges.
//!
//! A run is a JSON stream. Followers use Server-Sent Events, which it serves faster than long polls.

use std::ops::Range;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Feature, Follower, Style, System, SystemId, Writer, run_name};
use crate::entries::{Batch, Tally};
use crate::net::{Wire, http, put};
use crate::options::Options;
use crate::peers;
use crate::server::Server;

pub struct DurableStreams {
    server: Server,
    /// What follows the target in every request.
    head: String,
}

impl System for DurableStreams {
    const ID: SystemId = SystemId::DurableStreams;
    const FEATURES: &[Feature] = &[Feature::Identities, Feature::Browser];
    type Writer = Poster;
    type Follower = EventStream;

    async fn start(options: &Options) -> Result<Self> {
        let mut command = Command::new(peers::durable_streams(&options.peers)?);
        let server = Server::start(&options.peers, |address, data| {
            command.args(["--host", &address.ip().to_string(), "--port", &address.port().to_string()]);
            // Its tuning guide asks for one shard a disk. The default, one a core, is slower on one disk.
            command.args(["--wal-shards", "1"]);
            command.arg("--data-dir").arg(data);
            command
        })
        .await?;
        Ok(Self { head: format!(" HTTP/1.1\r\nHost: {}\r\n", server.address), server })
    }

    fn server(&self) -> &Server {
        &self.server
    }

    async fn create(&self, runs: Range<usize>) -> Result<()> {
        let mut wire = Wire::connect(self.server.address).await?;
        for run in runs {
            put(&mut wire.out, ["PUT /", run_name(run), &self.head]);
            http::put_json_body(&mut wire.out, b"");
            http::response(&mut wire).await?;
        }
        Ok(())
    }

    async fn writer(&self, style: Style) -> Result<Poster> {
        let wire = Wire::connect(self.server.address).await?;
        let producer_seq = (style == Style::Identified).then_some(0);
        Ok(Poster { wire, head: self.head.clone(), producer_seq, body: Vec::new(), run: 0 })
    }

    async fn follower(&self, run: usize) -> Result<EventStream> {
        let mut wire = Wire::connect(self.server.address).await?;
        put(&mut wire.out, ["GET /", run_name(run), "?offset=-1&live=sse", &self.head, "\r\n"]);
        http::response(&mut wire).await?;
        Ok(EventStream { wire })
    }

    fn javascript_target(&self, run: usize) -> Value {
        json!({ "url": format!("http://{}/{}", self.server.address, run_name(run)) })
    }
}

pub struct Poster {
    wire: Wire,
    head: String,
    producer_seq: Option<u64>,
    body: Vec<u8>,
    run: usize,
}

impl Writer for Poster {
    fn send(&mut self, batch: Batch) {
        let out = &mut self.wire.out;
        put(out, ["POST /", run_name(batch.run), &self.head]);
        if let Some(seq) = &mut self.producer_seq {
            let mut digits = itoa::Buffer::new();
            put(out, ["Producer-Id: bench\r\nProducer-Epoch: 0\r\nProducer-Seq: ", digits.format(*seq), "\r\n"]);
            *seq += 1;
        }
        self.body.clear();
        batch.write_json(&mut self.body);
        http::put_json_body(out, &self.body);
        self.run = batch.run;
    }

    async fn acknowledged(&mut self) -> Result<usize> {
        http::response(&mut self.wire).await?;
        Ok(self.run)
    }
}

pub struct EventStream {
    wire: Wire,
}

impl Follower for EventStream {
    async fn receive(&mut self, tally: &mut Tally) -> Result<()> {
        http::chunk(&mut self.wire, |piece| tally.add_piece(piece)).await
    }
}
