//! Compacting, rewinding and deleting. None leaves a reader with entries that are gone and nothing to stand in for them.

use wakeline_protocol::{
    Error, Grant, Result, Rewind, Seq,
    requests::{Compact, CompactBody, Compacted, DeleteRun, Deleted, RewindBody, RewindRun},
};

use super::{check_exists, closing::set_lease};
use crate::{
    journal::{Journal, Slot, Tx, guards, key},
    store::Timer,
};

impl Journal {
    pub async fn compact(
        &self,
        grant: &Grant,
        request: Compact,
        CompactBody { through_seq }: CompactBody,
    ) -> Result<Compacted> {
        grant.check_manage(&request.run_id)?;
        let (Compact { run_id, generation }, most_bytes) = (request, self.limits.snapshot_bytes);
        let key = key(grant, run_id);
        // A damaged snapshot stands in for nothing. Reading them all takes too long for the writer, so it comes first.
        for name in self.change(key.clone(), 0, async |tx: &mut Tx, slot| tx.snapshots(slot).await).await?.into_keys() {
            self.store.snapshot(key.clone(), name).await?;
        }
        let compact = async move |tx: &mut Tx, slot| {
            guards::check_generation(tx.run(slot), generation)?;
            check_exists(tx.run(slot))?;
            if through_seq > tx.run(slot).state.floor.seq {
                let (marks, refuse) =
                    (tx.snapshots(slot).await?, |why: String| Err(Error::invalid(why).at("throughSeq")));
                if marks.is_empty() {
                    return refuse("the run has no snapshot or checkpoint to stand in for these entries".into());
                }
                for (name, mark) in marks {
                    if mark.through.seq < through_seq {
                        return refuse(format!("{name} reaches only {}; update it or delete it", mark.through.seq));
                    } else if mark.bytes > most_bytes {
                        return refuse(format!("{name} is too large to be served; update it or delete it"));
                    }
                }
                tx.state(slot).floor = tx.stamp(slot, through_seq).await?;
                tx.set_timer(slot, Timer::Sweep, Some(tx.now_ms));
            }
            Ok(Compacted { floor_seq: tx.run(slot).state.floor.seq, generation: tx.run(slot).generation() })
        };
        self.change(key, 0, compact).await
    }

    pub async fn rewind(
        &self,
        grant: &Grant,
        request: RewindRun,
        RewindBody { after_seq }: RewindBody,
    ) -> Result<Rewind> {
        grant.check_manage(&request.run_id)?;
        let RewindRun { run_id, generation } = request;
        // Without it, a rewind that was sent again would also set aside what was appended after the first.
        generation.ok_or_else(|| Error::invalid("this field is required").at("generation"))?;
        let rewind = async move |tx: &mut Tx, slot| {
            let (run, refuse) = (tx.run(slot), |why: String| Err(Error::invalid(why).at("afterSeq")));
            guards::check_generation(run, generation)?;
            check_exists(run)?;
            let (floor, latest) = (run.state.floor.seq, run.head.minus(run.state.closed.into()));
            if after_seq > latest {
                return refuse(format!("must be at most {latest}"));
            }
            let is_covered =
                floor == Seq::START || tx.snapshots(slot).await?.values().any(|mark| mark.through.seq <= after_seq);
            if !is_covered {
                return refuse(format!(
                    "entries through {floor} were compacted, and no snapshot of them would be left"
                ));
            }
            let boundary = tx.stamp(slot, after_seq).await?;
            tx.fork(slot, boundary).await?;
            tx.state(slot).closed = false;
            start_afresh(tx, slot);
            Ok(guards::rewind(tx.run(slot), after_seq))
        };
        self.change(key(grant, run_id), 0, rewind).await
    }

    pub async fn delete_run(&self, grant: &Grant, DeleteRun { run_id, generation }: DeleteRun) -> Result<Deleted> {
        grant.check_manage(&run_id)?;
        let remove = async move |tx: &mut Tx, slot| {
            guards::check_generation(tx.run(slot), generation)?;
            let deleted = tx.run(slot).state.exists;
            if deleted {
                delete(tx, slot);
            }
            Ok(Deleted { deleted, generation: tx.run(slot).generation() })
        };
        self.change(key(grant, run_id), 0, remove).await
    }
}

pub(super) fn delete(tx: &mut Tx, slot: Slot) {
    tx.delete(slot);
    start_afresh(tx, slot);
}

/// A new generation has no lease, is not closed, and leaves something to erase.
fn start_afresh(tx: &mut Tx, slot: Slot) {
    set_lease(tx, slot, None);
    tx.set_timer(slot, Timer::Closed, None);
    tx.set_timer(slot, Timer::Sweep, Some(tx.now_ms));
}
