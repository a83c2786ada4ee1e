//! The requests about a run's life: closing, leases, snapshots, compaction, rewinds and deletion.

use alloc::{boxed::Box, string::String};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Cursor, Generation, RunId, Seq};

/// Declares the parameters of writes that name only their run, and what guards them.
macro_rules! run_writes {
    ($($request:ident $(, $fence:ident)?;)*) => {$(
        #[derive(Clone, Debug, Deserialize)]
        #[serde(rename_all = "camelCase")]
        pub struct $request {
            pub run_id: RunId,
            pub generation: Option<Generation>,
            $(pub $fence: Option<String>,)?
        }
    )*};
}

run_writes! {
    Close, fence;
    PutLease;
    ReleaseLease, fence;
    PutCheckpoint, fence;
    DeleteCheckpoint, fence;
    Compact;
    RewindRun;
    DeleteRun;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(optional_fields))]
#[serde(rename_all = "camelCase")]
pub struct CloseBody {
    pub status: Outcome,
    /// Close only if no person's notification is pending.
    pub if_drained: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Succeeded,
    Failed,
    Cancelled,
}

impl Outcome {
    pub const ALL: [Self; 3] = [Self::Succeeded, Self::Failed, Self::Cancelled];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(optional_fields))]
#[serde(rename_all = "camelCase")]
pub struct LeaseBody {
    /// A random id that the claimant makes, and presents with each write.
    pub fence: String,
    pub ttl_ms: u32,
    /// Take the lease even from another live holder.
    pub takeover: Option<bool>,
    /// Only renew: refuse if this fence no longer holds the run.
    pub renew: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub struct Leased {
    pub expires_at_ms: u64,
    pub head_seq: Seq,
    pub generation: Generation,
}

/// The answer to giving up a lease, or to deleting anything.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Deleted {
    /// False if it was already gone.
    pub deleted: bool,
    pub generation: Generation,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PutSnapshot {
    pub run_id: RunId,
    pub projection: String,
    pub generation: Option<Generation>,
    pub fence: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(optional_fields))]
#[serde(rename_all = "camelCase")]
pub struct SnapshotBody {
    pub projection_version: u32,
    /// The last entry that `state` accounts for.
    pub seq: Seq,
    /// The default is the run's id.
    pub lineage_id: Option<String>,
    #[cfg_attr(feature = "typescript", ts(type = "unknown"))]
    pub state: Box<RawValue>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct CheckpointBody {
    /// The last entry that `state` accounts for.
    pub seq: Seq,
    #[cfg_attr(feature = "typescript", ts(type = "unknown"))]
    pub state: Box<RawValue>,
}

/// The answer to putting a snapshot or a checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Stored {
    /// False if one with a later `seq` was there, and stays.
    pub stored: bool,
    /// The `seq` of the one that is there now.
    pub seq: Seq,
    pub generation: Generation,
}

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(optional_fields, rename = "SnapshotParams"))]
#[serde(rename_all = "camelCase")]
pub struct GetSnapshot {
    pub run_id: RunId,
    pub projection: String,
    pub projection_version: u32,
    /// The default is the run's id.
    pub lineage_id: Option<String>,
    /// An older snapshot is `not_found`.
    pub at_least_seq: Option<Seq>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeleteSnapshot {
    pub run_id: RunId,
    pub projection: String,
    pub projection_version: u32,
    pub lineage_id: Option<String>,
    pub generation: Option<Generation>,
    pub fence: Option<String>,
}

/// All of a snapshot but its `state`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub struct SnapshotHead {
    pub projection: String,
    pub projection_version: u32,
    pub lineage_id: String,
    pub seq: Seq,
    /// Where to follow from, once the state is restored.
    pub cursor: Cursor,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GetCheckpoint {
    pub run_id: RunId,
}

/// All of a checkpoint but its `state`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct CheckpointHead {
    pub seq: Seq,
    /// Where to follow from, once the state is restored.
    pub cursor: Cursor,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CompactBody {
    pub through_seq: Seq,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub struct Compacted {
    /// The last entry that is gone.
    pub floor_seq: Seq,
    pub generation: Generation,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RewindBody {
    pub after_seq: Seq,
}
