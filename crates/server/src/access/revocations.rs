//! Revoked capabilities. They are entries of one run that no workspace can reach, and are all held in memory.

use foldhash::{HashMap, HashSet};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use wakeline_protocol::{Result, RunId, Seq, WorkspaceId, capability::Claims};

use crate::{
    decode,
    journal::{Entries, Journal, Tx},
    store::{Amount, Chunk, RunKey, Span},
};

const RUN: &str = "wakeline/revocations";
const EVENT_TYPE: &str = "wakeline.capability.revoked";
const PAGE: Amount = Amount { entries: 8192, bytes: 4 << 20 };

#[derive(Default)]
pub struct Revocations(RwLock<HashMap<WorkspaceId, HashSet<String>>>);

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revocation {
    workspace: String,
    capability_id: String,
}

/// The run that holds them.
pub fn revocations_run() -> RunKey {
    RunKey { workspace: WorkspaceId::system(), run_id: RunId::new(RUN).expect("the id is legal") }
}

impl Revocation {
    pub fn all_in(chunk: &Chunk) -> impl Iterator<Item = Result<Self>> {
        #[derive(Deserialize)]
        struct Stored {
            payload: Revocation,
        }
        let read = |line| {
            serde_json::from_slice(line).map(|Stored { payload }| payload).map_err(|error| decode::explain(&error))
        };
        chunk.body.lines().map(read)
    }

    pub fn entry(&self) -> Result<Entries> {
        Entries::own(EVENT_TYPE, self)
    }
}

impl Revocations {
    pub async fn load(journal: &Journal) -> Result<Self> {
        let (revocations, mut after) = (Self::default(), Seq::START);
        loop {
            let chunks = journal.store.window(revocations_run(), Span::After(after), PAGE).await?.chunks;
            let Some(last) = chunks.back() else { return Ok(revocations) };
            for revocation in chunks.iter().flat_map(Revocation::all_in) {
                revocations.insert(revocation?)?;
            }
            after = last.last;
        }
    }

    /// Whether the capability, or any that it was minted from, is revoked.
    pub fn cover(&self, claims: &Claims) -> bool {
        self.0.read().get(&claims.workspace).is_some_and(|revoked| claims.lineage().any(|id| revoked.contains(id)))
    }

    /// Takes effect once it is on disk.
    pub async fn add(&self, journal: &Journal, workspace: WorkspaceId, capability_id: String) -> Result<()> {
        if self.0.read().get(&workspace).is_some_and(|revoked| revoked.contains(&capability_id)) {
            return Ok(());
        }
        let revocation = Revocation { workspace: workspace.as_str().into(), capability_id };
        let entry = revocation.entry()?;
        journal.change(revocations_run(), 0, async move |tx: &mut Tx, slot| Ok(tx.append(slot, &entry))).await?;
        self.insert(revocation)
    }

    fn insert(&self, Revocation { workspace, capability_id }: Revocation) -> Result<()> {
        self.0.write().entry(WorkspaceId::new(&workspace)?).or_default().insert(capability_id);
        Ok(())
    }
}
