//! The server as the network sees it: accepting connections, bounding how many and how slow, and stopping gracefully.

mod assets;
mod connection;
mod events;
mod http;
mod origin;
pub mod routes;
pub mod socket;

use std::{sync::Arc, time::Duration};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{net::TcpListener, sync::Semaphore, task::JoinSet};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use wakeline_protocol::{Error, Grant, Limits};

use self::connection::Connection;
use crate::{
    Config,
    access::{Gate, KeySource},
    files,
    follow::Reads,
    history,
    journal::Journal,
};

/// How long a stopping server waits for answers to leave.
const DRAIN: Duration = Duration::from_secs(5);
/// The most that a connection buffers in either direction, and so the largest head of a request.
const BUFFER_BYTES: usize = 256 << 10;

pub struct Server {
    pub journal: Arc<Journal>,
    pub gate: Arc<Gate>,
    pub reads: Arc<Reads>,
    config: Config,
    pub(crate) router: routes::Router,
    stopping: CancellationToken,
    connections: TaskTracker,
    /// They end when the server is dropped.
    _chores: JoinSet<()>,
}

impl Server {
    /// Opens the keys and the database, and creates what is missing. It listens nowhere until [`Self::serve`].
    pub async fn open(config: Config) -> anyhow::Result<Arc<Self>> {
        config.check()?;
        let keys = KeySource::open(&config)?;
        if config.database.is_none() {
            files::create_data_folder(&config.data)?;
        }
        Self::over(Journal::open(&config.database(), config.limits.clone())?, keys, config).await
    }

    pub(crate) async fn over(journal: Journal, keys: KeySource, config: Config) -> anyhow::Result<Arc<Self>> {
        let journal = Arc::new(journal);
        let (gate, mut chores) = (Gate::open(journal.clone(), keys).await?, JoinSet::new());
        chores.spawn(gate.clone().watch_keys());
        chores.spawn(history::run_timers(journal.clone(), config.retention_ms.map(u64::from)));
        Ok(Arc::new(Self {
            reads: Reads::new(journal.clone()),
            journal,
            gate,
            config,
            router: routes::router(),
            stopping: CancellationToken::new(),
            connections: TaskTracker::new(),
            _chores: chores,
        }))
    }

    /// Serves until `stop` completes. Then it finishes the writes under way, tells followers to come back, and closes the
    /// database.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, stop: impl Future<Output = ()>) {
        tokio::select! {
            () = stop => {}
            () = self.accept(&listener) => {}
        }
        drop(listener);
        tracing::info!("stopping");
        self.stopping.cancel();
        self.connections.close();
        if tokio::time::timeout(DRAIN, self.connections.wait()).await.is_err() {
            tracing::warn!(connections = self.connections.len(), "not waiting for slow connections");
        }
        self.journal.close().await;
    }

    async fn accept(self: &Arc<Self>, listener: &TcpListener) {
        // At the limit, new connections wait in the kernel's backlog.
        let seats = Arc::new(Semaphore::new(self.limits().connections));
        while let Ok(seat) = seats.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let connection = Connection::new(stream, seat, millis(self.limits().silence_ms));
                    self.connections.spawn(self.clone().converse(connection));
                }
                Err(cause) => {
                    tracing::warn!(%cause, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn converse(self: Arc<Self>, connection: Connection) {
        let caller = http::Caller::default();
        let service = service_fn(|request| http::answer(&self, &caller, request));
        let exchange = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(millis(self.limits().request_ms))
            .max_buf_size(BUFFER_BYTES)
            .serve_connection(TokioIo::new(connection), service)
            .with_upgrades();
        // A token of its own, so that connections do not contend for one lock each time they wake.
        let stopping = self.stopping.child_token();
        let mut exchange = std::pin::pin!(exchange);
        let outcome = tokio::select! {
            biased;
            outcome = &mut exchange => outcome,
            () = stopping.cancelled() => {
                exchange.as_mut().graceful_shutdown();
                exchange.await
            }
        };
        if let Err(cause) = outcome {
            tracing::debug!(%cause, "a connection failed");
        }
    }

    /// Completes when a read or a stream under `grant` must end, with the reason.
    async fn interruption(&self, grant: &Grant) -> Error {
        tokio::select! {
            biased;
            error = self.gate.lapse(grant) => error,
            () = self.stopping.cancelled() => stopping(),
        }
    }

    fn limits(&self) -> &Limits {
        &self.config.limits
    }
}

fn stopping() -> Error {
    Error::unavailable("the server is stopping")
}

fn millis(ms: u32) -> Duration {
    Duration::from_millis(ms.into())
}
