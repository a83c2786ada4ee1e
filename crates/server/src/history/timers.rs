//! Acts on timers as they fall due. It sleeps until the earliest, so an idle server does no work. Each action looks at
//! its run again within the transaction, so acting late or twice does no harm.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use wakeline_protocol::Result;

use super::{closing, reshaping};
use crate::{
    clock,
    journal::{Journal, Slot, Tx},
    store::Timer,
};

const AFTER_FAILURE_MS: u64 = 1000;
/// Timers stand still while a machine sleeps, and these are by the wall clock.
const LONGEST_SLEEP_MS: u64 = 60_000;

/// Runs until it is dropped. With `retention_ms`, a run is deleted that long after it was closed.
pub async fn run_timers(journal: Arc<Journal>, retention_ms: Option<u64>) {
    let delay_ms = |kind| if kind == Timer::Closed { retention_ms } else { Some(0) };
    loop {
        // Forget first, and then read: a timer that is set in between is then heard of, or found.
        let mut earliest = journal.hub.forget_timers();
        let mut next_ms = u64::MAX;
        for (kind, delay_ms) in Timer::ALL.into_iter().filter_map(|kind| Some((kind, delay_ms(kind)?))) {
            next_ms =
                next_ms.min(act(&journal, kind, delay_ms).await.unwrap_or_else(|_| clock::now_ms() + AFTER_FAILURE_MS));
        }
        loop {
            let set = earliest.borrow_and_update().into_iter().zip(Timer::ALL);
            let due_ms = set.filter_map(|(at_ms, kind)| at_ms.checked_add(delay_ms(kind)?)).fold(next_ms, u64::min);
            let Some(wait_ms @ 1..) = due_ms.checked_sub(clock::now_ms()) else { break };
            _ = tokio::time::timeout(Duration::from_millis(wait_ms.min(LONGEST_SLEEP_MS)), earliest.changed()).await;
        }
    }
}

/// Acts on some timers of one kind that are due, and returns when to look again.
async fn act(journal: &Journal, kind: Timer, delay_ms: u64) -> Result<u64> {
    // They share a commit, and each sweep takes its time.
    let limit = if kind == Timer::Sweep { 2 } else { 512 };
    let mut timers = journal.store.timers(kind, limit).await?;
    let first_ms = timers.first().map_or(u64::MAX, |(_, at_ms)| at_ms.saturating_add(delay_ms));
    timers.retain(|(_, at_ms)| at_ms.saturating_add(delay_ms) <= clock::now_ms());
    let fire =
        move |(key, _)| journal.change(key, 0, async move |tx: &mut Tx, slot| fire(tx, slot, kind, delay_ms).await);
    join_all(timers.into_iter().map(fire)).await.into_iter().collect::<Result<()>>()?;
    Ok(first_ms)
}

async fn fire(tx: &mut Tx<'_>, slot: Slot, kind: Timer, delay_ms: u64) -> Result<()> {
    match kind {
        Timer::Lease => closing::lapse(tx, slot)?,
        Timer::Sweep => {
            // To the back of the line, so that a large run does not keep the others waiting.
            let again_at_ms = (!tx.sweep(slot).await?).then_some(tx.now_ms);
            tx.set_timer(slot, kind, again_at_ms);
        }
        Timer::Closed => match Some(tx.run(slot)).filter(|run| run.state.closed).map(|run| run.updated_at_ms) {
            Some(closed_at_ms) if closed_at_ms.saturating_add(delay_ms) <= tx.now_ms => reshaping::delete(tx, slot),
            closed_at_ms => tx.set_timer(slot, kind, closed_at_ms),
        },
    }
    Ok(())
}
