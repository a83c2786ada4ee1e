//! `wakeline serve`.

use std::{
    io::{IsTerminal, Write},
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    path::PathBuf,
    sync::Arc,
};

use anyhow::Context;
use clap::Args;
use tokio::net::{TcpListener, TcpSocket};
use tracing::level_filters::LevelFilter;

use super::{
    Home,
    signals::{Signal, Signals},
};
use crate::{Config, Server, files};

/// In the data folder: where its server last listened, for the client commands beside it.
pub const ADDRESS_FILE: &str = "address";
const BACKLOG: u32 = 4096;

#[derive(Args)]
#[command(after_help = "WAKELINE_LOG sets what is logged: off, error, warn, info (the default) or debug.")]
pub struct Serve {
    /// The address to listen on; port 0 picks a free one [default: 127.0.0.1:7420]
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    listen: Option<SocketAddr>,
    /// The SQLite file, or :memory: to keep nothing [default: DIR/wakeline.db]
    #[arg(long, value_name = "PATH")]
    database: Option<PathBuf>,
    #[command(flatten)]
    home: Home,
}

impl Serve {
    pub async fn run(self) -> anyhow::Result<()> {
        let config = self.home.config()?;
        let config = Config {
            listen: self.listen.unwrap_or(config.listen),
            database: self.database.or(config.database),
            ..config
        };
        Started::new(config).await?.serve().await;
        Ok(())
    }
}

/// A server that has said where it listens.
pub struct Started {
    pub server: Arc<Server>,
    /// How this machine reaches it.
    pub url: String,
    listener: TcpListener,
    signals: Signals,
}

impl Started {
    pub async fn new(config: Config) -> anyhow::Result<Self> {
        allow_many_files();

        let (wanted, data, signals) = (config.listen, config.data.clone(), Signals::listen(&Signal::STOPS)?);
        let server = Server::open(config).await?;
        let listener =
            bind(wanted).with_context(|| format!("cannot listen on {wanted}; --listen takes another address"))?;
        let address = listener.local_addr()?;
        let local = if address.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, address.port()).into() } else { address };
        let url = format!("http://{local}");
        if data.is_dir()
            && let Err(cause) = files::replace(&data.join(ADDRESS_FILE), &url)
        {
            tracing::warn!(%cause, "cannot record the address in the data folder; client commands will need WAKELINE_URL");
        }
        writeln!(std::io::stdout(), "listening on http://{address}")?;
        Ok(Self { server, url, listener, signals })
    }

    pub async fn serve(mut self) {
        self.server.serve(self.listener, async { _ = self.signals.next().await }).await;
    }
}

/// Other commands log only what a database said when it failed them.
pub fn start_logging(is_server: bool) -> anyhow::Result<()> {
    let level = match std::env::var("WAKELINE_LOG").ok().filter(|level| !level.is_empty()) {
        Some(level) => level.parse().ok().context("WAKELINE_LOG: expected off, error, warn, info or debug")?,
        None if is_server => LevelFilter::INFO,
        None => LevelFilter::ERROR,
    };
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal());
    log.log_internal_errors(false).with_max_level(level).init();
    Ok(())
}

/// An address by number or by name.
pub fn address(text: &str) -> anyhow::Result<SocketAddr> {
    text.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6).context("the name has no address")
}

fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Each follower takes a file descriptor, and shells commonly allow 1,024 until asked for more.
fn allow_many_files() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let limit = getrlimit(Resource::Nofile);
        if let Err(cause) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
            tracing::debug!(%cause, "cannot raise the limit on open files");
        }
    }
}
