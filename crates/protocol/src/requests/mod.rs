//! Every request that has one answer: its route, its parameters, its body and its reply.

mod history;

use alloc::{string::String, vec::Vec};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub use self::history::*;
use crate::{ClientLimits, Cursor, Generation, Page, Rewind, RunId, RunInfo, Scope, Seq, Types, capability::Access};

/// The header that presents a second capability, which opens one branch beside the first one's runs.
pub const BRANCH_CAPABILITY_HEADER: &str = "wakeline-branch-capability";

/// A request's path and query parameters.
pub trait Request: DeserializeOwned {
    const ROUTE: &'static Route;
    type Body;
    type Reply;
}

/// Where a request goes over HTTP, and what it is called on the WebSocket.
#[derive(Debug, PartialEq, Eq)]
pub struct Route {
    pub name: &'static str,
    pub method: &'static str,
    /// Parameters are in braces.
    pub path: &'static str,
    pub bulk: Bulk,
}

/// How large a request or its reply may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bulk {
    Small,
    Append,
    /// The reply may be as large as a page, and may be held.
    Page,
    /// The request or its reply holds a snapshot's state.
    State,
}

impl Bulk {
    /// How many of a connection's calls it counts as.
    pub const fn weight(self) -> usize {
        match self {
            Self::Small | Self::Append => 1,
            Self::Page => 16,
            Self::State => 256,
        }
    }
}

impl Route {
    pub fn check_body(&self, bytes: usize, limits: &ClientLimits) -> crate::Result<()> {
        let most = match self.bulk {
            Bulk::Small | Bulk::Page => limits.request_bytes,
            Bulk::Append => limits.append_bytes,
            Bulk::State => limits.snapshot_bytes + crate::Limits::ENVELOPE_BYTES,
        };
        if bytes <= most {
            Ok(())
        } else {
            Err(crate::Error::too_large(alloc::format!("the request is larger than {most} bytes")))
        }
    }
}

macro_rules! routes {
    ($($request:ident: $name:literal, $method:literal $path:literal, $bulk:ident, $body:ty => $reply:ty;)*) => {
        $(impl Request for $request {
            const ROUTE: &'static Route = &Route { name: $name, method: $method, path: $path, bulk: Bulk::$bulk };
            type Body = $body;
            type Reply = $reply;
        })*

        pub const ROUTES: &[&Route] = &[$($request::ROUTE),*];
    };
}

routes! {
    Append: "append", "POST" "/v1/runs/{runId}/entries", Append, NewEntries => Appended;
    ReadRun: "readRun", "GET" "/v1/runs/{runId}/entries", Page, () => Page;
    Read: "read", "POST" "/v1/sync/read", Page, ReadBody => Page;
    ListRuns: "listRuns", "GET" "/v1/runs", Page, () => RunList;
    WatchRuns: "runChanges", "GET" "/v1/changes", Page, () => RunChanges;
    Mint: "mint", "POST" "/v1/capabilities", Small, MintBody => Minted;
    Revoke: "revoke", "DELETE" "/v1/capabilities/{capabilityId}", Small, () => Revoked;
    GetInfo: "info", "GET" "/v1/info", Small, () => Info;

    Close: "close", "POST" "/v1/runs/{runId}/close", Small, CloseBody => Appended;
    PutLease: "lease", "PUT" "/v1/runs/{runId}/lease", Small, LeaseBody => Leased;
    ReleaseLease: "releaseLease", "DELETE" "/v1/runs/{runId}/lease", Small, () => Deleted;
    PutSnapshot: "putSnapshot", "PUT" "/v1/runs/{runId}/snapshots/{projection}", State, SnapshotBody => Stored;
    GetSnapshot: "snapshot", "GET" "/v1/runs/{runId}/snapshots/{projection}", State, () => SnapshotHead;
    DeleteSnapshot: "deleteSnapshot", "DELETE" "/v1/runs/{runId}/snapshots/{projection}", Small, () => Deleted;
    PutCheckpoint: "putCheckpoint", "PUT" "/v1/runs/{runId}/checkpoint", State, CheckpointBody => Stored;
    GetCheckpoint: "checkpoint", "GET" "/v1/runs/{runId}/checkpoint", State, () => CheckpointHead;
    DeleteCheckpoint: "deleteCheckpoint", "DELETE" "/v1/runs/{runId}/checkpoint", Small, () => Deleted;
    Compact: "compact", "POST" "/v1/runs/{runId}/compact", Small, CompactBody => Compacted;
    RewindRun: "rewind", "POST" "/v1/runs/{runId}/rewind", Small, RewindBody => Rewind;
    DeleteRun: "deleteRun", "DELETE" "/v1/runs/{runId}", Small, () => Deleted;
}

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(optional_fields, rename = "AppendParams"))]
#[serde(rename_all = "camelCase")]
pub struct Append {
    pub run_id: RunId,
    /// With `sourceSeq`, the append's identity: sent again, it is written once.
    pub source_id: Option<String>,
    pub source_seq: Option<u64>,
    /// Append only if the run's head is this; -1 if it is empty.
    pub expected_seq: Option<Seq>,
    /// Append only if the run is at this generation.
    pub generation: Option<Generation>,
    /// The lease's fence, while the run is claimed.
    pub fence: Option<String>,
}

impl Append {
    /// An append with no identity and no condition.
    pub fn to(run_id: RunId) -> Self {
        Self { run_id, source_id: None, source_seq: None, expected_seq: None, generation: None, fence: None }
    }
}

/// The text of an append: one entry or an array of them, or one entry on each line.
#[derive(Clone, Debug)]
pub struct NewEntries {
    pub text: Vec<u8>,
    pub is_lines: bool,
}

impl NewEntries {
    pub fn json(text: impl Into<Vec<u8>>) -> Self {
        Self { text: text.into(), is_lines: false }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub struct Appended {
    pub status: AppendStatus,
    pub first_seq: Seq,
    pub last_seq: Seq,
    pub generation: Generation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub enum AppendStatus {
    Accepted,
    Duplicate,
}

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(optional_fields, rename = "ReadRunParams"))]
#[serde(rename_all = "camelCase")]
pub struct ReadRun {
    pub run_id: RunId,
    pub after_seq: Option<Seq>,
    pub generation: Option<Generation>,
    pub at_ms: Option<u64>,
    pub limit: Option<usize>,
    /// How long to hold a read that has nothing to return.
    pub wait_ms: Option<u32>,
    pub types: Option<Types>,
    /// Only entries whose payload has this text, in any case.
    pub contains: Option<String>,
    /// Instead of a cursor: the newest so many entries.
    pub last: Option<usize>,
    /// Instead of a cursor: the newest entries before this one.
    pub before_seq: Option<Seq>,
    /// Instead of a cursor: the first entry that compaction has left.
    pub from: Option<Origin>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    Earliest,
}

/// The parameters of a run's Server-Sent Events.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Events {
    pub run_id: RunId,
    pub after_seq: Option<Seq>,
    pub generation: Option<Generation>,
    pub at_ms: Option<u64>,
    pub types: Option<Types>,
    /// The name of the cookie that holds the capability.
    pub cookie: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct CookieSet {
    /// The cookie's name, which is no secret.
    pub cookie: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Read {}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(optional_fields))]
#[serde(rename_all = "camelCase")]
pub struct ReadBody {
    pub protocol_version: u32,
    pub scope: Scope,
    pub cursors: Option<Vec<Cursor>>,
    pub limit: Option<usize>,
    /// The most bytes of entries in the page. One larger entry travels alone.
    pub max_bytes: Option<usize>,
    /// How long to hold a read that has nothing to return.
    pub wait_ms: Option<u32>,
    pub types: Option<Types>,
    /// Runs under the prefix to leave out.
    pub except: Option<Vec<RunId>>,
    /// Lets the server write text that is not ASCII as `\u` escapes, where that adds little. JavaScript reads it faster.
    pub ascii: Option<bool>,
    pub branch_capability: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(optional_fields, rename = "ListRunsParams"))]
pub struct ListRuns {
    /// By default, all that the capability opens.
    pub prefix: Option<String>,
    pub order: Option<Order>,
    /// The `next` of the page before.
    pub after: Option<String>,
    pub limit: Option<usize>,
}

/// By the bytes of the id, or from the most recently created.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub enum Order {
    #[default]
    Id,
    Newest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(optional_fields))]
pub struct RunList {
    pub runs: Vec<RunInfo>,
    /// Present while there are more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(optional_fields, rename = "RunChangesParams"))]
#[serde(rename_all = "camelCase")]
pub struct WatchRuns {
    pub prefix: Option<String>,
    /// The `next` of the answer before.
    pub after: Option<String>,
    pub wait_ms: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct RunChanges {
    /// The runs that changed, each once, as they are now.
    pub runs: Vec<RunInfo>,
    /// The server cannot say what changed: list the runs again, then go on from `next`.
    pub relist: bool,
    pub next: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Mint {}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(optional_fields))]
#[serde(rename_all = "camelCase")]
pub struct MintBody {
    pub access: Access,
    pub ttl_ms: u64,
    pub prefix: Option<String>,
    pub run_id: Option<RunId>,
    pub branch_id: Option<String>,
    /// Who holds it, as the application knows them.
    pub actor: Option<String>,
}

impl MintBody {
    /// For one run, or else for the whole of the parent's subject.
    pub fn new(access: Access, ttl_ms: u64, run_id: Option<RunId>) -> Self {
        Self { access, ttl_ms, prefix: None, run_id, branch_id: None, actor: None }
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub struct Minted {
    pub capability: String,
    pub capability_id: String,
    pub expires_at_ms: u64,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revoke {
    pub capability_id: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Revoked {
    pub revoked: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct GetInfo {}

/// What the presented capability opens, and the server's clock and limits.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(optional_fields))]
#[serde(rename_all = "camelCase")]
pub struct Info {
    pub workspace: String,
    pub capability_id: String,
    pub access: Access,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<RunId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actor: Option<String>,
    pub expires_at_ms: u64,
    pub now_ms: u64,
    pub limits: ClientLimits,
}
