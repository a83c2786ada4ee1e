//! What Wakeline's server and clients agree on: wire types, errors, limits, capabilities and the client's state machines.
//!
//! Nothing here does I/O, reads a clock or draws a random number. Time and entropy are arguments.

#![cfg_attr(not(any(test, feature = "typescript")), no_std)]

extern crate alloc;

pub mod capability;
pub mod client;
mod error;
mod grant;
mod ids;
pub mod json;
mod limits;
pub mod requests;
pub mod socket;
mod wire;

pub use error::{Code, Error, Result, Resync, Rewind};
pub use grant::{Coverage, Grant};
pub use ids::{Generation, MAX_SAFE_INTEGER, RunId, Seq, WorkspaceId, check_event_type, check_id, check_source_id};
pub use limits::{ClientLimits, Limits};
pub use wire::{Cursor, Entry, NewEntry, Page, PageHead, RunInfo, RunRefusal, Scope, Types};

/// The only `protocolVersion` there is.
pub const PROTOCOL_VERSION: u32 = 1;
