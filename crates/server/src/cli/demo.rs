//! `wakeline demo`: a server that keeps nothing, and a scripted agent that gives it something to show.

use std::{io::Write, net::SocketAddr, sync::Arc, time::Duration};

use clap::Args;
use serde_json::{Value, json};
use wakeline_protocol::{
    Grant, RunId, WorkspaceId,
    capability::Access,
    requests::{Append, Close, CloseBody, MintBody, NewEntries, Outcome},
};

use super::{link, serve::Started};
use crate::{Config, Server};

const LINK_TTL_MS: u64 = 24 * 3_600_000;
/// The agent stops after this many runs, so that a demo left running does not grow for ever.
const RUNS: usize = 200;

#[derive(Args)]
pub struct Demo {
    /// The address to listen on; port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:0", value_parser = super::serve::address)]
    listen: SocketAddr,
}

struct Task {
    name: &'static str,
    request: &'static str,
    file: &'static str,
    finding: &'static str,
    tests: &'static [&'static str],
    summary: &'static str,
}

const TASKS: &[Task] = &[
    Task {
        name: "fix-checkout",
        request: "The checkout test fails about once in twenty runs. Find out why, and fix it.",
        file: "src/cart/total.ts",
        finding: "The total is read before the discount has been stored. I will await the write.",
        tests: &["adds an item", "applies a discount", "rounds to the cent", "empties the cart"],
        summary: "Fixed a missing await in the cart's total. The test now passes every time.",
    },
    Task {
        name: "speed-up-search",
        request: "Search takes two seconds on large accounts. Make it quick.",
        file: "src/search/query.ts",
        finding: "Each result loads its owner in a query of its own. One join will do.",
        tests: &["finds by title", "pages results", "hides private items"],
        summary: "Search now makes one query in place of one for each result.",
    },
];

impl Demo {
    pub async fn run(self) -> anyhow::Result<()> {
        let folder = tempfile::tempdir()?;
        let started =
            Started::new(Config { listen: self.listen, data: folder.path().into(), ..Config::default() }).await?;
        let owner = Grant::owner(WorkspaceId::new(WorkspaceId::DEFAULT)?);
        let capability = started.server.gate.mint(&owner, &MintBody::new(Access::Read, LINK_TTL_MS, None))?.capability;
        let link = link(&started.url, &run_id(0)?, &capability);
        writeln!(
            std::io::stdout(),
            "\nOpen this link to watch a scripted agent at work. Ctrl-C stops the demo.\n\n{link}\n"
        )?;
        tokio::spawn(act(started.server.clone(), owner));
        started.serve().await;
        Ok(())
    }
}

async fn act(server: Arc<Server>, owner: Grant) -> anyhow::Result<()> {
    for number in 0..RUNS {
        for (pause_ms, event_type, payload) in script(&TASKS[number % TASKS.len()]) {
            tokio::time::sleep(Duration::from_millis(pause_ms)).await;
            let entry = json!({ "eventType": event_type, "payload": payload }).to_string();
            server.journal.append(&owner, Append::to(run_id(number)?), NewEntries::json(entry)).await?;
        }
        let close = Close { run_id: run_id(number)?, generation: None, fence: None };
        server.journal.close_run(&owner, close, CloseBody { status: Outcome::Succeeded, if_drained: None }).await?;
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
    Ok(())
}

fn run_id(number: usize) -> anyhow::Result<RunId> {
    Ok(RunId::new(&format!("agent/{}-{}", TASKS[number % TASKS.len()].name, number / TASKS.len() + 1))?)
}

/// Each entry of a run, after its pause.
fn script(task: &Task) -> Vec<(u64, &'static str, Value)> {
    let mut steps = vec![
        (0, "control.status", json!({ "status": "running" })),
        (0, "user.message", json!(task.request)),
        (1500, "agent.message", json!("I will start by reading the code involved.")),
        (1500, "agent.tool", json!({ "tool": "read", "path": task.file })),
        (3000, "agent.message", json!(task.finding)),
        (2500, "agent.tool", json!({ "tool": "edit", "path": task.file, "added": 3, "removed": 1 })),
        (1500, "agent.tool", json!({ "tool": "shell", "command": "npm test" })),
    ];
    for round in 1..=8 {
        steps.extend(task.tests.iter().map(|test| (600, "exec.stdout", json!(format!("round {round}: ok - {test}")))));
    }
    steps.push((2000, "agent.message", json!(task.summary)));
    steps
}
