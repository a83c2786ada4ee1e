//! The WebSocket's messages. Each is an object with a `type`, and the fields of that type's struct beside it.
//!
//! The enums write messages. A reader looks at `type` and then reads the struct: serde's own way with a tag would
//! copy every entry of a frame, and cannot keep a payload's text.

use alloc::{string::String, vec::Vec};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Cursor, Error, RunId, Scope, Seq, Types, requests::Info};

pub const PATH: &str = "/v1/sync";

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum ClientMessage<'a> {
    Hello(Hello),
    Subscribe(Subscribe),
    Credit(Credit),
    Unsubscribe(Id),
    /// The call's body follows the object.
    Call(Call<'a, crate::client::Params>),
    Cancel(Id),
    Ping,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum ServerMessage<'a> {
    Ready(&'a Info),
    /// The object also has `entries`.
    Frame(&'a FrameHead),
    CaughtUp(Id),
    /// Under a prefix, one run's cursor no longer stands.
    RunRefused {
        id: u32,
        #[serde(rename = "runId")]
        run_id: &'a RunId,
        error: &'a Error,
    },
    /// Without an `error`, the subscription has delivered its run's closing entry.
    Ended {
        id: u32,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<&'a Error>,
    },
    /// Without an `error`, the object has a `result`.
    Reply {
        id: u32,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<&'a Error>,
    },
    Refused {
        error: &'a Error,
    },
    Heartbeat,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hello {
    pub protocol_version: u32,
    pub capability: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Subscribe {
    pub id: u32,
    pub scope: Scope,
    #[serde(default)]
    pub cursors: Vec<Cursor>,
    pub types: Option<Types>,
    pub except: Option<Vec<RunId>>,
    pub ascii: Option<bool>,
    pub credit: Option<usize>,
    pub limit: Option<usize>,
    pub max_bytes: Option<usize>,
    pub branch_capability: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Credit {
    pub id: u32,
    pub frames: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Id {
    pub id: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Call<'a, P = RawValue>
where
    P: ?Sized,
{
    pub id: u32,
    pub name: &'a str,
    #[serde(borrow, bound(deserialize = "&'a P: Deserialize<'de>"))]
    pub params: Option<&'a P>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch_capability: Option<String>,
}

/// All of a frame but its entries.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FrameHead {
    pub id: u32,
    pub from_seq: Seq,
    pub to_seq: Seq,
    pub cursor: Cursor,
}
