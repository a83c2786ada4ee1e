//! Whoever runs the server: crashes it, snapshots, compacts, rewinds and deletes its runs, and restores old backups.

use std::rc::Rc;

use tokio::time::Instant;
use wakeline_protocol::{Code, Result, RunId, Seq, requests::*};

use super::world::{PROJECTION, World};

pub async fn meddle(world: &Rc<World>, until: Instant) {
    // Without these, nothing may be lost or repeated at all.
    let (reshapes, restores, mut backup) = (!world.one_in(4), world.one_in(2), None);
    while Instant::now() < until {
        world.pause(400).await;
        world.check_journal().await;
        match world.draw(0..=9) {
            0 => {
                world.host.crash().await;
                world.pause(400).await;
                world.host.start(world).await;
            }
            1 | 2 if restores => match backup.take() {
                None => backup = Some(world.host.back_up()),
                Some(backup) => {
                    world.host.crash().await;
                    world.host.restore(backup);
                    world.was_restored.set(true);
                    world.was_reshaped.set(true);
                    world.host.start(world).await;
                    for run_id in &world.runs {
                        world.excuse(run_id).await;
                    }
                }
            },
            3..=5 => expect(compact(world, world.any_run()).await),
            6..=8 if reshapes => expect(reshape(world, world.any_run()).await),
            _ => {}
        }
    }
}

/// A commit may fail, a producer may hold the run, and a number drawn at random may not suit it.
fn expect(outcome: Result<()>) {
    let allowed = [Code::OutcomeUnknown, Code::FenceLost, Code::NotFound, Code::InvalidRequest, Code::Compacted];
    assert!(outcome.as_ref().err().is_none_or(|error| allowed.contains(&error.code)), "{outcome:?}");
}

async fn compact(world: &World, run_id: RunId) -> Result<()> {
    let (server, owner, (mut history, head)) =
        (world.host.server().unwrap(), &world.host.owner, world.history(&run_id).await);
    if history.iter().any(|line| line.contains("stalled")) {
        world.count("stalled");
    }
    history.truncate(world.draw(history.len() / 2..=history.len()));
    let (seq, state) = (Seq::START.plus(history.len()), serde_json::value::to_raw_value(&history).unwrap());
    let put =
        PutSnapshot { run_id: run_id.clone(), projection: PROJECTION.into(), generation: head.generation, fence: None };
    server
        .journal
        .put_snapshot(owner, put, SnapshotBody { projection_version: 1, seq, lineage_id: None, state })
        .await?;
    let body = CompactBody { through_seq: seq.minus(world.draw(0..=3)) };
    server.journal.compact(owner, Compact { run_id, generation: head.generation }, body).await.map(drop)
}

async fn reshape(world: &World, run_id: RunId) -> Result<()> {
    let (server, owner, (_, head)) = (world.host.server().unwrap(), &world.host.owner, world.history(&run_id).await);
    world.was_reshaped.set(true);
    let outcome = if world.one_in(4) {
        server
            .journal
            .delete_run(owner, DeleteRun { run_id: run_id.clone(), generation: head.generation })
            .await
            .map(drop)
    } else {
        let body = RewindBody { after_seq: head.after_seq.minus(world.draw(0..=12)) };
        server
            .journal
            .rewind(owner, RewindRun { run_id: run_id.clone(), generation: head.generation }, body)
            .await
            .map(drop)
    };
    world.excuse(&run_id).await;
    outcome
}
