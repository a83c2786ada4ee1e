//! Valkey, syncing its append-only file before it acknowledges.
//!
//! A run is a stream, and an entry is one field. A batch is a pipeline of `XADD`s, which is faster than a transaction
//! though not atomic. Followers block in `XREAD`.

use std::collections::VecDeque;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{Feature, Follower, READ_LIMIT, Style, System, SystemId, Writer, run_name};
use crate::entries::{Batch, Tally, write_entry};
use crate::net::{Wire, resp};
use crate::options::Options;
use crate::peers;
use crate::server::Server;

pub struct Valkey {
    server: Server,
    witness: Mutex<Wire>,
}

impl System for Valkey {
    const ID: SystemId = SystemId::Valkey;
    const FEATURES: &[Feature] = &[Feature::MultiplexedAppends];
    type Writer = Pipeline;
    type Follower = BlockingReader;

    async fn start(options: &Options) -> Result<Self> {
        let mut command = Command::new(peers::valkey(&options.peers)?);
        let server = Server::start(&options.peers, |address, data| {
            command.args(["--bind", &address.ip().to_string(), "--port", &address.port().to_string()]);
            command.args(["--appendonly", "yes", "--appendfsync", "always", "--save", ""]);
            // Rewriting a file that only grows would cost it time and gain nothing.
            command.args(["--auto-aof-rewrite-percentage", "0"]);
            command.arg("--dir").arg(data);
            command
        })
        .await?;
        Ok(Self { witness: Mutex::new(Wire::connect(server.address).await?), server })
    }

    fn server(&self) -> &Server {
        &self.server
    }

    async fn writer(&self, _style: Style) -> Result<Pipeline> {
        Ok(Pipeline { wire: Wire::connect(self.server.address).await?, sent: VecDeque::new(), entry: Vec::new() })
    }

    async fn follower(&self, run: usize) -> Result<BlockingReader> {
        let wire = Wire::connect(self.server.address).await?;
        let mut reader = BlockingReader { wire, run, last_id: b"0".to_vec() };
        reader.ask();
        reader.wire.flush().await?;
        // A blocked read says nothing, and any reply would cost an idle connection a page of memory. So an echo on
        // another connection shows that the server, which has one thread, is keeping up.
        let mut witness = self.witness.lock().await;
        resp::put_command(&mut witness.out, [b"ECHO", b"ready"]);
        witness.parse(|input| resp::string(input).map(drop)).await?;
        Ok(reader)
    }

    fn javascript_target(&self, run: usize) -> Value {
        json!({ "host": self.server.address.ip(), "port": self.server.address.port(), "key": run_name(run) })
    }
}

pub struct Pipeline {
    wire: Wire,
    sent: VecDeque<Batch>,
    entry: Vec<u8>,
}

impl Writer for Pipeline {
    fn send(&mut self, batch: Batch) {
        for position in batch.positions.clone() {
            self.entry.clear();
            write_entry(batch.run, position, &mut self.entry);
            resp::put_command(&mut self.wire.out, [b"XADD", run_name(batch.run).as_bytes(), b"*", b"e", &self.entry]);
        }
        self.sent.push_back(batch);
    }

    async fn acknowledged(&mut self) -> Result<usize> {
        let batch = self.sent.pop_front().context("no append is in flight")?;
        for _ in batch.positions {
            self.wire.parse(|input| resp::string(input).map(drop)).await?;
        }
        Ok(batch.run)
    }
}

pub struct BlockingReader {
    wire: Wire,
    run: usize,
    last_id: Vec<u8>,
}

impl BlockingReader {
    fn ask(&mut self) {
        let (limit, key) = (READ_LIMIT.as_bytes(), run_name(self.run).as_bytes());
        let command = [b"XREAD", b"COUNT", limit, b"BLOCK", b"0", b"STREAMS", key, &self.last_id];
        resp::put_command(&mut self.wire.out, command);
    }
}

impl Follower for BlockingReader {
    /// The reply is `[[key, [[id, [field, value]], …]]]`.
    async fn receive(&mut self, tally: &mut Tally) -> Result<()> {
        let Self { wire, last_id, .. } = self;
        let count = wire
            .parse(|input| {
                resp::array(input)?;
                resp::array(input)?;
                resp::string(input)?;
                resp::array(input)
            })
            .await?;
        for _ in 0..count {
            wire.parse(|input| {
                resp::array(input)?;
                resp::string(input)?.clone_into(last_id);
                resp::array(input)?;
                resp::string(input)?;
                Ok(tally.add_whole(resp::string(input)?)?)
            })
            .await?;
        }
        self.ask();
        Ok(())
    }
}
