//! Runs the scripts in `js/`, each in a fresh Node process that takes one JSON argument and prints one JSON answer.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::host::{output, which};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const PEER_CLIENTS: [&str; 2] = ["@durable-streams/client", "iovalkey"];

/// Installs the locked packages unless they are there, and returns the peers' clients with their versions.
pub fn install() -> Result<Vec<String>> {
    let npm = |arguments: &[&str]| output(Command::new("npm").args(arguments).current_dir(ROOT));
    if npm(&["ls"]).is_err() {
        eprintln!("installing JavaScript packages");
        npm(&["ci", "--ignore-scripts"])?;
    }
    let manifest: Value = serde_json::from_str(include_str!("../package.json"))?;
    let describe = |name| Some(format!("{name} {}", manifest["dependencies"][name].as_str()?));
    Ok(PEER_CLIENTS.into_iter().filter_map(describe).collect())
}

pub fn chromium() -> Option<PathBuf> {
    which("chromium")
}

/// The flags that give this Node a global `WebSocket`.
pub fn websocket_flags() -> Result<&'static [&'static str]> {
    let built_in = output(Command::new("node").args(["--print", "typeof WebSocket"]))? == "function";
    Ok(if built_in { &[] } else { &["--experimental-websocket"] })
}

pub async fn run<T: DeserializeOwned>(script: &str, flags: &[&str], job: &Value) -> Result<T> {
    let mut node = tokio::process::Command::new("node");
    node.args(flags).arg(Path::new(ROOT).join("js").join(script)).arg(job.to_string()).kill_on_drop(true);
    let output = node.output().await.context("cannot run node")?;
    ensure!(output.status.success(), "{script} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    serde_json::from_slice(&output.stdout).with_context(|| format!("{script} gave no figures"))
}
