//! `wakeline exec`. The command comes first: its output passes through at once, and its status is this command's.

mod lines;
mod recorder;

use std::{
    ffi::OsString,
    io::{self, IsTerminal, Read, Write},
    path::Path,
    process::{Child, Command, ExitCode, ExitStatus, Stdio},
    time::{Duration, SystemTime},
};

use anyhow::{Context, anyhow};
use clap::Args;
use serde_json::json;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};
use wakeline_protocol::{RunId, capability::Access, client::Leasing, requests::Outcome};

pub use self::recorder::Meta;
use self::{lines::Lines, recorder::Recorder};
use super::{
    remote::Destination,
    signals::{Signal, Signals},
    terminal::note,
};
use crate::random;

pub const STDOUT: &str = "exec.stdout";
pub const STDERR: &str = "exec.stderr";
const STATUS: &str = "control.status";
const EXIT: &str = "exec.exit";
/// A command that prints its environment must not hand these to everyone who has the link.
const SECRET_VARIABLES: [&str; 3] = ["WAKELINE_CAPABILITY", "WAKELINE_SECRET", "WAKELINE_BRANCH_SECRET"];
/// A prompt or a progress bar ends no line, and viewers should not wait for one.
const PARTIAL_DELAY: Duration = Duration::from_millis(250);
/// A daemon that the command started may hold its pipes open for ever. After the command, this much quiet is the end.
const LAST_WORDS: Duration = Duration::from_millis(500);

#[derive(Args)]
#[command(
    after_help = "Each line becomes an exec.stdout or exec.stderr entry, and the run is closed at the end. The link goes to standard error, and lasts 7 days."
)]
pub struct Exec {
    /// The run to append to [default: the command's name and the time]
    #[arg(value_name = "RUN", value_parser = RunId::new)]
    run_id: Option<RunId>,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    /// How long after this process dies its viewers are told that the run has stalled
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
    lease: Duration,
    /// Take the run even from another producer that holds it
    #[arg(long)]
    takeover: bool,
    #[command(flatten)]
    destination: Destination,
}

/// Bytes that the command wrote to a stream: 0 for its output, 1 for its errors.
type Written = (usize, Vec<u8>);

impl Exec {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        // Only the program's name is recorded: arguments often hold secrets.
        let program = Path::new(&self.command[0]).file_name().unwrap_or_default().to_string_lossy();
        let run_id = self.run_id.clone().map_or_else(|| made_up_id(&program), Ok)?;
        let lease = Leasing {
            ttl_ms: Some(self.lease.as_millis().try_into().unwrap_or(u32::MAX)),
            takeover: Some(self.takeover),
        };
        let remote = self.destination.open(Access::Write, Some(&run_id))?;
        let mut recorder = Recorder::start(remote, run_id, lease).await.context("the command was not started")?;
        let mut signals = Signals::listen(&Signal::STOPS)?;

        recorder.record(STATUS, &json!({ "status": "running", "program": program }), None);
        let spawned = Command::new(&self.command[0])
            .args(&self.command[1..])
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        signals.add(Signal::Hangup)?;
        let (code, was_told_to_stop) = match spawned {
            Ok(child) => supervise(child, &mut recorder, &mut signals).await?,
            Err(cause) => {
                note(format_args!("cannot run {program}: {cause}"));
                (if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }, false)
            }
        };
        recorder.record(EXIT, &json!({ "exitCode": code }), None);
        recorder.close(match code {
            0 => Outcome::Succeeded,
            _ if was_told_to_stop => Outcome::Cancelled,
            _ => Outcome::Failed,
        });
        while !recorder.is_finished() {
            tokio::select! {
                () = recorder.advance(true) => {}
                signal = signals.next() => if signal != Signal::Hangup { recorder.give_up(&anyhow!("interrupted")) },
            }
        }
        Ok(code.into())
    }
}

/// Records the command's output until it has exited and said all that it will. Returns its exit code, and whether
/// a signal asked it to stop.
async fn supervise(mut child: Child, recorder: &mut Recorder, signals: &mut Signals) -> io::Result<(u8, bool)> {
    let (sender, mut output) = mpsc::channel::<Written>(16);
    if let (Some(stdout), Some(stderr)) = (child.stdout.take(), child.stderr.take()) {
        relay(0, stdout, io::stdout(), sender.clone());
        relay(1, stderr, io::stderr(), sender);
    }
    let pid = child.id();
    let mut exit = tokio::task::spawn_blocking(move || child.wait());

    let secrets = || SECRET_VARIABLES.iter().filter_map(|name| std::env::var(name).ok());
    let (mut streams, mut was_told_to_stop) =
        ([STDOUT, STDERR].map(|event_type| (event_type, Lines::new(secrets()))), false);
    let (mut status, mut is_open, mut heard_at, mut flush_at, mut pieces) =
        (None, true, Instant::now(), None, Vec::new());
    while status.is_none() || is_open {
        let has_room = recorder.has_room();
        tokio::select! {
            biased;
            signal = signals.next() => if status.is_some() {
                is_open = false;
            } else {
                was_told_to_stop = true;
                forward(signal, pid);
            },
            () = recorder.advance(!has_room) => {}
            exited = &mut exit, if status.is_none() => (status, heard_at) = (Some(exited??), Instant::now()),
            written = output.recv(), if is_open && has_room => {
                let Some((stream, bytes)) = written else {
                    is_open = false;
                    continue;
                };
                let (event_type, lines) = &mut streams[stream];
                lines.push(&bytes, &mut pieces);
                heard_at = Instant::now();
                if lines.is_waiting() && (flush_at.is_none() || !pieces.is_empty()) {
                    flush_at = Some(heard_at + PARTIAL_DELAY);
                }
                pieces.drain(..).for_each(|piece| recorder.record_output(event_type, piece));
            }
            () = sleep_until(flush_at.unwrap_or(heard_at)), if flush_at.is_some() && has_room => {
                flush_at = None;
                flush(&mut streams, false, recorder);
            }
            () = sleep_until(heard_at + LAST_WORDS), if status.is_some() && has_room => {
                // A relay that is held up by whoever reads this command's output is not quiet.
                (is_open, heard_at) = (output.capacity() < output.max_capacity(), Instant::now());
            }
        }
    }
    flush(&mut streams, true, recorder);
    Ok((exit_code(status.unwrap_or_default()), was_told_to_stop))
}

fn flush(streams: &mut [(&str, Lines)], is_end: bool, recorder: &mut Recorder) {
    for (event_type, lines) in streams {
        lines.flush(is_end).into_iter().for_each(|piece| recorder.record_output(event_type, piece));
    }
}

/// Copies one of the command's streams to this command's own, and to `output`.
fn relay(
    stream: usize,
    mut pipe: impl Read + Send + 'static,
    mut own: impl Write + Send + 'static,
    output: mpsc::Sender<Written>,
) {
    let runtime = tokio::runtime::Handle::current();
    std::thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = pipe.read(&mut buffer) {
            // Holding a place in the channel shows that something is on its way.
            let Ok(place) = runtime.block_on(output.reserve()) else { return };
            let passed = own.write_all(&buffer[..length]).and_then(|()| own.flush());
            place.send((stream, buffer[..length].to_vec()));
            // The command should meet the closed pipe too, as it would without `exec`, or `yes | head` would never end.
            if passed.is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
                return;
            }
        }
    });
}

/// Passes a signal on. A terminal has already sent its Ctrl-C to the command, and a second one often means "force".
fn forward(signal: Signal, pid: u32) {
    #[cfg(unix)]
    if signal != Signal::Interrupt || !io::stdin().is_terminal() {
        rustix::process::Pid::from_raw(pid as i32).map(|pid| rustix::process::kill_process(pid, signal.unix()));
    }
}

/// As a shell would report it.
fn exit_code(status: ExitStatus) -> u8 {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return 128 + signal as u8;
    }
    status.code().and_then(|code| code.try_into().ok()).unwrap_or(1)
}

fn made_up_id(program: &str) -> anyhow::Result<RunId> {
    let name: String = program.chars().filter(|c| !c.is_control()).take(40).collect();
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace([':', '-'], "");
    Ok(RunId::new(&format!("{name}-{time}-{:06x}", u32::from_le_bytes(random::bytes()) >> 8))?)
}
