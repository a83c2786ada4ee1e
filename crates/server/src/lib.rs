//! Wakeline's server: a durable journal for work that people watch live.
//!
//! A program that embeds it acts as the owner, with no capability:
//!
//! ```
//! use wakeline::protocol::{Grant, RunId, WorkspaceId, requests::{Append, NewEntries}};
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! # let folder = tempfile::tempdir()?;
//! let server = wakeline::Server::open(wakeline::Config { data: folder.path().into(), ..Default::default() }).await?;
//! let owner = Grant::owner(WorkspaceId::new("default")?);
//! let entries = NewEntries::json(r#"{"eventType": "log", "payload": "ok"}"#);
//! let appended = server.journal.append(&owner, Append::to(RunId::new("build")?), entries).await?;
//! assert_eq!(appended.last_seq.get(), 0);
//! # Ok(()) }
//! ```

mod access;
mod api;
pub mod cli;
mod clock;
mod config;
mod decode;
mod files;
mod follow;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod history;
mod journal;
mod keep;
mod random;
#[cfg(test)]
mod simulation;
mod store;

pub use wakeline_protocol as protocol;

pub use self::{access::Gate, api::Server, config::Config, follow::Reads, journal::Journal};
