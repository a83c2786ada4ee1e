//! Finds or installs what the chosen systems and workloads need, before anything is timed.
//!
//! Servers go in the `--peers` folder and JavaScript packages in this crate's `node_modules`; nothing else changes.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::host::{output, which};
use crate::javascript;
use crate::options::Options;
use crate::systems::SystemId;
use crate::workloads::Workload;

const DURABLE_STREAMS_VERSION: &str = "0.1.5";
const VALKEY_PACKAGE: &str = "valkey-server=9.1";

/// Installs what is missing and returns the name and version of everything that will take part.
pub fn install(options: &Options) -> Result<Vec<String>> {
    let peers = &options.peers;
    std::fs::create_dir_all(peers).with_context(|| format!("cannot create {}", peers.display()))?;
    let mut versions = Vec::new();
    if options.systems.contains(&SystemId::DurableStreams) {
        durable_streams(peers)?;
        versions.push(format!("durable-streams {DURABLE_STREAMS_VERSION}"));
    }
    if options.systems.contains(&SystemId::Valkey) {
        versions.push(version(&valkey(peers)?, 3)?.replace(" server v=", " "));
    }
    if options.runs(Workload::D) || options.runs(Workload::G) {
        versions.extend(javascript::install()?);
        versions.push(format!("Node {}", version(Path::new("node"), 1)?));
    }
    if options.runs(Workload::D) {
        match javascript::chromium() {
            Some(chromium) => versions.push(version(&chromium, 2)?),
            None => eprintln!("there is no chromium on PATH, so D runs only in Node"),
        }
    }
    Ok(versions)
}

/// The Durable Streams server, installed if need be.
pub fn durable_streams(peers: &Path) -> Result<PathBuf> {
    let binary = peers.join("bin/durable-streams-server");
    if !binary.is_file() {
        eprintln!("installing durable-streams {DURABLE_STREAMS_VERSION}");
        let arguments = ["install", "--locked", "durable-streams", "--version", DURABLE_STREAMS_VERSION, "--root"];
        output(Command::new("cargo").args(arguments).arg(peers))?;
    }
    Ok(binary)
}

/// The Valkey server, installed if need be. Without micromamba, one on `PATH` stands in.
pub fn valkey(peers: &Path) -> Result<PathBuf> {
    let prefix = std::path::absolute(peers.join("valkey"))?;
    let binary = prefix.join("bin/valkey-server");
    if binary.is_file() {
        return Ok(binary);
    }
    let arguments = ["create", "--yes", "--channel", "conda-forge", VALKEY_PACKAGE, "--prefix"];
    let Some(micromamba) = which("micromamba") else {
        return which("valkey-server").or_else(|| which("redis-server")).with_context(|| {
            format!(
                "Valkey is missing: run `apt-get install valkey-server`, or install micromamba and run \
                 `micromamba {} {}`, or pass `--systems wakeline,durable-streams`",
                arguments.join(" "),
                prefix.display()
            )
        });
    };
    eprintln!("installing {VALKEY_PACKAGE}");
    output(Command::new(micromamba).args(arguments).arg(&prefix))?;
    ensure!(binary.is_file(), "micromamba did not install {}", binary.display());
    Ok(binary)
}

/// The first words of a program's answer to `--version`.
fn version(program: &Path, words: usize) -> Result<String> {
    let answer = output(Command::new(program).arg("--version"))?;
    Ok(answer.split_whitespace().take(words).collect::<Vec<_>>().join(" "))
}
