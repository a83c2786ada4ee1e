//! `wakeline runs`.

use std::{
    io::{BufWriter, Write, stdout},
    time::{Duration, UNIX_EPOCH},
};

use clap::Args;
use wakeline_protocol::{RunInfo, capability::Access, client::Params, json, requests::ListRuns};

use super::{remote::Destination, terminal};

/// The last second that RFC 3339 can show.
const LAST_MS: u64 = 253_402_300_799_000;

#[derive(Args)]
pub struct Runs {
    /// Only the runs whose ids start with this
    #[arg(long)]
    prefix: Option<String>,
    /// Print one JSON object for each run
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    destination: Destination,
}

impl Runs {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut remote = self.destination.open(Access::Read, None)?;
        let mut out = BufWriter::new(stdout());
        let all = Params::default().text("prefix", self.prefix.as_deref().unwrap_or(""));
        let mut page = remote.call::<ListRuns>(all.clone()).await?;
        if !self.json {
            writeln!(out, "{:<20}  {:>9}  {:<16}  RUN", "UPDATED", "ENTRIES", "STATUS")?;
        }
        loop {
            for run in &page.runs {
                writeln!(out, "{}", if self.json { terminal::harmless_json(&json::text(run)) } else { row(run) })?;
            }
            let Some(next) = page.next else { return Ok(out.flush()?) };
            page = remote.call::<ListRuns>(all.clone().text("after", &next)).await?;
        }
    }
}

fn row(run: &RunInfo) -> String {
    let updated = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(run.updated_at_ms.min(LAST_MS)));
    let status = terminal::plain(run.status.as_deref().unwrap_or("-")).replace(['\n', '\t'], " ");
    format!("{updated}  {:>9}  {status:<16}  {}", run.head_seq.get() + 1, run.run_id)
}
