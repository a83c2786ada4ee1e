//! Workloads A to C: writers that keep one append in flight for each run.
//!
//! Only appends acknowledged within the timed window count. Afterwards every run is read back, and must hold exactly
//! what was acknowledged, in order.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::{Latencies, WARM_UP, read, together};
use crate::entries::Batch;
use crate::options::Options;
use crate::report::{Sample, Unit};
use crate::systems::{Feature, Style, System, Writer};

#[derive(Clone, Copy)]
pub struct Load {
    pub connections: usize,
    /// Shared evenly among the connections.
    pub runs: usize,
    /// Entries in each append.
    pub batch: u64,
}

/// The median time to an acknowledgement, for one writer.
pub async fn latency<S: System>(title: &str, options: &Options) -> Result<Vec<Sample>> {
    let load = Load { connections: 1, runs: 1, batch: 1 };
    each_style::<S>(title, Unit::Milliseconds, load, options, |appends| appends.milliseconds_at(0.5)).await
}

/// Entries acknowledged per second.
pub async fn rate<S: System>(title: &str, load: Load, options: &Options) -> Result<Vec<Sample>> {
    let per_second = |appends: &Latencies| (appends.0.len() * load.batch) as f64 / options.seconds.as_secs_f64();
    each_style::<S>(title, Unit::PerSecond, load, options, per_second).await
}

/// Takes a figure for each way in which the system can carry the load.
async fn each_style<S: System>(
    title: &str,
    unit: Unit,
    load: Load,
    options: &Options,
    figure: impl Fn(&Latencies) -> f64,
) -> Result<Vec<Sample>> {
    let multiplexed = load.runs > load.connections;
    let styles = [
        (Style::Plain, "", !multiplexed),
        (Style::Identified, ", with producer identities", !multiplexed && S::has(Feature::Identities)),
        (Style::Multiplexed, "", multiplexed && S::has(Feature::MultiplexedAppends)),
    ];
    let mut samples = Vec::new();
    for (style, suffix, possible) in styles {
        if possible {
            let appends = measure::<S>(load, style, options).await?;
            samples.push(Sample::new(format!("{title}{suffix}"), unit, figure(&appends)));
        }
    }
    Ok(samples)
}

async fn measure<S: System>(load: Load, style: Style, options: &Options) -> Result<Latencies> {
    let system = S::start(options).await?;
    system.create(0..load.runs).await?;
    let mut writers = Vec::new();
    for _ in 0..load.connections {
        writers.push(system.writer(style).await?);
    }

    let appends = Rc::new(RefCell::new(Latencies::new()?));
    let start = Instant::now() + WARM_UP;
    let share = load.runs / load.connections;
    let written = together(writers.into_iter().enumerate().map(|(index, writer)| {
        let runs = index * share..(index + 1) * share;
        keep_busy(writer, runs, load.batch, start..start + options.seconds, appends.clone())
    }))
    .await?;

    for last in written.into_iter().flatten() {
        read(&mut system.follower(last.run).await?, last.count, drop).await.context("reading back")?;
    }
    let appends = appends.replace(Latencies::new()?);
    ensure!(!appends.0.is_empty(), "nothing was acknowledged in time");
    Ok(appends)
}

/// How far the writing of a run has come.
struct Progress {
    run: usize,
    count: u64,
    sent_at: Instant,
}

/// Appends to each run again as soon as it is acknowledged, until the window ends and nothing is in flight.
async fn keep_busy(
    mut writer: impl Writer,
    runs: Range<usize>,
    batch: u64,
    window: Range<Instant>,
    appends: Rc<RefCell<Latencies>>,
) -> Result<Vec<Progress>> {
    let mut progress = Vec::new();
    for run in runs.clone() {
        writer.send(Batch { run, positions: 0..batch });
        progress.push(Progress { run, count: batch, sent_at: Instant::now() });
    }
    let mut in_flight = runs.len();
    while in_flight > 0 {
        let run = writer.acknowledged().await?;
        ensure!(runs.contains(&run), "run {run} was acknowledged on the wrong connection");
        let Progress { count, sent_at, .. } = &mut progress[run - runs.start];
        let now = Instant::now();
        if window.contains(&now) {
            appends.borrow_mut().record(now - *sent_at);
        }
        if now < window.end {
            writer.send(Batch { run, positions: *count..*count + batch });
            (*count, *sent_at) = (*count + batch, now);
        } else {
            in_flight -= 1;
        }
    }
    Ok(progress)
}
