//! Leases and closing, by which a viewer tells a finished run from a dead producer.

use serde_json::json;
use wakeline_protocol::{
    Error, Grant, Result, check_id,
    requests::{AppendStatus, Appended, Close, CloseBody, Deleted, LeaseBody, Leased, PutLease, ReleaseLease},
};

use super::check_exists;
use crate::{
    journal::{Entries, Journal, Slot, Tx, guards, key},
    store::{Lease, Timer},
};

const CLOSED: &str = "wakeline.run.closed";
const HEALTH: &str = "wakeline.run.health";
const STALLED: &str = "stalled";

impl Journal {
    /// Appends the run's last entry, and ends its lease.
    pub async fn close_run(
        &self,
        grant: &Grant,
        request: Close,
        CloseBody { status, .. }: CloseBody,
    ) -> Result<Appended> {
        grant.check_produce(&request.run_id)?;
        let Close { run_id, generation, fence } = request;
        let close = async move |tx: &mut Tx, slot| {
            let run = tx.run(slot);
            guards::check_generation(run, generation)?;
            guards::check_fence(run, fence.as_deref())?;
            check_exists(run)?;
            let is_repeat = run.state.closed && run.state.status.as_deref() == Some(status.as_str());
            if !is_repeat {
                guards::check_open(run)?;
                tx.append(slot, &Entries::own(CLOSED, &json!({ "status": status }))?);
                tx.state(slot).closed = true;
                tx.set_timer(slot, Timer::Closed, Some(tx.now_ms));
                set_lease(tx, slot, None);
            }
            let (status, run) =
                (if is_repeat { AppendStatus::Duplicate } else { AppendStatus::Accepted }, tx.run(slot));
            Ok(Appended { status, first_seq: run.head, last_seq: run.head, generation: run.generation() })
        };
        self.change(key(grant, run_id), 0, close).await
    }

    /// Claims the run, or renews the claim.
    pub async fn lease(&self, grant: &Grant, request: PutLease, body: LeaseBody) -> Result<Leased> {
        grant.check_produce(&request.run_id)?;
        let (PutLease { run_id, generation }, LeaseBody { fence, ttl_ms, takeover, renew }) = (request, body);
        check_id(&fence).map_err(|error| error.at("fence"))?;
        if !(1..=self.limits.lease_ms).contains(&ttl_ms) {
            return Err(Error::invalid(format!("must be from 1 to {}", self.limits.lease_ms)).at("ttlMs"));
        }
        let claim = async move |tx: &mut Tx, slot| {
            let run = tx.run(slot);
            guards::check_generation(run, generation)?;
            guards::check_open(run)?;
            let is_taken =
                run.state.lease.as_ref().is_some_and(|held| tx.now_ms < held.expires_at_ms) && takeover != Some(true);
            if is_taken || renew == Some(true) {
                guards::check_fence(run, Some(&fence))?;
            }
            // A health that the producer reported itself is not for a mere renewal to take back.
            let was_stalled =
                run.state.lease.as_ref().map_or(run.state.health.as_deref() == Some(STALLED), |held| held.stalled);
            if was_stalled {
                tx.append(slot, &Entries::own(HEALTH, &json!({ "health": "ok" }))?);
            }
            let expires_at_ms = tx.now_ms + u64::from(ttl_ms);
            set_lease(tx, slot, Some(Lease { fence: fence.clone(), expires_at_ms, stalled: false }));
            Ok(Leased { expires_at_ms, head_seq: tx.run(slot).head, generation: tx.run(slot).generation() })
        };
        self.change(key(grant, run_id), 0, claim).await
    }

    pub async fn release_lease(&self, grant: &Grant, request: ReleaseLease) -> Result<Deleted> {
        grant.check_produce(&request.run_id)?;
        let ReleaseLease { run_id, generation, fence } = request;
        let fence = fence.ok_or_else(|| Error::invalid("this field is required").at("fence"))?;
        let release = async move |tx: &mut Tx, slot| {
            let run = tx.run(slot);
            guards::check_generation(run, generation)?;
            let answer = Deleted { deleted: run.state.lease.is_some(), generation: run.generation() };
            if answer.deleted {
                guards::check_fence(run, Some(&fence))?;
                set_lease(tx, slot, None);
            }
            Ok(answer)
        };
        self.change(key(grant, run_id), 0, release).await
    }
}

/// Journals the lapse of a lease, if it has not been renewed since its timer was read.
pub(super) fn lapse(tx: &mut Tx, slot: Slot) -> Result<()> {
    let mut lease = tx.run(slot).state.lease.clone();
    if let Some(lease) = lease.as_mut().filter(|lease| !lease.stalled && lease.expires_at_ms <= tx.now_ms) {
        lease.stalled = true;
        tx.append(slot, &Entries::own(HEALTH, &json!({ "health": STALLED }))?);
    }
    set_lease(tx, slot, lease);
    Ok(())
}

pub(super) fn set_lease(tx: &mut Tx, slot: Slot, lease: Option<Lease>) {
    tx.set_timer(slot, Timer::Lease, lease.as_ref().filter(|lease| !lease.stalled).map(|lease| lease.expires_at_ms));
    if tx.run(slot).state.lease != lease {
        tx.state(slot).lease = lease;
    }
}
