//! Entries, cursors and pages, as they travel.

use alloc::{boxed::Box, string::String, vec::Vec};
use core::fmt;

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::value::RawValue;

use crate::{Error, Generation, RunId, Seq};

/// An entry as a producer sends it.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub struct NewEntry<'a> {
    pub event_type: &'a str,
    /// Any JSON; `null` if absent.
    #[cfg_attr(feature = "typescript", ts(type = "unknown", optional))]
    pub payload: Option<&'a RawValue>,
    /// Any JSON about the entry, kept apart from its payload.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "typescript", ts(type = "unknown", optional))]
    pub meta: Option<&'a RawValue>,
}

/// An entry as the journal holds it.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(optional_fields))]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub run_id: RunId,
    pub seq: Seq,
    pub event_type: String,
    #[cfg_attr(feature = "typescript", ts(type = "unknown"))]
    pub payload: Box<RawValue>,
    #[cfg_attr(feature = "typescript", ts(type = "unknown", optional))]
    pub meta: Option<Box<RawValue>>,
    /// The server's clock at the commit.
    pub emitted_at_ms: u64,
    pub source_id: Option<String>,
    pub source_seq: Option<u64>,
}

/// A place in a run: everything after `afterSeq` is still to come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(optional_fields))]
#[serde(rename_all = "camelCase")]
pub struct Cursor {
    pub run_id: RunId,
    #[serde(default)]
    pub after_seq: Seq,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<Generation>,
    /// The `emittedAtMs` of entry `afterSeq`, by which the server notices that it no longer holds that entry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at_ms: Option<u64>,
}

impl Cursor {
    pub fn start(run_id: RunId) -> Self {
        Self { run_id, after_seq: Seq::START, generation: None, at_ms: None }
    }

    /// The generation that this cursor belongs to. One at the start that names none suits any.
    pub fn claimed_generation(&self) -> Option<Generation> {
        self.generation.or((self.after_seq != Seq::START).then_some(Generation(0)))
    }
}

/// One run, or every run whose id starts with a prefix, including those created later.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub enum Scope {
    RunId(RunId),
    Prefix(String),
}

impl Scope {
    pub fn contains(&self, run_id: &RunId) -> bool {
        match self {
            Self::RunId(only) => only == run_id,
            Self::Prefix(prefix) => run_id.as_str().starts_with(prefix.as_str()),
        }
    }
}

/// Event types to keep, where a final `*` stands for any ending. Read from an array or a comma-separated string.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(type = "string | readonly string[]"))]
pub struct Types(pub Vec<String>);

impl<'de> Deserialize<'de> for Types {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Types;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an array of event types, or a comma-separated string")
            }

            fn visit_str<E>(self, text: &str) -> Result<Types, E> {
                Ok(Types(text.split(',').map(String::from).collect()))
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Types, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(items)).map(Types)
            }
        }

        deserializer.deserialize_any(Visitor)
    }
}

/// The answer to a read.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Page {
    pub entries: Vec<Entry>,
    #[serde(flatten)]
    pub head: PageHead,
}

/// All of a page but its entries.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(optional_fields))]
#[serde(rename_all = "camelCase")]
pub struct PageHead {
    /// Where to go on, for every covered run.
    pub cursors: Vec<Cursor>,
    /// Whether the cursors are at the durable tail of every covered run.
    pub done: bool,
    /// When reading one run: whether it exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exists: Option<bool>,
    /// When reading one run: true once the cursor has reached its closing entry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub closed: Option<bool>,
    /// With `from`, `last` or `beforeSeq`: the last entry that was compacted away, or -1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub floor_seq: Option<Seq>,
    /// With `last` or `beforeSeq`: where to go on backwards. Absent when there is nothing earlier.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_seq: Option<Seq>,
    /// Under a prefix: the runs whose cursors no longer stand. The rest are served.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<Vec<RunRefusal>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub struct RunRefusal {
    pub run_id: RunId,
    pub error: Error,
}

/// A run, in a listing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(optional_fields))]
#[serde(rename_all = "camelCase")]
pub struct RunInfo {
    pub run_id: RunId,
    pub head_seq: Seq,
    pub generation: Generation,
    pub closed: bool,
    /// The latest `status` in the run's `control.*` and `wakeline.run.*` entries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<String>,
    /// The latest `health` in the same entries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<String>,
    pub created_at_ms: u64,
    pub updated_at_ms: u64,
}
