//! The journal: every write goes through one writer, and every read starts from a cursor that has been checked.
//!
//! Nobody hears of a write, by a reply or as a follower, before its commit is on disk.

mod append;
mod changes;
mod entries;
mod hub;
mod tails;
mod tx;
mod writer;

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use wakeline_protocol::{Cursor, Error, Limits, Result, Rewind, Seq, WorkspaceId};

use self::writer::Writer;
pub use self::{
    entries::{Entries, check_entry},
    hub::{Bell, Hub, Watch},
    tx::{Needs, Op, Tx},
};
use crate::store::{self, Amount, Database, Listing, Run, RunKey, Window};

pub struct Journal {
    pub limits: Arc<Limits>,
    pub hub: Arc<Hub>,
    reader: store::Reader,
    writer: Writer,
    pending_bytes: Arc<Semaphore>,
}

/// A share of the memory that unfinished requests may hold. Dropping it gives it back.
pub type Reservation = OwnedSemaphorePermit;

impl Journal {
    /// Call it within a tokio runtime.
    pub fn open(database: &Database, limits: Limits) -> anyhow::Result<Self> {
        let (writer, reader) = store::open(database)?;
        let hub = Arc::new(Hub::new(limits.cache_bytes));
        let pending_bytes = Arc::new(Semaphore::new(limits.pending_bytes));
        Ok(Self { writer: Writer::start(writer, hub.clone())?, limits: Arc::new(limits), hub, reader, pending_bytes })
    }

    /// Applies `op` in the next commit, and answers once that is on disk.
    pub async fn write<O: Op>(&self, op: O) -> Result<O::Reply> {
        let reservation = self.reserve(op.bytes())?;
        self.writer.submit(op, reservation).await
    }

    pub fn reserve(&self, bytes: usize) -> Result<Reservation> {
        let permit =
            u32::try_from(bytes).ok().and_then(|bytes| self.pending_bytes.clone().try_acquire_many_owned(bytes).ok());
        permit.ok_or_else(|| Error::backpressure("the server is holding too many unfinished requests"))
    }

    /// Shows `view` the run from `cursor` on: from memory if that reaches back to it, else about `amount` from the store.
    /// A run that does not exist is `None`.
    pub async fn read<T>(
        &self,
        workspace: &WorkspaceId,
        cursor: &Cursor,
        amount: Amount,
        view: impl FnOnce(Option<&Window>) -> T,
    ) -> Result<T> {
        let key = RunKey { workspace: workspace.clone(), run_id: cursor.run_id.clone() };
        if let Some(tail) = self.hub.tail(&key) {
            let tail = tail.read();
            let reaches_back =
                tail.chunks.front().map_or(tail.run.head, |chunk| chunk.first.minus(1)) <= cursor.after_seq;
            // Memory may be a commit behind, so only the store refuses a cursor.
            if reaches_back && check_cursor(cursor, Some(&tail)).is_ok() {
                return Ok(view(Some(&tail)));
            }
        }
        let window = self.reader.window(key, cursor.after_seq, amount).await?;
        check_cursor(cursor, window.as_ref())?;
        Ok(view(window.as_ref()))
    }

    pub async fn list(&self, listing: Listing) -> Result<Vec<Run>> {
        self.reader.list(listing).await
    }

    /// Commits what is waiting, and refuses all later writes.
    pub async fn close(&self) {
        self.writer.close().await;
    }
}

/// Refuses a cursor into a history that this journal does not hold, as after a restore from a backup.
fn check_cursor(cursor: &Cursor, window: Option<&Window>) -> Result<()> {
    let (generation, head) = window.map(|window| (window.run.generation, window.run.head)).unwrap_or_default();
    let is_same_entry = |at_ms| window.and_then(|window| window.time_of(cursor.after_seq)) == Some(at_ms);
    let stands = cursor.claimed_generation().is_none_or(|claimed| claimed == generation)
        && (cursor.after_seq == Seq::START || (cursor.after_seq <= head && cursor.at_ms.is_none_or(is_same_entry)));
    if stands {
        return Ok(());
    }
    let rewind = Rewind { run_id: cursor.run_id.clone(), generation, after_seq: Seq::START };
    Err(Error::lineage_changed("the run no longer has the history that this cursor was read from", rewind))
}
