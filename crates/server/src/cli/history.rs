//! The commands that end, shorten and reshape a run, and those for its snapshots. Each prints the server's answer as JSON.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, Result};
use clap::{
    Args, Subcommand,
    builder::{PossibleValuesParser, TypedValueParser},
};
use serde_json::value::RawValue;
use wakeline_protocol::{
    Generation, PageHead, RunId, Seq,
    capability::Access,
    client::{Call, Params},
    json,
    requests::*,
};

use super::{
    remote::{Destination, Remote},
    terminal,
};
use crate::{decode, files};

#[derive(Subcommand)]
pub enum History {
    /// Close a run, so that its viewers know that it is over
    Close {
        #[command(flatten)]
        run: Run,
        /// How it ended
        #[arg(long, value_parser = PossibleValuesParser::new(Outcome::ALL.map(Outcome::as_str)).map(outcome))]
        status: Outcome,
        /// Close it even though a producer holds its lease
        #[arg(long)]
        takeover: bool,
    },
    /// Print, put or delete a snapshot of a run's state
    Snapshot {
        #[command(flatten)]
        run: Run,
        /// What the state is of
        projection: String,
        /// The version of the code that makes the state
        #[arg(long, value_name = "N")]
        projection_version: u32,
        /// Whose state it is [default: the run's id]
        #[arg(long, value_name = "ID")]
        lineage: Option<String>,
        #[command(flatten)]
        action: StateAction,
    },
    /// Print, put or delete a run's private checkpoint
    Checkpoint {
        #[command(flatten)]
        run: Run,
        #[command(flatten)]
        action: StateAction,
    },
    /// Delete a run's first entries, which its snapshots must cover
    Compact {
        #[command(flatten)]
        run: Run,
        /// The last entry to delete
        #[arg(long, value_name = "SEQ", value_parser = seq)]
        through: Seq,
    },
    /// Set a run's later entries aside, and reopen it
    Rewind {
        #[command(flatten)]
        run: Run,
        /// The last entry to keep; -1 keeps none
        #[arg(long, value_name = "SEQ", value_parser = seq, allow_negative_numbers = true)]
        after: Seq,
    },
    /// Delete a run, for good
    Delete(Run),
}

#[derive(Args)]
pub struct Run {
    /// The run's id
    #[arg(value_name = "RUN", value_parser = RunId::new)]
    run_id: RunId,
    /// Write only if the run is at this generation [default: the one that it is at now]
    #[arg(long, value_name = "N")]
    generation: Option<u32>,
    #[command(flatten)]
    destination: Destination,
}

#[derive(Args)]
#[command(next_help_heading = "Instead of printing it")]
pub struct StateAction {
    /// Store this JSON file as the state; - is standard input
    #[arg(long, value_name = "FILE", requires = "seq")]
    put: Option<PathBuf>,
    /// The last entry that the state accounts for
    #[arg(long, value_name = "SEQ", value_parser = seq, allow_negative_numbers = true, requires = "put")]
    seq: Option<Seq>,
    /// Delete it
    #[arg(long, conflicts_with = "put")]
    delete: bool,
    /// The lease's fence, while the run is claimed
    #[arg(long, value_name = "ID")]
    fence: Option<String>,
}

impl History {
    pub async fn run(self) -> Result<()> {
        let answer = match self {
            Self::Close { run, status, takeover } => {
                let (mut remote, mut params) = run.open_to_write(Some(&run.run_id)).await?;
                if takeover {
                    let fence = format!("{:x}", u128::from_le_bytes(crate::random::bytes()));
                    let claim = LeaseBody { fence: fence.clone(), ttl_ms: 30_000, takeover: Some(true), renew: None };
                    remote.send(Call::new::<PutLease>(params.clone(), Some(json::text(&claim)))).await?;
                    params = params.text("fence", &fence);
                }
                remote
                    .send(Call::new::<Close>(params, Some(json::text(&CloseBody { status, if_drained: None }))))
                    .await?
            }
            Self::Snapshot { run, projection, projection_version, lineage, action } => {
                let (mut remote, params) = action.open(&run, Access::Read).await?;
                let params = params.text("projection", &projection);
                let named = params.clone().number("projectionVersion", projection_version.into());
                let named = lineage.iter().fold(named, |named, lineage| named.text("lineageId", lineage));
                let body = action.state()?.map(|(seq, state)| {
                    json::text(&SnapshotBody { projection_version, seq, lineage_id: lineage, state })
                });
                remote
                    .send(action.call::<GetSnapshot, PutSnapshot, DeleteSnapshot>(
                        if body.is_some() { params } else { named },
                        body,
                    ))
                    .await?
            }
            Self::Checkpoint { run, action } => {
                let (mut remote, params) = action.open(&run, Access::Write).await?;
                let body = action.state()?.map(|(seq, state)| json::text(&CheckpointBody { seq, state }));
                remote.send(action.call::<GetCheckpoint, PutCheckpoint, DeleteCheckpoint>(params, body)).await?
            }
            Self::Compact { run, through } => {
                run.manage::<Compact>(Some(json::text(&CompactBody { through_seq: through }))).await?
            }
            Self::Rewind { run, after } => {
                run.manage::<RewindRun>(Some(json::text(&RewindBody { after_seq: after }))).await?
            }
            Self::Delete(run) => run.manage::<DeleteRun>(None).await?,
        };
        Ok(writeln!(io::stdout(), "{}", terminal::harmless_json(answer.get()))?)
    }
}

impl Run {
    fn params(&self) -> Params {
        Params::default().text("runId", self.run_id.as_str())
    }

    /// The parameters carry the run's generation, so that a write that has to be sent again cannot reach a later one.
    async fn open_to_write(&self, subject: Option<&RunId>) -> Result<(Remote, Params)> {
        let mut remote = self.destination.open(Access::Write, subject)?;
        let generation = match self.generation {
            Some(generation) => generation,
            None => {
                let page: PageHead = serde_json::from_str(
                    remote.send(Call::new::<ReadRun>(self.params().number("beforeSeq", 0), None)).await?.get(),
                )?;
                page.cursors.first().and_then(|cursor| cursor.generation).map_or(0, |Generation(generation)| generation)
            }
        };
        Ok((remote, self.params().number("generation", generation.into())))
    }

    async fn manage<R: Request>(&self, body: Option<String>) -> Result<Box<RawValue>> {
        let (mut remote, params) = self.open_to_write(None).await?;
        remote.send(Call::new::<R>(params, body)).await
    }
}

impl StateAction {
    async fn open(&self, run: &Run, to_read: Access) -> Result<(Remote, Params)> {
        if self.put.is_none() && !self.delete {
            return Ok((run.destination.open(to_read, Some(&run.run_id))?, run.params()));
        }
        let (remote, params) = run.open_to_write(Some(&run.run_id)).await?;
        Ok((remote, self.fence.iter().fold(params, |params, fence| params.text("fence", fence))))
    }

    fn state(&self) -> Result<Option<(Seq, Box<RawValue>)>> {
        let Some((path, seq)) = self.put.as_ref().zip(self.seq) else { return Ok(None) };
        let text = if path.as_os_str() == "-" {
            io::read_to_string(files::text_reader(io::stdin()))
        } else {
            files::read_text(path)
        };
        let state = text.map_err(anyhow::Error::from).and_then(|text| Ok(decode::json(&text)?));
        Ok(Some((seq, state.with_context(|| format!("cannot use the state in {}", path.display()))?)))
    }

    fn call<Get: Request, Put: Request, Delete: Request>(&self, params: Params, body: Option<String>) -> Call {
        let route = if body.is_some() {
            Put::ROUTE
        } else if self.delete {
            Delete::ROUTE
        } else {
            Get::ROUTE
        };
        Call { route, params, body }
    }
}

fn seq(text: &str) -> Result<Seq> {
    Ok(Seq::try_from(text.parse::<i64>()?)?)
}

fn outcome(name: String) -> Outcome {
    Outcome::ALL.into_iter().find(|outcome| outcome.as_str() == name).expect("clap allows only their names")
}
