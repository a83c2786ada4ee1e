//! State through an entry, so that nobody has to replay up to it: snapshots for every reader, and one checkpoint that only
//! writers see. Under each name the newest is kept.

use bytes::Bytes;
use serde_json::value::RawValue;
use wakeline_protocol::{
    Code, Error, Generation, Grant, Result, RunId, Seq,
    capability::Access,
    check_id,
    json::{self, Scanner},
    requests::{
        CheckpointBody, CheckpointHead, DeleteCheckpoint, DeleteSnapshot, Deleted, GetCheckpoint, GetSnapshot,
        PutCheckpoint, PutSnapshot, SnapshotBody, SnapshotHead, Stored,
    },
};

use super::check_exists;
use crate::{
    journal::{Journal, Tx, guards, key},
    store::{Run, RunKey, Snapshot, SnapshotMark},
};

/// No snapshot has this name: theirs are JSON arrays.
const CHECKPOINT: &str = "checkpoint";
/// The server makes these itself.
const OWN_PROJECTIONS: [&str; 2] = ["branch", "queue"];

/// Where a producer's write goes, and what guards it.
struct Place {
    key: RunKey,
    name: String,
    generation: Option<Generation>,
    fence: Option<String>,
}

impl Journal {
    pub async fn put_snapshot(&self, grant: &Grant, request: PutSnapshot, body: SnapshotBody) -> Result<Stored> {
        grant.check_produce(&request.run_id)?;
        let PutSnapshot { run_id, projection, generation, fence } = request;
        let name = producers_name(&run_id, &projection, body.projection_version, body.lineage_id.as_deref())?;
        self.put(Place { key: key(grant, run_id), name, generation, fence }, body.seq, body.state).await
    }

    pub async fn put_checkpoint(&self, grant: &Grant, request: PutCheckpoint, body: CheckpointBody) -> Result<Stored> {
        grant.check_produce(&request.run_id)?;
        let PutCheckpoint { run_id, generation, fence } = request;
        self.put(Place { key: key(grant, run_id), name: CHECKPOINT.into(), generation, fence }, body.seq, body.state)
            .await
    }

    /// The JSON text of a `SnapshotHead` with its `state`.
    pub async fn snapshot(&self, grant: &Grant, request: GetSnapshot) -> Result<Bytes> {
        grant.check_run(&request.run_id, Access::Read)?;
        let GetSnapshot { run_id, projection, projection_version, lineage_id, at_least_seq } = request;
        let name = name(&run_id, &projection, projection_version, lineage_id.as_deref())?;
        let lineage_id = lineage_id.unwrap_or_else(|| run_id.to_string());
        let (run, Snapshot { mark, state }) =
            self.get(key(grant, run_id), name, at_least_seq.unwrap_or_default()).await?;
        let head = SnapshotHead {
            projection,
            projection_version,
            lineage_id,
            seq: mark.through.seq,
            cursor: run.cursor(mark.through),
        };
        Ok(with_state(&head, &state))
    }

    /// The JSON text of a `CheckpointHead` with its `state`.
    pub async fn checkpoint(&self, grant: &Grant, GetCheckpoint { run_id }: GetCheckpoint) -> Result<Bytes> {
        grant.check_produce(&run_id)?;
        let (run, Snapshot { mark, state }) = self.get(key(grant, run_id), CHECKPOINT.into(), Seq::START).await?;
        Ok(with_state(&CheckpointHead { seq: mark.through.seq, cursor: run.cursor(mark.through) }, &state))
    }

    pub async fn delete_snapshot(&self, grant: &Grant, request: DeleteSnapshot) -> Result<Deleted> {
        grant.check_produce(&request.run_id)?;
        let DeleteSnapshot { run_id, projection, projection_version, lineage_id, generation, fence } = request;
        let name = producers_name(&run_id, &projection, projection_version, lineage_id.as_deref())?;
        self.retire(Place { key: key(grant, run_id), name, generation, fence }).await
    }

    pub async fn delete_checkpoint(&self, grant: &Grant, request: DeleteCheckpoint) -> Result<Deleted> {
        grant.check_produce(&request.run_id)?;
        let DeleteCheckpoint { run_id, generation, fence } = request;
        self.retire(Place { key: key(grant, run_id), name: CHECKPOINT.into(), generation, fence }).await
    }

    async fn put(&self, place: Place, seq: Seq, sent: Box<RawValue>) -> Result<Stored> {
        let state = self.prepare(sent.get().len(), move |limits| {
            check_size(sent.get().len(), limits.snapshot_bytes)?;
            let mut state = Vec::with_capacity(sent.get().len());
            Scanner::new(sent.get())
                .value::<false>(limits.payload_depth)
                .map_err(|error| error.at("state"))?
                .write_compact(&mut state);
            Ok(Bytes::from(state))
        });
        let (state, most_snapshots) = (state.await?, self.limits.run_snapshots);
        let (key, bytes) = (place.key.clone(), state.len());
        let put = async move |tx: &mut Tx, slot| {
            let run = place.check(tx.run(slot))?;
            check_exists(run)?;
            if seq > run.head {
                return Err(Error::invalid(format!("this is past the run's head, {}", run.head)).at("seq"));
            }
            let (generation, marks) = (run.generation(), tx.snapshots(slot).await?);
            match marks.get(&place.name) {
                Some(newer) if newer.through.seq > seq => {
                    return Ok(Stored { stored: false, seq: newer.through.seq, generation });
                }
                None if marks.len() >= most_snapshots => {
                    return Err(Error::invalid(format!("a run has at most {most_snapshots} snapshots")));
                }
                _ => guards::check_floor(tx.run(slot), seq)?,
            }
            let mark = SnapshotMark { generation, through: tx.stamp(slot, seq).await?, bytes };
            tx.set_snapshot(slot, &place.name, Some(Snapshot { mark, state: state.clone() }));
            Ok(Stored { stored: true, seq, generation })
        };
        self.change(key, bytes, put).await
    }

    async fn get(&self, key: RunKey, name: String, at_least: Seq) -> Result<(Run, Snapshot)> {
        let found = self.store.snapshot(key, name).await?.filter(|(_, snapshot)| snapshot.mark.through.seq >= at_least);
        let (run, snapshot) =
            found.ok_or_else(|| Error::new(Code::NotFound, "there is no such snapshot or checkpoint"))?;
        check_size(snapshot.state.len(), self.limits.snapshot_bytes).map(|()| (run, snapshot))
    }

    async fn retire(&self, place: Place) -> Result<Deleted> {
        let key = place.key.clone();
        let retire = async move |tx: &mut Tx, slot| {
            let generation = place.check(tx.run(slot))?.generation();
            let deleted = tx.snapshots(slot).await?.contains_key(&place.name);
            if deleted {
                tx.set_snapshot(slot, &place.name, None);
            }
            Ok(Deleted { deleted, generation })
        };
        self.change(key, 0, retire).await
    }
}

impl Place {
    fn check<'a>(&self, run: &'a Run) -> Result<&'a Run> {
        guards::check_generation(run, self.generation)?;
        guards::check_fence(run, self.fence.as_deref()).map(|()| run)
    }
}

fn name(run_id: &RunId, projection: &str, version: u32, lineage_id: Option<&str>) -> Result<String> {
    check_id(projection).map_err(|error| error.at("projection"))?;
    lineage_id.map_or(Ok(()), check_id).map_err(|error| error.at("lineageId"))?;
    Ok(json::text(&(projection, version, lineage_id.unwrap_or(run_id.as_str()))))
}

fn producers_name(run_id: &RunId, projection: &str, version: u32, lineage_id: Option<&str>) -> Result<String> {
    if OWN_PROJECTIONS.contains(&projection) {
        return Err(Error::invalid("the projections branch and queue belong to the server").at("projection"));
    }
    name(run_id, projection, version, lineage_id)
}

fn check_size(bytes: usize, most: usize) -> Result<()> {
    if bytes <= most {
        Ok(())
    } else {
        Err(Error::too_large(format!("the state is larger than {most} bytes")).at("state"))
    }
}

fn with_state(head: &impl serde::Serialize, state: &[u8]) -> Bytes {
    let head = json::text(head);
    [&head.as_bytes()[..head.len() - 1], br#","state":"#, state, b"}"].concat().into()
}
