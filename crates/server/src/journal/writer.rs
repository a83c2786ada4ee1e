//! Group commit. The writer takes all that is waiting, applies each op, commits once, and only then lets anyone know.
//! It never waits on a timer: a batch is whatever arrived during the last commit.

use std::{collections::VecDeque, sync::Arc, task::Waker};

use futures_util::future::LocalBoxFuture;
use tokio::{
    runtime::Handle,
    sync::{mpsc, oneshot},
};
use wakeline_protocol::{Code, Error, Result};

use super::{Hub, Needs, Op, Reservation, Tx};
use crate::{
    clock,
    store::{self, RunWrite},
};

/// Past this many waiting ops, one more is `backpressure`.
const QUEUE_OPS: usize = 65_536;
/// A batch takes no further op once it has reached either of these.
const BATCH_OPS: usize = 2_048;
const BATCH_BYTES: usize = 8 << 20;
/// With this many commits unannounced, the writer waits.
const QUEUE_COMMITS: usize = 64;

const WAKES_PER_THREAD: usize = 48;

pub struct Writer(mpsc::Sender<Message>);

/// The writer's own side. It blocks on the database, so it needs a thread to itself.
pub struct Work {
    store: store::Writer,
    messages: mpsc::Receiver<Message>,
    announcer: mpsc::Sender<Commit>,
}

enum Message {
    Op(Box<dyn Waiting>),
    /// The sender is dropped when the database is closed.
    Close(oneshot::Sender<()>),
}

struct Commit {
    ops: Vec<Box<dyn Waiting>>,
    outcome: Result<Vec<RunWrite>>,
}

impl Writer {
    pub fn new(store: store::Writer, hub: Arc<Hub>) -> (Self, Work) {
        let (sender, messages) = mpsc::channel(QUEUE_OPS);
        let (announcer, commits) = mpsc::channel(QUEUE_COMMITS);
        tokio::spawn(announce(commits, hub));
        (Self(sender), Work { store, messages, announcer })
    }

    pub async fn submit<O: Op>(&self, op: O, reservation: Reservation) -> Result<O::Reply> {
        let (caller, reply) = oneshot::channel();
        let waiting = Box::new(Submitted { op, outcome: None, caller, _reservation: reservation });
        self.0.try_send(Message::Op(waiting)).map_err(|error| match error {
            mpsc::error::TrySendError::Full(_) => Error::backpressure("too many writes are waiting"),
            mpsc::error::TrySendError::Closed(_) => Error::unavailable("the server is stopping"),
        })?;
        reply
            .await
            .map_err(|_| Error::new(Code::OutcomeUnknown, "the server stopped; resend with the same identity"))?
    }

    pub async fn close(&self) {
        let (done, closed) = oneshot::channel();
        _ = self.0.send(Message::Close(done)).await;
        _ = closed.await;
    }
}

impl Work {
    /// Runs until the journal is closed or dropped.
    pub async fn run(self) {
        let Self { mut store, mut messages, announcer } = self;
        let mut closers = Vec::new();
        while let Some(first) = messages.recv().await {
            let (mut ops, mut bytes, mut next) = (Vec::new(), 0, Some(first));
            while let Some(message) = next.take() {
                match message {
                    Message::Op(op) => {
                        bytes += op.bytes();
                        ops.push(op);
                    }
                    Message::Close(done) => {
                        messages.close();
                        closers.push(done);
                    }
                }
                if ops.len() < BATCH_OPS && bytes < BATCH_BYTES {
                    next = messages.try_recv().ok();
                }
            }
            let outcome = commit(&mut store, &mut ops).await;
            _ = announcer.send(Commit { ops, outcome }).await;
            store.tidy().await;
        }
        // If this fails, the log is left for the next start-up.
        _ = store.close().await;
    }
}

/// One task announces a whole commit: waking each caller from the writer's thread would cost a system call each.
async fn announce(mut commits: mpsc::Receiver<Commit>, hub: Arc<Hub>) {
    let (mut sleepers, at_once) = (VecDeque::new(), WAKES_PER_THREAD * Handle::current().metrics().num_workers());
    loop {
        let mut next = if sleepers.is_empty() { commits.recv().await } else { commits.try_recv().ok() };
        if next.is_none() && sleepers.is_empty() {
            return;
        }
        while let Some(Commit { ops, outcome }) = next {
            // Publish first, so that a caller who has its reply can read its own write.
            let outcome = outcome.map(|writes| hub.publish(writes, &mut sleepers));
            ops.into_iter().for_each(|op| op.reply(outcome.as_ref().err()));
            next = commits.try_recv().ok();
        }
        // Woken all at once, a crowd would keep the next append, and then its commit, waiting behind the whole of it.
        sleepers.drain(..at_once.min(sleepers.len())).for_each(Waker::wake);
        if !sleepers.is_empty() {
            tokio::task::yield_now().await;
        }
    }
}

async fn commit(store: &mut store::Writer, ops: &mut [Box<dyn Waiting>]) -> Result<Vec<RunWrite>> {
    let mut needs = Needs::default();
    ops.iter().for_each(|op| op.needs(&mut needs));
    let mut tx = Tx::begin(store.begin().await?, needs, clock::now_ms()).await?;
    for op in ops {
        op.apply(&mut tx).await;
    }
    tx.commit().await
}

/// An op of any type, with its caller.
trait Waiting: Send {
    fn bytes(&self) -> usize;
    fn needs<'a>(&'a self, needs: &mut Needs<'a>);
    fn apply<'a>(&'a mut self, tx: &'a mut Tx) -> LocalBoxFuture<'a, ()>;
    /// If the commit failed, even a refusal is void: it may rest on an earlier op that was never written.
    fn reply(self: Box<Self>, failure: Option<&Error>);
}

struct Submitted<O: Op> {
    op: O,
    outcome: Option<Result<O::Reply>>,
    caller: oneshot::Sender<Result<O::Reply>>,
    _reservation: Reservation,
}

impl<O: Op> Waiting for Submitted<O> {
    fn bytes(&self) -> usize {
        self.op.bytes()
    }

    fn needs<'a>(&'a self, needs: &mut Needs<'a>) {
        self.op.needs(needs);
    }

    fn apply<'a>(&'a mut self, tx: &'a mut Tx) -> LocalBoxFuture<'a, ()> {
        Box::pin(async { self.outcome = Some(tx.apply(&self.op).await) })
    }

    fn reply(self: Box<Self>, failure: Option<&Error>) {
        if let Some(outcome) = failure.cloned().map(Err).or(self.outcome) {
            _ = self.caller.send(outcome);
        }
    }
}
