//! JSON that the driver has parsed. In a browser the engine parses each message once, and entries never enter wasm.

use alloc::{borrow::ToOwned, boxed::Box, collections::BTreeMap, vec::Vec};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use crate::{Code, Cursor, Error, Result, RunId, Seq};

pub trait Document: Sized {
    /// Reads a wire type, ignoring fields that it does not have.
    fn decode<T: DeserializeOwned>(&self) -> Option<T>;

    fn field(&self, name: &str) -> Option<Self>;

    fn parse(text: &str) -> Option<Self>;

    /// A mark for each of this object's `entries`, or `None` if they are not entries.
    fn marks(&self, cursors: &[Cursor]) -> Option<Vec<Mark>>;
}

/// All that the follower needs to know of an entry.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    /// The index of its run's cursor in the same message; out of range if there is none.
    pub run: usize,
    pub seq: Seq,
    pub at_ms: u64,
}

pub(super) fn decoded<T>(value: Option<T>) -> Result<T> {
    value.ok_or_else(|| Error::new(Code::DecodeFailed, "the server's answer is not in Wakeline's format"))
}

/// For drivers that have no JSON engine of their own.
impl Document for Box<RawValue> {
    fn decode<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.get()).ok()
    }

    fn field(&self, name: &str) -> Option<Self> {
        let fields: BTreeMap<&str, &RawValue> = serde_json::from_str(self.get()).ok()?;
        fields.get(name).map(|&value| value.to_owned())
    }

    fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    fn marks(&self, cursors: &[Cursor]) -> Option<Vec<Mark>> {
        #[derive(Deserialize)]
        struct Message {
            entries: Vec<Stamp>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Stamp {
            run_id: RunId,
            seq: Seq,
            emitted_at_ms: u64,
        }
        let runs: BTreeMap<_, _> = cursors.iter().enumerate().map(|(index, cursor)| (&cursor.run_id, index)).collect();
        let mark = |stamp: Stamp| Mark {
            run: runs.get(&stamp.run_id).copied().unwrap_or(usize::MAX),
            seq: stamp.seq,
            at_ms: stamp.emitted_at_ms,
        };
        Some(self.decode::<Message>()?.entries.into_iter().map(mark).collect())
    }
}
