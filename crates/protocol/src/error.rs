//! The one shape of every failure. A message never holds a payload value, a secret or a driver's text.

use alloc::{boxed::Box, string::String};
use core::fmt;

use serde::{Deserialize, Serialize};

use crate::{Generation, RunId, Seq};

pub type Result<T, E = Error> = core::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(optional_fields, rename = "ErrorFields"))]
#[serde(rename_all = "camelCase")]
pub struct Error {
    pub code: Code,
    pub message: String,
    /// The bad field, such as `3.eventType`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The least time to wait before trying again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<u32>,
    /// With `sequence_conflict`: where the run really is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub head_seq: Option<Seq>,
    /// With `lineage_changed`: how much of the cursor's history still stands.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rewind: Option<Box<Rewind>>,
    /// With `lineage_changed`: the time of the last entry that still stands, for the cursor that goes on from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at_ms: Option<u64>,
    /// With `lineage_changed`: true if the run was deleted, even if its id has been used again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deleted: Option<bool>,
    /// With `compacted`: where the run's entries now begin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resync: Option<Box<Resync>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub struct Resync {
    pub run_id: RunId,
    /// The last entry that is gone.
    pub checkpoint_seq: Seq,
    pub generation: Generation,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub struct Rewind {
    pub run_id: RunId,
    /// The run's generation now.
    pub generation: Generation,
    /// The last entry that still stands.
    pub after_seq: Seq,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(rename = "ErrorCode"))]
#[serde(rename_all = "snake_case")]
pub enum Code {
    InvalidRequest,
    NotificationInvalid,
    ProtocolViolation,
    Unauthorized,
    NotFound,
    IdempotencyConflict,
    SequenceConflict,
    VersionConflict,
    FenceLost,
    Closed,
    LineageChanged,
    NotificationIdReused,
    Compacted,
    FrameTooLarge,
    Backpressure,
    Unsupported,
    Unavailable,
    OutcomeUnknown,
    Gap,
    DecodeFailed,
    TransportFailed,
}

impl Code {
    pub fn http_status(self) -> u16 {
        use Code::*;
        match self {
            InvalidRequest | NotificationInvalid | ProtocolViolation => 400,
            Unauthorized => 401,
            NotFound => 404,
            IdempotencyConflict | SequenceConflict | VersionConflict | FenceLost | Closed | LineageChanged
            | NotificationIdReused => 409,
            Compacted => 410,
            FrameTooLarge => 413,
            Backpressure => 429,
            Unsupported => 501,
            Unavailable | OutcomeUnknown => 503,
            // Only clients raise these.
            Gap | DecodeFailed | TransportFailed => 500,
        }
    }

    /// Whether the same request may succeed later. Everything else is a refusal, and is never retried.
    pub fn is_passing(self) -> bool {
        matches!(self, Self::Backpressure | Self::Unavailable | Self::OutcomeUnknown | Self::TransportFailed)
    }
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            path: None,
            retry_after_ms: None,
            head_seq: None,
            rewind: None,
            at_ms: None,
            deleted: None,
            resync: None,
        }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidRequest, message)
    }

    pub fn violation(message: impl Into<String>) -> Self {
        Self::new(Code::ProtocolViolation, message)
    }

    pub fn too_large(message: impl Into<String>) -> Self {
        Self::new(Code::FrameTooLarge, message)
    }

    /// The same words for every cause, so that a caller learns nothing from them.
    pub fn unauthorized() -> Self {
        Self::new(Code::Unauthorized, "this needs a valid capability that allows it")
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(Code::Unavailable, message)
    }

    pub fn backpressure(message: impl Into<String>) -> Self {
        Self { retry_after_ms: Some(250), ..Self::new(Code::Backpressure, message) }
    }

    pub fn lineage_changed(message: impl Into<String>, rewind: Rewind) -> Self {
        Self { rewind: Some(Box::new(rewind)), ..Self::new(Code::LineageChanged, message) }
    }

    pub fn compacted(resync: Resync) -> Self {
        Self {
            resync: Some(Box::new(resync)),
            ..Self::new(Code::Compacted, "the entries after this cursor were compacted away")
        }
    }

    /// The run whose history changed, if that is what this error is about. It then concerns no other run.
    pub fn changed_run(&self) -> Option<&RunId> {
        self.rewind.as_ref().map(|rewind| &rewind.run_id).or(self.resync.as_ref().map(|resync| &resync.run_id))
    }

    pub fn is_deletion(&self) -> bool {
        self.deleted == Some(true)
    }

    /// Names the field that this error is about. Called again, it names the field around that one.
    pub fn at(mut self, field: impl Into<String>) -> Self {
        let mut path = field.into();
        if let Some(inner) = self.path {
            path.push('.');
            path.push_str(&inner);
        }
        self.path = Some(path);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.path {
            Some(path) => write!(f, "{path}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl core::error::Error for Error {}
