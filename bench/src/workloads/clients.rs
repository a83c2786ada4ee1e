//! Workloads D and G: each system's own JavaScript client, replaying a history and as a download.

use anyhow::Result;
use serde::Deserialize;
use serde_json::json;

use super::{RUN, fill, start_with_run};
use crate::entries::FIRST_MARK;
use crate::javascript;
use crate::options::Options;
use crate::report::{Sample, Unit};
use crate::systems::{Feature, Style, System};

const HISTORY_ENTRIES: u64 = 500_000;
const BATCH: u64 = 100;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Replay {
    first_ms: f64,
    total_ms: f64,
    peak_bytes: f64,
}

/// Replays one history into objects, in a fresh process for each place where the client can run.
pub async fn replay<S: System>(options: &Options) -> Result<Vec<Sample>> {
    let system = start_with_run::<S>(options).await?;
    fill(&mut system.writer(Style::Plain).await?, 0..HISTORY_ENTRIES, BATCH).await?;

    let chromium = javascript::chromium();
    let mut places = vec![
        ("Node", "replay-node.mjs", javascript::websocket_flags()?, true),
        ("Node without WebSocket", "replay-node.mjs", &[], false),
    ];
    if S::has(Feature::Browser) && chromium.is_some() {
        places.push(("Chromium", "replay-chromium.mjs", &[], true));
    }

    let mut samples = Vec::new();
    for (place, script, flags, websocket) in places {
        let job = json!({
            "system": S::ID,
            "target": system.javascript_target(RUN),
            "count": HISTORY_ENTRIES,
            "firstMark": FIRST_MARK,
            "packageDir": options.package,
            "websocket": websocket,
            "chromium": chromium,
        });
        let replay: Replay = javascript::run(script, flags, &job).await?;
        let per_second = HISTORY_ENTRIES as f64 * 1000.0 / replay.total_ms;
        samples.extend([
            Sample::new(format!("D: {place}, replay of 500,000"), Unit::PerSecond, per_second),
            Sample::new(format!("D: {place}, first entry"), Unit::Milliseconds, replay.first_ms),
            Sample::new(format!("D: {place}, client's peak memory"), Unit::Mebibytes, replay.peak_bytes),
        ]);
    }
    Ok(samples)
}

/// What a page downloads to follow a run: bundled, minified and gzipped.
pub async fn download<S: System>(options: &Options) -> Result<Vec<Sample>> {
    if !S::has(Feature::Browser) {
        return Ok(Vec::new());
    }
    let job = json!({ "system": S::ID, "packageDir": options.package });
    let bytes = javascript::run("download.mjs", &[], &job).await?;
    Ok(vec![Sample::new("G: download, gzipped", Unit::Kilobytes, bytes)])
}
