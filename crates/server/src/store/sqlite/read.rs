//! Reads, on threads of their own. Each is one snapshot, of a bounded size.

use std::sync::Arc;

use bytes::Bytes;
use crossbeam_channel::Sender;
use parking_lot::{RwLock, RwLockReadGuard};
use rusqlite::{Connection, Row, named_params};
use tokio::sync::oneshot;
use wakeline_protocol::{Error, Result, RunId, Scope, Seq, requests::Order};

use super::{Shared, rows, staged::StagedChunks, unavailable};
use crate::store::{Amount, Chunk, ChunkBody, Listing, Run, RunKey, Window};

/// Past this many waiting reads, one more is `backpressure`.
const QUEUE_READS: usize = 16_384;

type Read = Box<dyn FnOnce(&Shared<Connection>, &RwLock<StagedChunks>) + Send>;
type Staged<'a> = RwLockReadGuard<'a, StagedChunks>;

/// The threads end when it is dropped.
pub struct Reader(Sender<Read>);

impl Reader {
    pub(super) fn start(
        connections: Vec<Shared<Connection>>,
        staged: Arc<RwLock<StagedChunks>>,
    ) -> std::io::Result<Self> {
        let (sender, reads) = crossbeam_channel::bounded::<Read>(QUEUE_READS);
        for connection in connections {
            let (reads, staged) = (reads.clone(), staged.clone());
            let thread = std::thread::Builder::new().name("reader".into());
            thread.spawn(move || reads.into_iter().for_each(|read| read(&connection, &staged)))?;
        }
        Ok(Self(sender))
    }

    /// A run and its chunks from `after` on, with the time of entry `after`.
    pub async fn window(&self, key: RunKey, after: Seq, amount: Amount) -> Result<Option<Window>> {
        self.read(move |connection, staged| window(connection, staged, &key, after, amount)).await
    }

    pub async fn list(&self, listing: Listing) -> Result<Vec<Run>> {
        self.read(move |connection, staged| list(connection, staged, &listing)).await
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
        self.0.try_send(read).map_err(|_| Error::backpressure("too many reads are waiting"))?;
        answer.await.map_err(|_| Error::unavailable("the database is unavailable"))?
    }
}

fn window(
    connection: &Connection,
    staged: Staged,
    key: &RunKey,
    after: Seq,
    amount: Amount,
) -> rusqlite::Result<Option<Window>> {
    let Some(mut run) = rows::find_run(connection, key)? else { return Ok(None) };
    let unindexed = staged.beyond(&run);
    let wanted = unindexed[unindexed.partition_point(|chunk| chunk.last < after)..].iter();
    let staged_ids: Vec<i64> = wanted.take(amount.entries.saturating_add(1)).map(|chunk| chunk.id).collect();
    if let Some(newest) = unindexed.last() {
        newest.advance(&mut run);
    }
    drop(staged);

    let mut gathering =
        Gathering { window: Window { run, before_at_ms: None, chunks: [].into() }, after, left: amount };
    // Of a chunk that ends at the cursor, only the time is needed.
    let mut indexed = connection.prepare_cached(
        "SELECT c.first_seq, c.last_seq, c.at_ms, iif(c.last_seq > ?2, c.body, NULL)
         FROM chunk_index i JOIN chunks c ON c.id = i.chunk WHERE i.run = ?1 AND i.last_seq >= ?2 ORDER BY i.last_seq",
    )?;
    let mut found = indexed.query((gathering.window.run.number, after.get()))?;
    while gathering.wants_more()
        && let Some(row) = found.next()?
    {
        gathering.take(row)?;
    }
    let mut by_id = connection.prepare_cached(
        "SELECT first_seq, last_seq, at_ms, iif(last_seq > ?2, body, NULL) FROM chunks WHERE id = ?1",
    )?;
    for id in staged_ids {
        if gathering.wants_more() {
            by_id.query_row((id, after.get()), |row| gathering.take(row))?;
        }
    }
    if gathering.wants_more() {
        return Err(rows::damaged("a run's last entries are missing"));
    }
    Ok(Some(gathering.window))
}

struct Gathering {
    window: Window,
    after: Seq,
    left: Amount,
}

impl Gathering {
    fn reached(&self) -> Seq {
        self.window.chunks.back().map_or(self.after, |chunk| chunk.last)
    }

    fn wants_more(&self) -> bool {
        self.left.entries > 0 && self.left.bytes > 0 && self.reached() < self.window.run.head
    }

    fn take(&mut self, row: &Row) -> rusqlite::Result<()> {
        let (first, last, at_ms) = (rows::seq(row, 0)?, rows::seq(row, 1)?, row.get(2)?);
        let Some(stored) = row.get_ref(3)?.as_blob_or_null()? else {
            self.window.before_at_ms = Some(at_ms);
            return Ok(());
        };
        let body = ChunkBody::from_stored(Bytes::copy_from_slice(stored)).map_err(rows::damaged)?;
        if first > self.reached().next() || last <= self.reached() {
            return Err(rows::damaged("a run's entries are missing or repeated"));
        }
        self.left.entries = self.left.entries.saturating_sub(last.since(self.reached()));
        self.left.bytes = self.left.bytes.saturating_sub(stored.len());
        self.window.chunks.push_back(Chunk { first, last, at_ms, body });
        Ok(())
    }
}

fn list(connection: &Connection, staged: Staged, listing: &Listing) -> rusqlite::Result<Vec<Run>> {
    let Listing { coverage, order, after, limit } = listing;
    let key = |run_id: &RunId| RunKey { workspace: coverage.workspace.clone(), run_id: run_id.clone() };
    let (Scope::Prefix(prefix), heads) = (&coverage.scope, staged.heads()) else { return Ok(Vec::new()) };
    drop(staged);

    let before_number = match (order, after) {
        (Order::Newest, Some(after)) => {
            rows::find_run(connection, &key(after))?.and_then(|run| run.number).unwrap_or(0)
        }
        _ => i64::MAX,
    };
    let after_id = after.as_ref().filter(|_| *order == Order::Id).map_or("", RunId::as_str);
    let (index, sorted) = match order {
        Order::Id => ("runs_by_id", "run_id"),
        Order::Newest if prefix.is_empty() => ("runs_by_age", "number DESC"),
        Order::Newest => ("runs_by_id", "number DESC"),
    };
    // No UTF-8 text holds the byte FF, so every id with the prefix sorts below it.
    let sql = format!(
        "SELECT {columns} FROM runs INDEXED BY {index} WHERE workspace = :workspace AND is_reserved = 0
             AND run_id >= max(:prefix, :after) AND run_id < :prefix || CAST(x'FF' AS TEXT)
             AND run_id != :after AND number < :before
         UNION ALL
         SELECT {columns} FROM runs WHERE workspace = :workspace AND is_reserved = 1 AND run_id = :branch
             AND run_id > :after AND number < :before
         ORDER BY {sorted} LIMIT :limit",
        columns = rows::RUN,
    );
    let parameters = named_params! {
        ":workspace": coverage.workspace.as_str(),
        ":prefix": prefix,
        ":branch": coverage.branch_run.as_ref().filter(|run_id| coverage.contains(run_id)).map(RunId::as_str),
        ":after": after_id,
        ":before": before_number,
        ":limit": limit,
    };
    let current = |row: &Row| {
        let mut run = rows::run(row, &coverage.workspace)?;
        if let Some(newest) = run.number.and_then(|number| heads.get(&number)) {
            newest.advance(&mut run);
        }
        Ok(run)
    };
    connection.prepare_cached(&sql)?.query_map(parameters, current)?.collect()
}
