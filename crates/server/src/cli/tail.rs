//! `wakeline tail`.

use std::{
    borrow::Cow,
    io::{BufWriter, IsTerminal, Write, stdout},
};

use clap::Args;
use serde::Deserialize;
use serde_json::value::RawValue;
use wakeline_protocol::{Entry, RunId, Scope, Types, capability::Access, client::Following};

use super::{
    exec::{Meta, STDERR, STDOUT},
    remote::{Destination, Output},
    terminal,
};

#[derive(Args)]
pub struct Tail {
    #[arg(value_name = "RUN", value_parser = RunId::new)]
    run_id: RunId,
    /// Print each whole entry as a line of JSON
    #[arg(long)]
    json: bool,
    /// Stop at the end of what the run holds now
    #[arg(long)]
    no_follow: bool,
    /// Only these event types, separated by commas; agent.* is a prefix
    #[arg(long, value_name = "TYPES", value_delimiter = ',')]
    types: Option<Vec<String>>,
    #[command(flatten)]
    destination: Destination,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    entries: Vec<&'a RawValue>,
}

impl Tail {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut remote = self.destination.open(Access::Read, Some(&self.run_id))?;
        let (scope, types) = (Scope::RunId(self.run_id.clone()), self.types.clone().map(Types));
        let following = Following { scope, types, cursors: None, name: None, credit: None, limit: None };
        let job = remote.client.subscribe(following, false, None)?;
        let (mut out, is_terminal, mut is_live) =
            (BufWriter::with_capacity(64 << 10, stdout()), stdout().is_terminal(), false);
        loop {
            match if is_live { remote.next().await } else { remote.next_in_time().await? } {
                Output::Entries { message, skip, .. } => {
                    let Message { entries } = serde_json::from_str(message.get())?;
                    for entry in &entries[skip..] {
                        match (self.json, is_terminal) {
                            (true, true) => writeln!(out, "{}", terminal::harmless_json(entry.get()))?,
                            (true, false) => writeln!(out, "{}", entry.get())?,
                            (false, _) => write_readable(&mut out, &serde_json::from_str(entry.get())?, is_terminal)?,
                        }
                    }
                    out.flush()?;
                    remote.client.advance(remote.now_ms(), job, entries.len() - skip, 0);
                }
                Output::CaughtUp { .. } => {
                    let reached = remote.client.progress(job).unwrap_or_default().delivered;
                    if reached.is_empty() {
                        let waiting = if self.no_follow { "" } else { "; waiting" };
                        terminal::note(format_args!("{} has no entries yet{waiting}", self.run_id));
                    }
                    if self.no_follow {
                        return Ok(());
                    }
                    (is_live, remote.tells_of_outages) = (true, true);
                }
                Output::Failed { error, .. } => return Err(remote.explain(error)),
                _ => {}
            }
        }
    }
}

/// A command's output as it was written; any other entry after its type.
fn write_readable(out: &mut impl Write, entry: &Entry, keeps_colours: bool) -> std::io::Result<()> {
    let text: Cow<str> = serde_json::from_str(entry.payload.get()).unwrap_or(entry.payload.get().into());
    let text = terminal::harmless(text.strip_suffix('\r').unwrap_or(&text), keeps_colours);
    if ![STDOUT, STDERR].contains(&entry.event_type.as_str()) {
        return writeln!(out, "[{}] {text}", terminal::plain(&entry.event_type));
    }
    let meta: Option<Meta> = entry.meta.as_ref().and_then(|meta| serde_json::from_str(meta.get()).ok());
    write!(out, "{text}{}", if meta.is_some_and(|meta| meta.partial) { "" } else { "\n" })
}
