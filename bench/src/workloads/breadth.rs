//! Wakeline alone, at sizes where anything that grows with the data would show: start-up, a long run, and erasing one.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use tokio::time::sleep;

use super::{Latencies, together};
use crate::entries::Batch;
use crate::host;
use crate::options::Options;
use crate::report::rounded;
use crate::systems::{Caller, System, Wakeline};

const RUNS: f64 = 100_000.0;
const LONG_RUN_ENTRIES: f64 = 1_000_000.0;
/// The entries of a short run, of a batch, and of an opening read.
const HUNDRED: u64 = 100;
const LOADERS: u64 = 64;
const LOAD_PATIENCE: Duration = Duration::from_secs(30);
const IDLE: Duration = Duration::from_secs(5);
const COMPARISONS: u64 = 1000;
const OTHER_WRITERS: usize = 8;
/// Their pause between appends, so that they wait for the erasing and not for each other.
const PAUSE: Duration = Duration::from_millis(2);
const ERASE_PATIENCE: Duration = Duration::from_secs(300);

const LONG: usize = 0;
const NEW: usize = 1;
const FIRST_OTHER: usize = 2;

/// Prints each row of the table as soon as it is measured.
pub async fn measure(options: &Options) -> Result<()> {
    host::which("sqlite3").context("--breadth needs the sqlite3 program, to see when erasing is over")?;
    std::fs::create_dir_all(&options.peers)?;
    let scaled = |size: f64| (size * options.scale).ceil() as u64;
    println!("| Case | Measured | Must hold |\n|---|---|---|");
    start_up(options, scaled(RUNS)).await?;
    for batch in [HUNDRED, 1] {
        long_run(options, scaled(LONG_RUN_ENTRIES).next_multiple_of(HUNDRED), batch).await?;
    }
    println!("\n- Hardware: {}, shared with the load generator", host::describe()?);
    Ok(())
}

fn row(case: &str, measured: &str, must_hold: &str) {
    println!("| {case} | {measured} | {must_hold} |");
}

async fn start_up(options: &Options, runs: u64) -> Result<()> {
    let mut wakeline = Wakeline::start(options).await?;
    load(&wakeline, 0..runs, None, |run| Batch { run: run as usize, positions: 0..HUNDRED }).await?;
    let size = format!("{} entries in {} runs", grouped(runs * HUNDRED), grouped(runs));
    for (signal, stop) in [(Signal::KILL, "a kill -9"), (Signal::TERM, "a graceful stop")] {
        wakeline.server_mut().stop(signal)?;
        let start = Instant::now();
        wakeline.server_mut().launch().await?;
        open(&mut wakeline.caller().await?, runs as usize - 1).await?;
        row(&format!("Start-up to a first read, {size}, after {stop}"), &milliseconds(start.elapsed()), "under 1 s");
    }
    let before = wakeline.server().processor_time()?;
    sleep(IDLE).await;
    let used = wakeline.server().processor_time()? - before;
    row("CPU of that server when idle", &format!("{} ms in {IDLE:?}", used.as_millis()), "none measurable");
    Ok(())
}

async fn long_run(options: &Options, entries: u64, batch: u64) -> Result<()> {
    let wakeline = Wakeline::start(options).await?;
    let size = format!("{} entries appended {batch} at a time", grouped(entries));
    let appends = entries / batch;
    let nth_batch = move |nth| Batch { run: LONG, positions: nth * batch..(nth + 1) * batch };
    let loaded = load(&wakeline, 0..appends, (batch == 1).then_some(LOAD_PATIENCE), nth_batch).await?;
    if loaded < appends {
        row(&size, &format!("not measured: only {} loaded in {LOAD_PATIENCE:?}", grouped(loaded)), "");
        return Ok(());
    }

    let mut caller = wakeline.caller().await?;
    let append = async |run, nth| {
        let start = Instant::now();
        caller.append(Batch { run, positions: nth..nth + 1 }, Some(("timed", nth))).await?;
        Ok(start.elapsed())
    };
    compare(&format!("An append with an identity, after {size}"), append).await?;
    compare("Opening that run with `last=100`", async |run, _| open(&mut caller, run).await).await?;

    let before = file_size(&wakeline).await?;
    let through = entries - 1;
    caller.call("PUT", LONG, "/checkpoint", format!(r#"{{"seq":{through},"state":null}}"#).as_bytes()).await?;
    let body = format!(r#"{{"throughSeq":{through}}}"#);
    erase(&wakeline, "compacted", caller.call("POST", LONG, "/compact", body.as_bytes())).await?;
    load(&wakeline, appends..2 * appends, None, nth_batch).await?;
    let after = file_size(&wakeline).await?;
    let sizes = format!("{} MiB, then {} MiB: {:.2}×", rounded(before), rounded(after), after / before);
    row("The database before compacting, and after appending as much again", &sizes, "freed space is used again");
    // The server will have closed a connection that was idle for that long.
    erase(&wakeline, "deleted", wakeline.caller().await?.call("DELETE", LONG, "", b"")).await
}

/// Makes the numbered appends over many connections, each with an identity, and returns how many there was time for.
async fn load(
    wakeline: &Wakeline,
    appends: Range<u64>,
    patience: Option<Duration>,
    nth_batch: impl Fn(u64) -> Batch + Copy + 'static,
) -> Result<u64> {
    let deadline = patience.map(|patience| Instant::now() + patience);
    let callers = callers(wakeline, LOADERS as usize).await?;
    let jobs = callers.into_iter().zip(appends.clone()).map(|(mut caller, first)| async move {
        let (source, mut made) = (format!("loader-{first}"), 0);
        for nth in (first..appends.end).step_by(LOADERS as usize) {
            if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                break;
            }
            caller.append(nth_batch(nth), Some((&source, made))).await?;
            made += 1;
        }
        Ok(made)
    });
    Ok(together(jobs).await?.into_iter().sum())
}

async fn callers(wakeline: &Wakeline, count: usize) -> Result<Vec<Caller>> {
    let mut callers = Vec::new();
    for _ in 0..count {
        callers.push(wakeline.caller().await?);
    }
    Ok(callers)
}

/// Times a read of a run's newest entries.
async fn open(caller: &mut Caller, run: usize) -> Result<Duration> {
    let start = Instant::now();
    let page = caller.call("GET", run, "/entries?last=100", b"").await?;
    let elapsed = start.elapsed();
    let count = serde_json::from_slice::<serde_json::Value>(&page)?["entries"].as_array().map_or(0, Vec::len);
    ensure!(count as u64 == HUNDRED, "last=100 gave {count} entries");
    Ok(elapsed)
}

/// Does the same to the long run and the new one by turns, and compares the median times.
async fn compare(case: &str, mut timed: impl AsyncFnMut(usize, u64) -> Result<Duration>) -> Result<()> {
    let (mut long, mut new) = (Latencies::new()?, Latencies::new()?);
    for nth in 0..COMPARISONS {
        long.record(timed(LONG, nth).await?);
        new.record(timed(NEW, nth).await?);
    }
    let (long, new) = (long.milliseconds_at(0.5), new.milliseconds_at(0.5));
    let measured = format!("{:.2}×: p50 {} ms against {} ms", long / new, rounded(long), rounded(new));
    row(case, &measured, "within 1.5× of a new run");
    Ok(())
}

/// Times appends to other runs, from when `request` is sent until the server has erased all that it removed.
async fn erase(wakeline: &Wakeline, verb: &str, request: impl Future<Output = Result<Vec<u8>>>) -> Result<()> {
    let (appends, is_over) = (Rc::new(RefCell::new(Latencies::new()?)), Rc::new(Cell::new(false)));
    let writers = callers(wakeline, OTHER_WRITERS).await?.into_iter().zip(FIRST_OTHER..).map(|(mut caller, run)| {
        let (appends, is_over) = (appends.clone(), is_over.clone());
        async move {
            for nth in (0..).take_while(|_| !is_over.get()) {
                let start = Instant::now();
                caller.append(Batch { run, positions: nth..nth + 1 }, None).await?;
                appends.borrow_mut().record(start.elapsed());
                sleep(PAUSE).await;
            }
            Ok(())
        }
    });
    let erasing = async {
        let start = Instant::now();
        request.await?;
        // No route tells when it is over. A timer of this kind stands for as long as there is something to erase.
        while query(wakeline, "SELECT count(*) FROM timers WHERE kind = 2").await? > 0.0 {
            ensure!(start.elapsed() < ERASE_PATIENCE, "the erasing did not end");
            sleep(Duration::from_millis(50)).await;
        }
        is_over.set(true);
        Ok(start.elapsed())
    };
    let (_, took) = tokio::try_join!(together(writers), erasing)?;
    let appends = appends.borrow();
    let [p99, worst] = [0.99, 1.0].map(|quantile| rounded(appends.milliseconds_at(quantile)));
    let measured =
        format!("p99 {p99} ms, worst {worst} ms, of {} appends in {}", grouped(appends.0.len()), milliseconds(took));
    row(&format!("Other writers while those entries are {verb}"), &measured, "p99 under 50 ms");
    Ok(())
}

/// In MiB, with the pages that are still only in the write-ahead log.
async fn file_size(wakeline: &Wakeline) -> Result<f64> {
    query(wakeline, "SELECT page_count * page_size / 1048576.0 FROM pragma_page_count, pragma_page_size").await
}

async fn query(wakeline: &Wakeline, sql: &'static str) -> Result<f64> {
    let mut command = std::process::Command::new("sqlite3");
    command.args(["-readonly", "-cmd", ".timeout 5000"]).arg(wakeline.server().folder().join("wakeline.db")).arg(sql);
    Ok(tokio::task::spawn_blocking(move || host::output(&mut command)).await??.parse()?)
}

fn milliseconds(duration: Duration) -> String {
    format!("{} ms", rounded(duration.as_secs_f64() * 1e3))
}

fn grouped(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}
