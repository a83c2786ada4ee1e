//! Workload E: one writer, and 1,000 followers with a connection each, all of which must get every entry in order.
//!
//! The writer has a thread of its own, so that it never queues behind the followers' reading.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Latencies, WARM_UP, fill, idle_followers, read, start_with_run, together};
use crate::options::Options;
use crate::report::{Sample, Unit};
use crate::systems::{Style, System};

const FOLLOWERS: usize = 1000;
/// 4 MB.
const BURST_ENTRIES: u64 = 20_000;
const BATCH: u64 = 100;

/// The 99th percentile of the time from when an entry is due to when a follower has it.
///
/// The writer keeps one append in flight, holding the entries that are due. Timing from the schedule means that a
/// server which holds up the writer is charged for that too.
pub async fn paced<S: System>(title: &str, per_second: u32, options: &Options) -> Result<Vec<Sample>> {
    let system = Arc::new(start_with_run::<S>(options).await?);
    let followers = idle_followers(&*system, FOLLOWERS).await?;
    let latencies = Rc::new(RefCell::new(Latencies::new()?));

    let schedule = Schedule { start: Instant::now(), interval: Duration::from_secs(1) / per_second };
    let first_timed = schedule.entries_in(WARM_UP);
    let count = schedule.entries_in(WARM_UP + options.seconds);
    let writing = write_aside(&system, async move |writer| {
        let mut sent = 0;
        while sent < count {
            // The runtime's timers round up to a millisecond, which would be charged to the server.
            std::thread::sleep(schedule.due(sent).saturating_duration_since(Instant::now()));
            let due = count.min(schedule.entries_in(schedule.start.elapsed()) + 1);
            fill(writer, sent..due, due - sent).await?;
            sent = due;
        }
        Ok(())
    });
    let reading = together(followers.into_iter().map(|mut follower| {
        let latencies = latencies.clone();
        async move {
            read(&mut follower, count, |positions| {
                let (now, mut latencies) = (Instant::now(), latencies.borrow_mut());
                for position in positions.start.max(first_timed)..positions.end {
                    latencies.record(now - schedule.due(position));
                }
            })
            .await?;
            // Hanging up now would give the server work while others still wait.
            Ok(follower)
        }
    }));
    tokio::try_join!(writing, reading)?;

    let p99 = latencies.borrow().milliseconds_at(0.99);
    Ok(vec![Sample::new(title, Unit::Milliseconds, p99)])
}

/// Deliveries per second, from the first append until the last follower has everything, and the server's peak memory.
pub async fn burst<S: System>(options: &Options) -> Result<Vec<Sample>> {
    let system = Arc::new(start_with_run::<S>(options).await?);
    let followers = idle_followers(&*system, FOLLOWERS).await?;

    let start = Instant::now();
    let writing = write_aside(&system, async |writer| fill(writer, 0..BURST_ENTRIES, BATCH).await);
    let reading = together(
        followers
            .into_iter()
            .map(|mut follower| async move { read(&mut follower, BURST_ENTRIES, drop).await.map(|()| follower) }),
    );
    let _connected = tokio::try_join!(writing, reading)?;

    let per_second = BURST_ENTRIES as f64 * FOLLOWERS as f64 / start.elapsed().as_secs_f64();
    Ok(vec![
        Sample::new("E3: 1,000 followers, a 4 MB burst, deliveries", Unit::PerSecond, per_second),
        Sample::new("E3: server's peak memory", Unit::Mebibytes, system.server().peak_memory()?),
    ])
}

#[derive(Clone, Copy)]
struct Schedule {
    start: Instant,
    interval: Duration,
}

impl Schedule {
    fn due(self, position: u64) -> Instant {
        self.start + Duration::from_nanos(self.interval.as_nanos() as u64 * position)
    }

    fn entries_in(self, span: Duration) -> u64 {
        (span.as_nanos() / self.interval.as_nanos()) as u64
    }
}

/// Runs `job` with a new writer on another thread.
async fn write_aside<S: System>(
    system: &Arc<S>,
    job: impl AsyncFnOnce(&mut S::Writer) -> Result<()> + Send + 'static,
) -> Result<()> {
    let system = system.clone();
    tokio::task::spawn_blocking(move || {
        tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(async {
            let mut writer = system.writer(Style::Plain).await?;
            // If the turn is abandoned the server must still stop, which also ends this thread.
            drop(system);
            job(&mut writer).await
        })
    })
    .await?
}
