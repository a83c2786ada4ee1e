//! `wakeline tail` and `wakeline search`.

use std::{
    borrow::Cow,
    io::{BufWriter, IsTerminal, Stdout, Write, stdout},
};

use anyhow::Result;
use clap::Args;
use serde::Deserialize;
use serde_json::value::RawValue;
use wakeline_protocol::{
    Entry, PageHead, RunId, RunRefusal, Scope, Seq, Types,
    capability::Access,
    client::{Call, Following, Params, Recovery},
    requests::{Origin, ReadRun},
};

use super::{
    exec::{Meta, STDERR, STDOUT},
    remote::{Destination, Output},
    terminal::{self, note},
};

#[derive(Args)]
#[command(after_help = "It ends by itself when the run is closed.")]
pub struct Tail {
    #[command(flatten)]
    view: View,
    /// Stop at the end of what the run holds now
    #[arg(long)]
    no_follow: bool,
    /// Start with the newest N entries
    #[arg(long, value_name = "N")]
    last: Option<usize>,
    /// Start with the first entry that compaction has left
    #[arg(long, value_parser = ["earliest"], conflicts_with = "last")]
    from: Option<String>,
    #[command(flatten)]
    destination: Destination,
}

#[derive(Args)]
pub struct Search {
    #[command(flatten)]
    view: View,
    /// What a payload must contain, in any case
    text: String,
    #[command(flatten)]
    destination: Destination,
}

#[derive(Args)]
struct View {
    /// The run's id
    #[arg(value_name = "RUN", value_parser = RunId::new)]
    run_id: RunId,
    /// Print each whole entry as a line of JSON
    #[arg(long)]
    json: bool,
    /// Only these event types, separated by commas; agent.* is a prefix
    #[arg(long, value_name = "TYPES", value_delimiter = ',')]
    types: Option<Vec<String>>,
}

impl Tail {
    pub async fn run(self) -> Result<()> {
        let View { run_id, json, types } = self.view;
        let mut remote = self.destination.open(Access::Read, Some(&run_id))?;
        let (types, from) = (types.map(Types), self.from.map(|_| Origin::Earliest));
        let following = Following { types, last: self.last, from, ..Following::scope(Scope::RunId(run_id.clone())) };
        let job = remote.client.subscribe(following, false, None)?;
        let (mut printer, mut is_live) = (Printer::new(json, false), false);
        loop {
            match if is_live { remote.next().await } else { remote.next_in_time().await? } {
                Output::Entries { message, skip, .. } => {
                    let printed = printer.print(&message, skip)?;
                    remote.client.advance(remote.now_ms(), job, printed, 0);
                }
                Output::CaughtUp { .. } => {
                    if remote
                        .client
                        .progress(job)
                        .unwrap_or_default()
                        .delivered
                        .iter()
                        .all(|cursor| cursor.after_seq == Seq::START)
                    {
                        note(format_args!(
                            "{run_id} has no entries yet{}",
                            if self.no_follow { "" } else { "; waiting" }
                        ));
                    }
                    if self.no_follow {
                        return Ok(());
                    }
                    is_live = true;
                    remote.tell_of_outages();
                }
                Output::Interrupted { refusal: RunRefusal { error, .. }, .. } => match error.rewind.as_deref() {
                    // A program that reads the JSON would not see the note, and would take numbers that repeat for new ones.
                    Some(rewind) if !json && !error.is_deletion() => {
                        note(format_args!("{error}: what was shown after entry {} no longer stands", rewind.after_seq));
                        remote.client.recover(job, Recovery::Resume(None))?;
                    }
                    Some(_) => return Err(remote.explain(error)),
                    None => return Err(anyhow::anyhow!("{}; use --from earliest or --last", remote.explain(error))),
                },
                Output::Finished { .. } => return Ok(()),
                Output::Failed { error, .. } => return Err(remote.explain(error)),
                _ => {}
            }
        }
    }
}

impl Search {
    pub async fn run(self) -> Result<()> {
        let View { run_id, json, types } = self.view;
        let (mut remote, mut printer) = (self.destination.open(Access::Read, Some(&run_id))?, Printer::new(json, true));
        let all = Params::default().text("runId", run_id.as_str()).text("contains", &self.text);
        let all = types.iter().fold(all, |all, types| all.text("types", &types.join(",")));
        let mut params = all.clone().text("from", "earliest");
        loop {
            let page = remote.send(Call::new::<ReadRun>(params, None)).await?;
            let PageHead { cursors, done, floor_seq, exists, .. } = serde_json::from_str(page.get())?;
            anyhow::ensure!(exists != Some(false), "there is no run {run_id}");
            if let Some(floor) = floor_seq.filter(|&floor| floor > Seq::START) {
                note(format_args!("entries through {floor} were compacted away, and are not searched"));
            }
            printer.print(&page, 0)?;
            let Some(cursor) = cursors.first().filter(|_| !done) else { return Ok(()) };
            params = all
                .clone()
                .number("afterSeq", cursor.after_seq.get())
                .number("generation", cursor.generation.unwrap_or_default().0.into());
        }
    }
}

struct Printer {
    out: BufWriter<Stdout>,
    is_json: bool,
    is_terminal: bool,
    shows_seq: bool,
    is_mid_line: bool,
}

impl Printer {
    fn new(is_json: bool, shows_seq: bool) -> Self {
        Self {
            out: BufWriter::with_capacity(64 << 10, stdout()),
            is_json,
            is_terminal: stdout().is_terminal(),
            shows_seq,
            is_mid_line: false,
        }
    }

    /// Prints a page's entries but for the first `skip`, and says how many that was.
    fn print(&mut self, page: &RawValue, skip: usize) -> Result<usize> {
        #[derive(Deserialize)]
        struct Page<'a> {
            #[serde(borrow)]
            entries: Vec<&'a RawValue>,
        }

        let Page { entries } = serde_json::from_str(page.get())?;
        for entry in &entries[skip..] {
            match (self.is_json, self.is_terminal) {
                (true, true) => writeln!(self.out, "{}", terminal::harmless_json(entry.get()))?,
                (true, false) => writeln!(self.out, "{}", entry.get())?,
                (false, _) => self.print_readable(&serde_json::from_str(entry.get())?)?,
            }
        }
        self.out.flush()?;
        Ok(entries.len() - skip)
    }

    /// A command's output as it was written; any other entry after its type.
    fn print_readable(&mut self, entry: &Entry) -> std::io::Result<()> {
        let text: Cow<str> = serde_json::from_str(entry.payload.get()).unwrap_or(entry.payload.get().into());
        let text = terminal::harmless(text.strip_suffix('\r').unwrap_or(&text), self.is_terminal);
        let meta: Option<Meta> = entry.meta.as_ref().and_then(|meta| serde_json::from_str(meta.get()).ok());
        if [STDOUT, STDERR].contains(&entry.event_type.as_str()) && !self.shows_seq {
            self.is_mid_line = meta.is_some_and(|meta| meta.partial);
            return write!(self.out, "{text}{}", if self.is_mid_line { "" } else { "\n" });
        }
        let ending = if std::mem::take(&mut self.is_mid_line) { "\n" } else { "" };
        let seq = if self.shows_seq { format!("{} ", entry.seq) } else { String::new() };
        writeln!(self.out, "{ending}{seq}[{}] {text}", terminal::plain(&entry.event_type))
    }
}
