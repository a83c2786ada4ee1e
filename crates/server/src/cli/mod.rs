//! The command line. Results go to standard output, and everything else to standard error.

mod append;
mod demo;
mod exec;
mod history;
mod keep;
mod keys;
mod remote;
mod runs;
mod serve;
mod signals;
mod tail;
mod terminal;

use std::{io, path::PathBuf, process::ExitCode};

use clap::{Args, Parser, Subcommand};
use percent_encoding::utf8_percent_encode;
use wakeline_protocol::{RunId, client::URL_COMPONENT};

use crate::Config;

/// A durable journal for work that people watch live.
#[derive(Parser)]
#[command(name = "wakeline", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  wakeline demo                         See it work
  wakeline serve                        Start a server; then, from the same folder:
  wakeline exec build -- cargo build    Stream a build into the run `build`, and print a link to it
  wakeline tail build                   Follow it in another terminal";

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(serve::Serve),
    /// Run a server with a scripted agent, and print a link to watch it
    Demo(demo::Demo),
    /// Stream a command's output into a run, and print a link to it
    Exec(exec::Exec),
    /// Append the lines of a file to a run
    Append(append::Append),
    /// Print a run's entries, and follow it
    Tail(tail::Tail),
    /// Print the entries of a run that contain a text
    Search(tail::Search),
    /// List runs
    Runs(runs::Runs),
    #[command(flatten)]
    History(history::History),
    /// Print a new capability, signed with the server's key
    Mint(keys::Mint),
    /// List, rotate and remove the keys that sign capabilities
    Keys(keys::Keys),
    #[command(flatten)]
    Keep(keep::Keep),
    /// Print each route's method, path and name on the WebSocket, as JSON
    #[command(hide = true)]
    Routes,
}

/// Where a server keeps its things.
#[derive(Args)]
struct Home {
    /// The folder that holds the database and the key file [default: wakeline-data]
    #[arg(long, value_name = "DIR", env = "WAKELINE_DATA", global = true)]
    data: Option<PathBuf>,
    /// A TOML file of settings; flags overrule it
    #[arg(long, value_name = "FILE", env = "WAKELINE_CONFIG", global = true)]
    config: Option<PathBuf>,
}

impl Home {
    fn config(&self) -> anyhow::Result<Config> {
        let config = self.config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
        Ok(Config { data: self.data.clone().unwrap_or(config.data), ..config })
    }
}

pub fn main() -> ExitCode {
    run(Cli::parse().command).unwrap_or_else(|error| {
        // Whoever was reading has seen enough, as `head` does.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        terminal::note(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    serve::start_logging(matches!(command, Command::Serve(_) | Command::Demo(_)))?;
    // One core is left for the writer. Threads that take turns on a core lose more to each other than they gain.
    let threads = std::thread::available_parallelism().map_or(1, |cores| (cores.get() - 1).max(1));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Exec(exec) => return exec.run().await,
            Command::Serve(serve) => serve.run().await?,
            Command::Demo(demo) => demo.run().await?,
            Command::Append(append) => append.run().await?,
            Command::Tail(tail) => tail.run().await?,
            Command::Search(search) => search.run().await?,
            Command::History(history) => history.run().await?,
            Command::Keep(keep) => keep.run().await?,
            Command::Runs(runs) => runs.run().await?,
            Command::Mint(mint) => mint.run()?,
            Command::Keys(keys) => keys.run()?,
            Command::Routes => serde_json::to_writer(io::stdout(), &crate::Server::routes().collect::<Vec<_>>())?,
        }
        Ok(ExitCode::SUCCESS)
    });
    runtime.shutdown_background();
    outcome
}

/// A link to the page. The capability is in the fragment, which browsers send to no server.
fn link(url: &str, run_id: &RunId, capability: &str) -> String {
    format!("{url}/#run={}&capability={capability}", utf8_percent_encode(run_id.as_str(), URL_COMPONENT))
}

fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
