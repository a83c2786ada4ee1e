//! The workloads, and the steps that they share. Each is written once, for any [`System`], except [`breadth`].

mod append;
pub mod breadth;
mod clients;
mod fan_out;
mod idle;

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use hdrhistogram::Histogram;
use tokio::task::JoinSet;

use self::append::Load;
use crate::entries::{Batch, Tally};
use crate::options::Options;
use crate::report::Sample;
use crate::systems::{Follower, MAX_RUNS, System, Writer};

/// How long a timed workload runs before anything counts.
const WARM_UP: Duration = Duration::from_millis(300);
/// The run of the workloads that need only one.
const RUN: usize = 0;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum Workload {
    /// Latency of one writer
    A,
    /// 64 writers, one entry a request
    B,
    /// 1,024 runs over 8 connections
    B2,
    /// 8 writers, batches of 100
    C,
    /// Replay in JavaScript
    D,
    /// 1,000 followers at 200 entries/s
    E1,
    /// 1,000 followers at 2,000 entries/s
    E2,
    /// 1,000 followers of a burst
    E3,
    /// Memory of idle followers
    F,
    /// Size of the JavaScript client
    G,
}

impl Workload {
    pub fn rounds(self, options: &Options) -> usize {
        // A file's size does not vary.
        if self == Self::G { 1 } else { options.rounds.get() }
    }

    /// One turn of one system: a figure for each of this workload's rows that the system can take part in.
    pub async fn measure<S: System>(self, options: &Options) -> Result<Vec<Sample>> {
        let load = |connections, runs, batch| Load { connections, runs, batch };
        match self {
            Self::A => append::latency::<S>("A: 1 writer, p50", options).await,
            Self::B => append::rate::<S>("B: 64 writers, 1 entry a request", load(64, 64, 1), options).await,
            Self::B2 => append::rate::<S>("B2: 1,024 runs over 8 connections", load(8, MAX_RUNS, 1), options).await,
            Self::C => append::rate::<S>("C: 8 writers, batches of 100", load(8, 8, 100), options).await,
            Self::D => clients::replay::<S>(options).await,
            Self::E1 => fan_out::paced::<S>("E1: 1,000 followers, 200 entries/s, p99", 200, options).await,
            Self::E2 => fan_out::paced::<S>("E2: 1,000 followers, 2,000 entries/s, p99", 2000, options).await,
            Self::E3 => fan_out::burst::<S>(options).await,
            Self::F => idle::memory::<S>(options).await,
            Self::G => clients::download::<S>(options).await,
        }
    }
}

/// Starts a server on which [`RUN`] is ready.
async fn start_with_run<S: System>(options: &Options) -> Result<S> {
    let system = S::start(options).await?;
    system.create(RUN..RUN + 1).await?;
    Ok(system)
}

/// Appends to [`RUN`] in batches of at most `batch`, each after the last was acknowledged.
async fn fill(writer: &mut impl Writer, positions: Range<u64>, batch: u64) -> Result<()> {
    for start in positions.clone().step_by(usize::try_from(batch)?) {
        writer.send(Batch { run: RUN, positions: start..positions.end.min(start + batch) });
        writer.acknowledged().await?;
    }
    Ok(())
}

/// Connects followers of [`RUN`], which is empty, and returns once the server has taken up all of them.
async fn idle_followers<S: System>(system: &S, count: usize) -> Result<Vec<S::Follower>> {
    let mut followers = Vec::with_capacity(count);
    for _ in 0..count {
        let mut follower = system.follower(RUN).await?;
        follower.settle().await?;
        followers.push(follower);
    }
    Ok(followers)
}

/// Reads exactly `count` entries in order, and reports the positions in each message as it arrives.
async fn read(follower: &mut impl Follower, count: u64, mut arrived: impl FnMut(Range<u64>)) -> Result<()> {
    let mut tally = Tally::default();
    while tally.count() < count {
        let first = tally.count();
        follower.receive(&mut tally).await?;
        arrived(first..tally.count());
    }
    ensure!(tally.count() == count, "{} entries came where {count} were appended", tally.count());
    Ok(())
}

/// Runs the jobs side by side on this thread, and stops at the first failure. Results come in no fixed order.
async fn together<T: 'static>(jobs: impl Iterator<Item: Future<Output = Result<T>> + 'static>) -> Result<Vec<T>> {
    let mut tasks = JoinSet::new();
    for job in jobs {
        tasks.spawn_local(job);
    }
    let mut results = Vec::with_capacity(tasks.len());
    while let Some(result) = tasks.join_next().await {
        results.push(result??);
    }
    Ok(results)
}

/// Durations up to an hour, to three digits.
struct Latencies(Histogram<u64>);

impl Latencies {
    fn new() -> Result<Self> {
        Ok(Self(Histogram::new_with_max(Duration::from_secs(3600).as_nanos() as u64, 3)?))
    }

    fn record(&mut self, latency: Duration) {
        self.0.saturating_record(latency.as_nanos() as u64);
    }

    fn milliseconds_at(&self, quantile: f64) -> f64 {
        self.0.value_at_quantile(quantile) as f64 / 1e6
    }
}
