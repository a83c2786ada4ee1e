//! The journal: every write goes through one writer, and every read starts from a cursor that has been checked.
//!
//! Nobody hears of a write, by a reply or as a follower, before its commit is on disk.

mod append;
mod changes;
mod entries;
pub mod guards;
mod hub;
mod tails;
mod tx;
mod writer;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use wakeline_protocol::{Cursor, Error, Grant, Limits, Result, RunId, WorkspaceId};

use self::writer::Writer;
pub use self::{
    entries::{Entries, Source, check_entry},
    hub::{Bell, Hub, Watch},
    tx::{Needs, Op, Slot, Tx},
    writer::Work,
};
use crate::store::{self, Amount, Database, RunKey, Span, Window};

/// A larger body is read off the threads that serve everyone else.
const INLINE_BYTES: usize = 256 << 10;

pub struct Journal {
    pub(crate) limits: Arc<Limits>,
    pub(crate) hub: Arc<Hub>,
    pub(crate) store: store::Reader,
    writer: Writer,
    pending_bytes: Arc<Semaphore>,
}

/// A share of the memory that unfinished requests may hold. Dropping it gives it back.
pub type Reservation = OwnedSemaphorePermit;

impl Journal {
    /// Call it within a tokio runtime.
    pub(crate) fn open(database: &Database, limits: Limits) -> anyhow::Result<Self> {
        let ((journal, work), runtime) =
            (Self::over(store::open(database)?, limits), tokio::runtime::Handle::current());
        let write = AssertUnwindSafe(move || runtime.block_on(work.run()));
        // Without its writer a server would refuse every write for ever. A restart mends that, and loses nothing.
        std::thread::Builder::new()
            .name("writer".into())
            .spawn(|| catch_unwind(write).unwrap_or_else(|_| std::process::abort()))?;
        Ok(journal)
    }

    /// A journal whose writer's work is for the caller to run.
    pub(crate) fn over((writer, store): (store::Writer, store::Reader), limits: Limits) -> (Self, Work) {
        let hub = Arc::new(Hub::new(limits.cache_bytes));
        let ((writer, work), pending_bytes) =
            (Writer::new(writer, hub.clone()), Arc::new(Semaphore::new(limits.pending_bytes)));
        (Self { limits: Arc::new(limits), hub, store, writer, pending_bytes }, work)
    }

    /// Applies `op` in the next commit, and answers once that is on disk.
    pub(crate) async fn write<O: Op>(&self, op: O) -> Result<O::Reply> {
        let reservation = self.reserve(op.bytes())?;
        self.writer.submit(op, reservation).await
    }

    /// The same, for a change to one run that holds `bytes` of memory.
    pub(crate) async fn change<T: Send, F>(&self, key: RunKey, bytes: usize, change: F) -> Result<T>
    where
        F: AsyncFn(&mut Tx, Slot) -> Result<T> + Send + 'static,
    {
        self.write(Change { key, bytes, change }).await
    }

    pub(crate) fn reserve(&self, bytes: usize) -> Result<Reservation> {
        let permit =
            u32::try_from(bytes).ok().and_then(|bytes| self.pending_bytes.clone().try_acquire_many_owned(bytes).ok());
        permit.ok_or_else(|| Error::backpressure("the server is holding too many unfinished requests"))
    }

    /// Does work on a body of `bytes` before it goes to the writer.
    pub(crate) async fn prepare<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce(&Limits) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if bytes <= INLINE_BYTES {
            return work(&self.limits);
        }
        let (limits, reservation) = (self.limits.clone(), self.reserve(bytes)?);
        let work = move || (work(&limits), reservation).0;
        tokio::task::spawn_blocking(work).await.map_err(|_| Error::unavailable("the server is stopping"))?
    }

    /// Shows `view` the run from `cursor` on: from memory if that reaches back to it, else about `amount` from the store.
    pub(crate) async fn read<T>(
        &self,
        workspace: &WorkspaceId,
        cursor: &Cursor,
        amount: Amount,
        view: impl FnOnce(&Window) -> T,
    ) -> Result<T> {
        let key = RunKey { workspace: workspace.clone(), run_id: cursor.run_id.clone() };
        if let Some(tail) = self.hub.tail(&key) {
            let tail = tail.read();
            // Memory may be a commit behind, so only the store refuses a cursor.
            if tail.before.seq <= cursor.after_seq && guards::check_cursor(cursor, &tail).is_ok() {
                return Ok(view(&tail));
            }
        }
        // Boxed, or every idle connection would be as large as this step.
        Ok(view(&Box::pin(self.read_stored(key, cursor, amount)).await?))
    }

    /// Commits what is waiting, and refuses all later writes.
    pub async fn close(&self) {
        self.writer.close().await;
    }

    async fn read_stored(&self, key: RunKey, cursor: &Cursor, amount: Amount) -> Result<Window> {
        let window = self.store.window(key.clone(), Span::After(cursor.after_seq), amount).await?;
        let Err(refusal) = guards::check_cursor(cursor, &window) else { return Ok(window) };
        let claimed = cursor.claimed_generation().unwrap_or(window.run.generation());
        let Some(boundary) = window.run.boundary(claimed).filter(|_| !refusal.is_deletion()) else {
            return Err(refusal);
        };
        // A rewind tells the reader that its history stands up to the boundary. That is true only if the history was this
        // database's, and not one that a restore has lost.
        let was_ours = if cursor.after_seq > boundary.seq {
            let at_ms = self.store.time_set_aside(key, claimed, cursor.after_seq).await?;
            at_ms.is_some() && cursor.at_ms.is_none_or(|seen| at_ms == Some(seen))
        } else {
            cursor.after_seq < window.run.state.floor.seq || guards::holds_entry(cursor, &window)
        };
        Err(if was_ours { refusal } else { guards::restored(&window.run) })
    }
}

/// The run that a request names, within its grant's workspace.
pub fn key(grant: &Grant, run_id: RunId) -> RunKey {
    RunKey { workspace: grant.workspace().clone(), run_id }
}

struct Change<F> {
    key: RunKey,
    bytes: usize,
    change: F,
}

impl<T: Send, F: AsyncFn(&mut Tx, Slot) -> Result<T> + Send + 'static> Op for Change<F> {
    type Reply = T;

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn needs<'a>(&'a self, needs: &mut Needs<'a>) {
        needs.run(&self.key);
    }

    async fn apply(&self, tx: &mut Tx<'_>) -> Result<T> {
        let slot = tx.slot(&self.key);
        (self.change)(tx, slot).await
    }
}
