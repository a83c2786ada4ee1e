//! What a workload may ask of a system. Workloads are written against these traits alone, so each system does the
//! same job; each does it its fastest way in which every acknowledgement follows a sync.

mod durable_streams;
mod valkey;
mod wakeline;

use std::fmt;
use std::ops::Range;
use std::sync::LazyLock;

use anyhow::{Result, bail};
use clap::ValueEnum;
use serde::Serialize;
use serde_json::Value;

pub use self::durable_streams::DurableStreams;
pub use self::valkey::Valkey;
pub use self::wakeline::{Caller, Wakeline};
use crate::entries::{Batch, Tally};
use crate::options::Options;
use crate::server::Server;

/// Runs are numbered below this.
pub const MAX_RUNS: usize = 1024;
/// The most entries that a follower asks for at once, where it can choose.
const READ_LIMIT: &str = "1024";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum SystemId {
    Wakeline,
    DurableStreams,
    Valkey,
}

impl fmt::Display for SystemId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Wakeline => "Wakeline",
            Self::DurableStreams => "Durable Streams",
            Self::Valkey => "Valkey",
        })
    }
}

/// What only some systems can do. A system without a feature sits out the rows that need it.
#[derive(Clone, Copy, PartialEq)]
pub enum Feature {
    /// An append can carry a producer identity, which makes a retry safe.
    Identities,
    /// One connection can have appends to many runs in flight.
    MultiplexedAppends,
    /// One connection can hold many independent subscriptions.
    MultiplexedSubscriptions,
    /// A browser can read from it.
    Browser,
}

/// How a writer appends.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// One request at a time.
    Plain,
    /// One request at a time, each under a producer identity.
    Identified,
    /// One request at a time for each run.
    Multiplexed,
}

/// A running server. Its runs are known by number.
pub trait System: Sized + Send + Sync + 'static {
    const ID: SystemId;
    const FEATURES: &[Feature];
    type Writer: Writer + 'static;
    type Follower: Follower + 'static;

    async fn start(options: &Options) -> Result<Self>;

    fn server(&self) -> &Server;

    /// Makes runs ready for writers and followers, in a system where they must exist first.
    async fn create(&self, _runs: Range<usize>) -> Result<()> {
        Ok(())
    }

    async fn writer(&self, style: Style) -> Result<Self::Writer>;

    /// Follows a run from its first entry, on a new connection.
    async fn follower(&self, run: usize) -> Result<Self::Follower>;

    /// What this system's module in `js/readers` needs to read a run.
    fn javascript_target(&self, run: usize) -> Value;

    fn has(feature: Feature) -> bool {
        Self::FEATURES.contains(&feature)
    }
}

pub trait Writer {
    /// Queues an append, which leaves at the next wait for an acknowledgement.
    fn send(&mut self, batch: Batch);

    /// Waits for the next append to be acknowledged, and returns its run.
    async fn acknowledged(&mut self) -> Result<usize>;
}

pub trait Follower {
    /// Reads one message and counts the entries in it, if any.
    async fn receive(&mut self, tally: &mut Tally) -> Result<()>;

    /// Waits until the server has taken up every subscription, where connecting does not show that. The runs must
    /// be empty.
    async fn settle(&mut self) -> Result<()> {
        Ok(())
    }

    /// Adds a subscription to a run that stays empty. Needs [`Feature::MultiplexedSubscriptions`].
    fn also_follow(&mut self, _run: usize) -> Result<()> {
        bail!("a connection of this system follows only one run")
    }
}

/// The name of a run, without an allocation for each request.
fn run_name(run: usize) -> &'static str {
    static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| (0..MAX_RUNS).map(|run| format!("run-{run}")).collect());
    &NAMES[run]
}
