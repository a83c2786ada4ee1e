//! Reads, on threads of their own. Each is one snapshot, of a bounded size.

use std::sync::Arc;

use crossbeam_channel::Sender;
use parking_lot::{RwLock, RwLockReadGuard};
use rusqlite::{Connection, OptionalExtension, Row, named_params};
use tokio::sync::oneshot;
use wakeline_protocol::{Error, Generation, Result, RunId, Scope, Seq, requests::Order};

use super::{
    Shared, rows,
    staged::StagedChunks,
    unavailable,
    view::{self, View},
};
use crate::store::{Amount, Listing, Run, RunKey, Snapshot, Span, Timer, Window};

/// Past this many waiting reads, one more is `backpressure`.
const QUEUE_READS: usize = 16_384;

type Read = Box<dyn FnOnce(&Shared<Connection>, &RwLock<StagedChunks>) + Send>;
type Staged<'a> = RwLockReadGuard<'a, StagedChunks>;

pub struct Reader(Readers);

enum Readers {
    /// They end when this is dropped.
    Threads(Sender<Read>),
    /// A database in memory has one connection, and no disk to wait for.
    Inline(Shared<Connection>, Arc<RwLock<StagedChunks>>),
}

impl Reader {
    pub(super) fn threads(connections: Vec<Connection>, staged: Arc<RwLock<StagedChunks>>) -> std::io::Result<Self> {
        let (sender, reads) = crossbeam_channel::bounded::<Read>(QUEUE_READS);
        for connection in connections {
            let (reads, connection, staged) = (reads.clone(), Shared::new(connection.into()), staged.clone());
            let thread = std::thread::Builder::new().name("reader".into());
            thread.spawn(move || reads.into_iter().for_each(|read| read(&connection, &staged)))?;
        }
        Ok(Self(Readers::Threads(sender)))
    }

    pub(super) fn inline(connection: Shared<Connection>, staged: Arc<RwLock<StagedChunks>>) -> Self {
        Self(Readers::Inline(connection, staged))
    }

    /// A run that was never written is empty, and does not exist.
    pub async fn window(&self, key: RunKey, span: Span, amount: Amount) -> Result<Window> {
        let empty = Window::empty(Run::new(key.clone()));
        Ok(self.view(key, move |view, _| view.window(span, amount).map(Some)).await?.unwrap_or(empty))
    }

    /// The time of the entry that was `seq` in an earlier generation, and that a rewind has set aside.
    pub async fn time_set_aside(&self, key: RunKey, generation: Generation, seq: Seq) -> Result<Option<u64>> {
        self.view(key, move |view, _| view.time_set_aside(generation, seq)).await
    }

    /// The snapshot under `name`, if it still stands.
    pub async fn snapshot(&self, key: RunKey, name: String) -> Result<Option<(Run, Snapshot)>> {
        self.view(key, move |View { run, .. }, connection| {
            let mut select = connection
                .prepare_cached(&format!("SELECT {} FROM snapshots WHERE run = ? AND key = ?", rows::SNAPSHOT))?;
            let found = select.query_row((run.number, name), rows::snapshot).optional()?;
            Ok(found
                .filter(|found| run.stands(found.mark.generation, found.mark.through.seq))
                .map(|found| (run, found)))
        })
        .await
    }

    pub async fn list(&self, listing: Listing) -> Result<Vec<Run>> {
        self.read(move |connection, staged| list(connection, staged, &listing)).await
    }

    /// The runs whose timers of this kind are the earliest, with their times.
    pub async fn timers(&self, kind: Timer, limit: usize) -> Result<Vec<(RunKey, u64)>> {
        self.read(move |connection, staged| {
            drop(staged);
            let sql = format!(
                "SELECT {}, due_at_ms FROM timers JOIN runs ON number = run WHERE kind = ? ORDER BY due_at_ms LIMIT ?",
                rows::RUN
            );
            connection
                .prepare_cached(&sql)?
                .query_map((kind as u8, limit), |row| Ok((rows::run(row)?.key, row.get("due_at_ms")?)))?
                .collect()
        })
        .await
    }

    async fn view<T: Send + 'static>(
        &self,
        key: RunKey,
        read: impl FnOnce(View, &Connection) -> rusqlite::Result<Option<T>> + Send + 'static,
    ) -> Result<Option<T>> {
        self.read(move |connection, staged| {
            let view = View::find(connection, &staged, &key)?;
            drop(staged);
            view.map_or(Ok(None), |view| read(view, connection))
        })
        .await
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Connection, Staged) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let read: Read = Box::new(move |connection, staged| {
            if !reply.is_closed() {
                let mut connection = connection.lock();
                let outcome = connection.transaction().and_then(|snapshot| read(&snapshot, staged.read()));
                _ = reply.send(outcome.map_err(unavailable));
            }
        });
        match &self.0 {
            Readers::Threads(queue) => {
                queue.try_send(read).map_err(|_| Error::backpressure("too many reads are waiting"))?
            }
            Readers::Inline(connection, staged) => read(connection, staged),
        }
        answer.await.map_err(|_| Error::unavailable("the database is unavailable"))?
    }
}

fn list(connection: &Connection, staged: Staged, listing: &Listing) -> rusqlite::Result<Vec<Run>> {
    let Listing { coverage, order, after, limit } = listing;
    let key = |run_id: &RunId| RunKey { workspace: coverage.workspace.clone(), run_id: run_id.clone() };
    let (Scope::Prefix(prefix), heads) = (&coverage.scope, staged.heads(view::visible(connection)?)) else {
        return Ok(Vec::new());
    };
    drop(staged);

    let (before_ms, before_number) = match (order, after) {
        (Order::Newest, Some(after)) => {
            rows::find_run(connection, &key(after))?.map_or((0, None), |run| (run.created_at_ms, run.number))
        }
        _ => (i64::MAX as u64, None),
    };
    let after_id = after.as_ref().filter(|_| *order == Order::Id).map_or("", RunId::as_str);
    let (index, sorted) = match order {
        Order::Id => ("listed_by_id", "run_id"),
        Order::Newest if prefix.is_empty() => ("listed_by_age", "created_at_ms DESC, number DESC"),
        Order::Newest => ("listed_by_id", "created_at_ms DESC, number DESC"),
    };
    // No UTF-8 text holds the byte FF, so every id with the prefix sorts below it.
    let sql = format!(
        "SELECT {columns} FROM runs INDEXED BY {index} WHERE workspace = :workspace AND is_listed AND {earlier}
             AND run_id >= max(:prefix, :after) AND run_id < :prefix || CAST(x'FF' AS TEXT) AND run_id != :after
         UNION ALL
         SELECT {columns} FROM runs WHERE workspace = :workspace AND run_id = :branch AND state ->> 'exists' AND {earlier}
             AND run_id > :after
         ORDER BY {sorted} LIMIT :limit",
        columns = rows::RUN,
        earlier = "created_at_ms <= :before_ms AND (created_at_ms < :before_ms OR number < :before_number)",
    );
    let parameters = named_params! {
        ":workspace": coverage.workspace.as_str(),
        ":prefix": prefix,
        ":branch": coverage.branch_run.as_ref().filter(|run_id| coverage.contains(run_id)).map(RunId::as_str),
        ":after": after_id,
        ":before_ms": before_ms,
        ":before_number": before_number,
        ":limit": limit,
    };
    let current = |row: &Row| {
        let mut run = rows::run(row)?;
        if let Some(newest) = run.number.and_then(|number| heads.get(&number)) {
            newest.advance(&mut run);
        }
        Ok(run)
    };
    connection.prepare_cached(&sql)?.query_map(parameters, current)?.collect()
}
