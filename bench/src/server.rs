//! A server process on the loopback address, with a data folder of its own. Dropping it ends both.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};
use tokio::net::TcpStream;

use crate::host;

/// What `statfs` calls a file system held in memory, where a sync costs nothing.
const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;

pub struct Server {
    pub address: SocketAddr,
    command: Command,
    process: Child,
    log: NamedTempFile,
    folder: TempDir,
}

impl Server {
    /// Starts the command that `command` builds for an address and a data folder under `parent`, and waits until
    /// it accepts connections.
    pub async fn start(parent: &Path, command: impl FnOnce(SocketAddr, &Path) -> Command) -> Result<Self> {
        let disk = File::open(parent)?;
        ensure!(
            rustix::fs::fstatfs(&disk)?.f_type != TMPFS_MAGIC,
            "{} is in memory; give --peers a folder on a disk",
            parent.display()
        );
        // What the last turn left unwritten must not slow this one's syncs.
        rustix::fs::syncfs(&disk)?;

        let folder = tempfile::Builder::new().prefix("data-").tempdir_in(parent)?;
        let log = NamedTempFile::new()?;
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let mut command = command(address, folder.path());
        command.stdin(Stdio::null()).stdout(log.as_file().try_clone()?).stderr(log.as_file().try_clone()?);
        let process = command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;

        let mut server = Self { address, command, process, log, folder };
        server.wait_until_listening().await?;
        Ok(server)
    }

    /// Sends a signal and waits for the exit. The data stays.
    pub fn stop(&mut self, signal: Signal) -> Result<()> {
        kill_process(Pid::from_child(&self.process), signal)?;
        self.process.wait()?;
        Ok(())
    }

    /// Starts it again after [`Self::stop`].
    pub async fn launch(&mut self) -> Result<()> {
        self.process = self.command.spawn()?;
        self.wait_until_listening().await
    }

    async fn wait_until_listening(&mut self) -> Result<()> {
        while TcpStream::connect(self.address).await.is_err() {
            if let Some(status) = self.process.try_wait()? {
                bail!("the server ended with {status}: {}", std::fs::read_to_string(&self.log)?.trim());
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Ok(())
    }

    /// User and system time since the start, which Linux counts in hundredths of a second.
    pub fn processor_time(&self) -> Result<Duration> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.process.id()))?;
        let (_, after_name) = stat.rsplit_once(") ").context("a process has no name")?;
        let ticks: u64 = after_name.split(' ').skip(11).take(2).map(str::parse::<u64>).sum::<Result<_, _>>()?;
        Ok(Duration::from_millis(10 * ticks))
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Resident memory now, in bytes.
    pub fn memory(&self) -> Result<f64> {
        self.status("VmRSS")
    }

    /// The most resident memory since the start, in bytes.
    pub fn peak_memory(&self) -> Result<f64> {
        self.status("VmHWM")
    }

    fn status(&self, name: &str) -> Result<f64> {
        host::bytes(&format!("/proc/{}/status", self.process.id()), name)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Either fails only if the process is gone already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
