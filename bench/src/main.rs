//! Measures Wakeline beside its peers, on Linux.
//!
//! Every measurement gets a fresh server and data folder, and the systems take turns within each round, so that a
//! ratio compares figures taken moments apart. A measurement that loses, repeats or reorders an entry gives no figure
//! and fails the run. The table goes to standard output and progress to standard error.

mod entries;
mod host;
mod javascript;
mod net;
mod options;
mod peers;
mod report;
mod server;
mod systems;
mod workloads;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use tokio::task::LocalSet;

use crate::options::Options;
use crate::report::{Report, Sample};
use crate::systems::{DurableStreams, SystemId, Valkey, Wakeline};
use crate::workloads::Workload;

/// How long a measurement may take beyond `--seconds` before it counts as stuck.
const PATIENCE: Duration = Duration::from_secs(120);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    // Dropping the run stops its server and removes its data folder.
    tokio::select! {
        outcome = run(&options) => outcome,
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
    }
}

async fn run(options: &Options) -> Result<()> {
    host::allow_many_connections()?;
    if options.breadth {
        return LocalSet::new().run_until(workloads::breadth::measure(options)).await;
    }
    let versions = peers::install(options)?;
    let mut report = Report::new(options, host::describe()?, versions);

    for workload in options.workloads() {
        for round in 0..workload.rounds(options) {
            let mut turns = options.systems.clone();
            turns.rotate_left(round % options.systems.len());
            for system in turns {
                match take_turn(workload, system, options).await {
                    Ok(samples) => {
                        for sample in samples {
                            eprintln!("round {}, {system}, {sample}", round + 1);
                            report.add(system, round, sample);
                        }
                    }
                    Err(error) => {
                        let turn = format!("round {}, {system}, {workload:?}", round + 1);
                        eprintln!("{turn} failed: {error:#}");
                        report.failures.push(turn);
                    }
                }
            }
        }
    }

    print!("{report}");
    if let Some(path) = &options.json {
        std::fs::write(path, serde_json::to_vec_pretty(&report)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    ensure!(report.failures.is_empty(), "{} of the measurements failed", report.failures.len());
    Ok(())
}

async fn take_turn(workload: Workload, system: SystemId, options: &Options) -> Result<Vec<Sample>> {
    let measurement = async {
        match system {
            SystemId::Wakeline => workload.measure::<Wakeline>(options).await,
            SystemId::DurableStreams => workload.measure::<DurableStreams>(options).await,
            SystemId::Valkey => workload.measure::<Valkey>(options).await,
        }
    };
    // The set is dropped with the turn, so no task outlives it.
    LocalSet::new().run_until(tokio::time::timeout(options.seconds + PATIENCE, measurement)).await?
}
