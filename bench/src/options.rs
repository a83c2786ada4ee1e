//! The command line. Values that could not give a measurement are refused before anything starts.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use crate::systems::SystemId;
use crate::workloads::Workload;

/// Measures Wakeline beside its peers and prints a Markdown table.
#[derive(Parser)]
pub struct Options {
    /// The server binary, built for release
    #[arg(long, value_name = "PATH", default_value = "target/release/wakeline")]
    pub wakeline: PathBuf,
    /// The built npm package
    #[arg(long, value_name = "DIR", default_value = "npm")]
    pub package: PathBuf,
    /// Where peers are installed and servers keep their data; it must be on a real disk
    #[arg(long, value_name = "DIR", default_value = "target/peers")]
    pub peers: PathBuf,
    /// How many turns each system gets at each workload
    #[arg(long, default_value = "5")]
    pub rounds: NonZeroUsize,
    /// The length of a timed measurement, after its warm-up
    #[arg(long, default_value = "1.5", value_parser = parse_seconds)]
    pub seconds: Duration,
    /// The workloads to run [default: all]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    only: Vec<Workload>,
    /// The systems to measure
    #[arg(long, value_delimiter = ',', default_value = "wakeline,durable-streams,valkey")]
    pub systems: Vec<SystemId>,
    /// Also write every round's figures to this file
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Measure Wakeline alone at large sizes: start-up, a long run, compacting and deleting. Needs sqlite3
    #[arg(long, conflicts_with_all = ["rounds", "seconds", "only", "systems", "json"])]
    pub breadth: bool,
    /// With --breadth: the share of the full size, which is 10 million entries for start-up and 1 million in a run
    #[arg(long, default_value = "1", value_parser = parse_scale, requires = "breadth")]
    pub scale: f64,
}

impl Options {
    /// The chosen workloads, in the table's order.
    pub fn workloads(&self) -> impl Iterator<Item = Workload> {
        Workload::value_variants().iter().copied().filter(|workload| self.runs(*workload))
    }

    pub fn runs(&self, workload: Workload) -> bool {
        self.only.is_empty() || self.only.contains(&workload)
    }
}

fn parse_scale(text: &str) -> Result<f64> {
    let scale: f64 = text.parse()?;
    ensure!((0.001..=10.0).contains(&scale), "must be from 0.001 to 10");
    Ok(scale)
}

fn parse_seconds(text: &str) -> Result<Duration> {
    let seconds: f64 = text.parse()?;
    // Durable Streams ends an event stream after a minute.
    ensure!((0.1..=30.0).contains(&seconds), "must be from 0.1 to 30");
    Ok(Duration::from_secs_f64(seconds))
}
