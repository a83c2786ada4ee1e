//! Revoked capabilities. They are entries of one run that no workspace can reach, and are all held in memory.

use foldhash::{HashMap, HashSet};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use wakeline_protocol::{Cursor, Result, RunId, WorkspaceId, capability::Claims};

use crate::{
    decode,
    journal::{Entries, Journal},
    store::{Amount, RunKey, Window},
};

const RUN: &str = "wakeline/revocations";
const EVENT_TYPE: &str = "wakeline.capability.revoked";
const PAGE: Amount = Amount { entries: 8192, bytes: 4 << 20 };

#[derive(Default)]
pub struct Revocations(RwLock<HashMap<WorkspaceId, HashSet<String>>>);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Revocation {
    workspace: String,
    capability_id: String,
}

impl Revocations {
    pub async fn load(journal: &Journal) -> Result<Self> {
        #[derive(Deserialize)]
        struct Stored {
            payload: Revocation,
        }

        let (revocations, mut cursor) = (Self::default(), Cursor::start(RunId::new(RUN)?));
        loop {
            let chunks = |window: Option<&Window>| window.map(|window| window.chunks.clone()).unwrap_or_default();
            let chunks = journal.read(&WorkspaceId::system(), &cursor, PAGE, chunks).await?;
            let Some(last) = chunks.back().map(|chunk| chunk.last) else { return Ok(revocations) };
            for line in chunks.iter().flat_map(|chunk| chunk.body.lines()) {
                let Stored { payload } = serde_json::from_slice(line).map_err(|error| decode::explain(&error))?;
                revocations.insert(WorkspaceId::new(&payload.workspace)?, payload.capability_id);
            }
            cursor.after_seq = last;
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
        let key = RunKey { workspace: WorkspaceId::system(), run_id: RunId::new(RUN)? };
        journal.append_own(key, Entries::own(EVENT_TYPE, &revocation)?).await?;
        self.insert(workspace, revocation.capability_id);
        Ok(())
    }

    fn insert(&self, workspace: WorkspaceId, capability_id: String) {
        self.0.write().entry(workspace).or_default().insert(capability_id);
    }
}
