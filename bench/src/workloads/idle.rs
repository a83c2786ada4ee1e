//! Workload F: how much the server's resident memory grows for each idle follower. The kernel's socket buffers are
//! not counted. Every follower must then get an entry, which shows that it was still being served.

use std::time::Duration;

use anyhow::Result;

use super::{RUN, fill, idle_followers, read, start_with_run};
use crate::options::Options;
use crate::report::{Sample, Unit};
use crate::systems::{Feature, Follower, Style, System};

/// Connected before the baseline, so that what a server sets up once is not charged to the connections.
const FIRST_CONNECTIONS: usize = 100;
const CONNECTIONS: usize = 5000;
/// For each connection.
const FURTHER_SUBSCRIPTIONS: usize = 10;
/// Time for a server to let go of what it needed only for a moment.
const REST: Duration = Duration::from_millis(1500);

pub async fn memory<S: System>(options: &Options) -> Result<Vec<Sample>> {
    let system = start_with_run::<S>(options).await?;
    let memory_at_rest = async || {
        tokio::time::sleep(REST).await;
        system.server().memory()
    };

    let _first = idle_followers(&system, FIRST_CONNECTIONS).await?;
    let baseline = memory_at_rest().await?;
    let mut followers = idle_followers(&system, CONNECTIONS).await?;
    let connected = memory_at_rest().await?;
    let each = (connected - baseline) / CONNECTIONS as f64;
    let mut samples = vec![Sample::new("F: memory per idle connection, at 5,000", Unit::Kibibytes, each)];

    if S::has(Feature::MultiplexedSubscriptions) {
        for follower in &mut followers {
            (1..=FURTHER_SUBSCRIPTIONS).try_for_each(|offset| follower.also_follow(RUN + offset))?;
            follower.settle().await?;
        }
        let each = (memory_at_rest().await? - connected) / (CONNECTIONS * FURTHER_SUBSCRIPTIONS) as f64;
        samples.push(Sample::new("F: memory per further subscription", Unit::Kibibytes, each));
    }

    fill(&mut system.writer(Style::Plain).await?, 0..1, 1).await?;
    for follower in &mut followers {
        read(follower, 1, drop).await?;
    }
    Ok(samples)
}
