//! `wakeline append`. Lines are appended in order, up to the first bad one, and the outcome says exactly how far that was.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    path::PathBuf,
};

use anyhow::{Context, anyhow};
use clap::Args;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use wakeline_protocol::{
    Error, NewEntry, RunId,
    capability::Access,
    check_event_type,
    client::{Params, Producing},
    json,
    requests::GetInfo,
};

use super::remote::{Destination, Output, Remote};
use crate::{decode, files, journal::check_entry};

const TEXT_TYPE: &str = "log";

#[derive(Args)]
#[command(after_help = r#"By default each line is a whole entry: {"eventType": "log", "payload": "ok"}"#)]
pub struct Append {
    /// The run to append to
    #[arg(value_name = "RUN", value_parser = RunId::new)]
    run_id: RunId,
    /// The file to read [default: standard input]
    file: Option<PathBuf>,
    /// Take each line as the payload of an entry of this type
    #[arg(long = "type", value_name = "TYPE", value_parser = |text: &str| check_event_type(text).map(|()| text.to_owned()))]
    event_type: Option<String>,
    /// Take each line as plain text and not JSON; the type is `log` unless --type gives another
    #[arg(long)]
    text: bool,
    #[command(flatten)]
    destination: Destination,
}

/// A line's number, and the type and JSON text of its entry.
type Line = (usize, anyhow::Result<(String, String)>);

impl Append {
    pub async fn run(self) -> anyhow::Result<()> {
        let source: Box<dyn Read + Send> = match self.file.as_ref().filter(|path| path.as_os_str() != "-") {
            Some(path) => Box::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?),
            None => Box::new(io::stdin()),
        };
        let mut remote = self.destination.open(Access::Write, Some(&self.run_id))?;
        let job = remote.client.producer(self.run_id.clone(), Producing::default())?;
        let limits = remote.call::<GetInfo>(Params::default()).await.context("nothing was appended")?.limits;

        let (sender, lines) = mpsc::channel(4096);
        let form = Form {
            event_type: self.event_type,
            is_text: self.text,
            most_bytes: limits.append_bytes,
            max_depth: limits.payload_depth,
        };
        std::thread::spawn(move || form.read(source, &sender));
        let mut sending = Sending { remote, job, unconfirmed: VecDeque::new(), appended: 0, through_line: 0 };
        let outcome = sending.run(lines).await;
        let Sending { appended, through_line, unconfirmed, .. } = sending;
        let entries = super::counted(appended as u64, "entry", "entries");
        let Err(cause) = outcome else { return Ok(writeln!(io::stdout(), "appended {entries} to {}", self.run_id)?) };
        let done = if appended == 0 {
            "appended nothing".into()
        } else {
            format!("appended {entries}, through line {through_line}")
        };
        let rest = match (cause.downcast_ref::<BadLine>(), unconfirmed.front().zip(unconfirmed.back())) {
            (Some(BadLine(number)), _) => format!("line {number} and those after it were not appended"),
            (None, Some((first, last))) if cause.is::<Unanswered>() => {
                format!("some of lines {first} to {last} may have been appended, in order; later ones were not")
            }
            (None, _) => "the rest was not appended".into(),
        };
        Err(anyhow!("{cause:#}\n{done}; {rest}"))
    }
}

struct Sending {
    remote: Remote,
    job: u32,
    /// The numbers of the lines that the producer holds.
    unconfirmed: VecDeque<usize>,
    appended: usize,
    through_line: usize,
}

impl Sending {
    async fn run(&mut self, mut lines: mpsc::Receiver<Line>) -> anyhow::Result<()> {
        let (mut ending, mut batch) = (None, Vec::new());
        while ending.is_none() || !self.unconfirmed.is_empty() {
            let takes_more = ending.is_none() && self.remote.client.has_room(self.job);
            let is_waiting = !self.unconfirmed.is_empty();
            let output =
                async { if is_waiting { self.remote.next_in_time().await } else { Ok(self.remote.next().await) } };
            tokio::select! {
                biased;
                output = output => self.handle(output.context(Unanswered)?)?,
                count = lines.recv_many(&mut batch, 4096), if takes_more => {
                    let written = batch.drain(..).try_for_each(|line| self.write(line));
                    ending = (count == 0 || written.is_err()).then_some(written);
                }
            }
        }
        ending.unwrap_or(Ok(()))
    }

    fn write(&mut self, (number, entry): Line) -> anyhow::Result<()> {
        let written = entry.and_then(|(event_type, text)| Ok(self.remote.client.write(self.job, &event_type, text)?));
        written.map(|()| self.unconfirmed.push_back(number)).context(BadLine(number))
    }

    fn handle(&mut self, output: Output) -> anyhow::Result<()> {
        match output {
            Output::Acknowledged { entries, .. } => {
                self.appended += entries;
                self.through_line = self.unconfirmed.drain(..entries).next_back().unwrap_or(self.through_line);
            }
            Output::Failed { error, .. } => return Err(self.remote.explain(error)),
            _ => {}
        }
        Ok(())
    }
}

/// How to take a line.
struct Form {
    event_type: Option<String>,
    is_text: bool,
    /// A longer line is refused without being read to its end.
    most_bytes: usize,
    max_depth: usize,
}

impl Form {
    fn read(&self, source: impl Read, lines: &mpsc::Sender<Line>) {
        let (mut reader, mut line) = (BufReader::with_capacity(64 << 10, files::text_reader(source)), Vec::new());
        for number in 1.. {
            line.clear();
            let entry = match reader.by_ref().take(self.most_bytes as u64 + 1).read_until(b'\n', &mut line) {
                Ok(0) => return,
                Ok(length) if length > self.most_bytes => {
                    Err(anyhow!("the line is longer than {} bytes", self.most_bytes))
                }
                Ok(_) if line.trim_ascii().is_empty() => continue,
                Ok(_) => self
                    .entry(&line)
                    .map_err(|error| anyhow!(error.to_string().replace(" at line 1 column", " at column"))),
                Err(cause) => Err(cause.into()),
            };
            let is_bad = entry.is_err();
            if lines.blocking_send((number, entry)).is_err() || is_bad {
                return;
            }
        }
    }

    fn entry(&self, line: &[u8]) -> Result<(String, String), Error> {
        let line = decode::text(line).map_err(|_| Error::invalid("the line is not UTF-8; save the file as UTF-8"))?;
        let line = line.trim_end_matches(['\r', '\n']);
        let (event_type, payload) = match (&self.event_type, self.is_text) {
            (None, false) => {
                let hint = |error: Error| Error {
                    message: format!(
                        "{} (put one entry on each line; for other lines, see --type and --text)",
                        error.message
                    ),
                    ..error
                };
                return Ok((check_entry(line, self.max_depth).map_err(hint)?.into(), line.trim_ascii().into()));
            }
            (event_type, true) => (event_type.as_deref().unwrap_or(TEXT_TYPE), serde_json::value::to_raw_value(line)),
            (Some(event_type), false) => (event_type.as_str(), RawValue::from_string(line.into())),
        };
        let payload = payload.map_err(|error| decode::explain(&error))?;
        Ok((event_type.into(), json::text(&NewEntry { event_type, payload: Some(&payload), meta: None })))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("line {0}")]
struct BadLine(usize);

#[derive(Debug, thiserror::Error)]
#[error("no answer")]
struct Unanswered;
