//! Copies the write-ahead log into the main file on a thread of its own, so that commits seldom wait for that.
//!
//! The log starts again from its beginning only when all of it has been copied and no reader is in it, which never happens
//! by itself under constant writes. So once it is long, the writer copies the little that is left.

use std::{
    fs::File,
    io::{self, ErrorKind, Read, Write},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{SyncSender, sync_channel},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, Transaction, TransactionBehavior, config::DbConfig, hooks::Wal};

use super::{BUSY, connect};
use crate::files;

/// The thread copies whenever the log has grown by this much.
const STEP_BYTES: usize = 2 << 20;
/// The log starts again at about this length.
const LOG_BYTES: usize = 14 << 20;
/// How long the writer waits for readers to leave the log. A backup stays for longer, and the log grows meanwhile.
const READERS_PATIENCE: Duration = Duration::from_millis(10);

pub struct Checkpointer {
    page_bytes: usize,
    /// The length of the log at the last commit, and when it was last dealt with.
    log_pages: Arc<AtomicUsize>,
    handled_bytes: usize,
    /// Held while copying. False once a sync of the main file has failed: the kernel may have dropped pages that SQLite
    /// counts as copied. The log still has them, so it is kept for the next start-up, which copies all of it again.
    is_sound: Arc<Mutex<bool>>,
    requests: SyncSender<()>,
}

impl Checkpointer {
    pub fn start(path: &Path, writer: &mut Connection) -> anyhow::Result<Self> {
        let page_bytes = writer.query_row("PRAGMA page_size", [], |row| row.get(0))?;
        let log_pages = Arc::new(AtomicUsize::new(0));
        let noted = log_pages.clone();
        writer.wal_hook(Some(move |_: &mut Wal, pages: i32| {
            noted.store(pages as usize, Relaxed);
            Ok(())
        }))?;
        checkpoint(writer, "PASSIVE");
        // A sync that lengthens a file takes about twice as long. SQLite takes zeros for the end of the log.
        let mut log = files::private().append(true).open(files::sibling(path, "-wal"))?;
        let missing = (LOG_BYTES + STEP_BYTES).saturating_sub(log.metadata()?.len() as usize);
        _ = io::copy(&mut io::repeat(0).take(missing as u64), &mut log).and_then(|_| log.sync_all());

        // Closing any descriptor of the main file would drop every lock that this process has on it, so this one stays open.
        let (connection, main) =
            (connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?, &*Box::leak(Box::new(File::open(path)?)));
        for connection in [&connection, writer] {
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        }
        let ((requests, requested), is_sound) = (sync_channel(1), Arc::new(Mutex::new(true)));
        let shared = is_sound.clone();
        std::thread::Builder::new().name("checkpointer".into()).spawn(move || {
            for mut is_sound in requested.into_iter().map(|()| shared.lock()).filter(|is_sound| **is_sound) {
                _ = checkpoint(&connection, "PASSIVE");
                // SQLite syncs only when it has copied the whole log, and would leave all of that to the writer.
                if let Err(cause) = main.sync_data() {
                    tracing::error!(%cause, "cannot sync the database; its log will grow until the server is restarted");
                    *is_sound = false;
                }
            }
        })?;
        Ok(Self { page_bytes, log_pages, handled_bytes: 0, is_sound, requests })
    }

    pub fn after_commit(&mut self, writer: &Mutex<Connection>) {
        let bytes = self.log_pages.load(Relaxed) * self.page_bytes;
        if bytes.abs_diff(self.handled_bytes) < STEP_BYTES {
            return;
        }
        if bytes < LOG_BYTES {
            _ = self.requests.try_send(());
        } else {
            // While the thread is at work, let it go on, but not so long that the log runs away from it.
            let Some(is_sound) =
                (if bytes < 2 * LOG_BYTES { self.is_sound.try_lock() } else { Some(self.is_sound.lock()) })
            else {
                return;
            };
            let writer = writer.lock();
            if *is_sound && writer.busy_timeout(READERS_PATIENCE).is_ok() {
                _ = checkpoint(&writer, "RESTART");
                _ = writer.busy_timeout(BUSY);
            }
        }
        self.handled_bytes = bytes;
    }

    /// Empties the log, and says whether that worked.
    pub fn finish(&self, writer: &Connection) -> bool {
        let is_sound = self.is_sound.lock();
        *is_sound && checkpoint(writer, "TRUNCATE")
    }
}

/// Makes sure that all of the log is on disk, before anyone is shown what it holds. The last server may have been killed
/// before a sync, or have had one fail, after which the kernel counts those pages as written. So they are written again.
pub fn secure_log(path: &Path, writer: &Connection) -> anyhow::Result<()> {
    let log = files::sibling(path, "-wal");
    // The lock keeps other programs from writing meanwhile.
    let _lock = Transaction::new_unchecked(writer, TransactionBehavior::Immediate)?;
    let (mut source, mut same) = (File::open(&log)?, files::private().open(&log)?);
    let mut buffer = vec![0; 1 << 20];
    while let length @ 1.. = source.read(&mut buffer)? {
        match same.write_all(&buffer[..length]) {
            // Reads must go on while the disk is full.
            Err(cause) if matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::FileTooLarge) => break,
            outcome => outcome?,
        }
    }
    Ok(same.sync_all()?)
}

/// Says whether nothing was in its way. Otherwise the log keeps everything.
fn checkpoint(connection: &Connection, mode: &str) -> bool {
    let is_busy = connection.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], |row| row.get::<_, bool>(0));
    is_busy.inspect_err(|cause| tracing::warn!(%cause, "cannot checkpoint the database")) == Ok(false)
}
