//! The embedded store: one SQLite file in WAL mode, synced at every commit, with one writer and a few readers.
//!
//! What a commit costs is the pages that it dirties. So it only appends rows, and their index is written later in bulk;
//! until then [`staged`] holds it in memory. The rows themselves are durable, and start-up rebuilds the rest from them.

mod read;
mod rows;
mod staged;
mod write;

use std::{
    fs::{File, TryLockError},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail};
use parking_lot::{Mutex, RwLock};
use rusqlite::{Connection, OpenFlags};

use self::staged::StagedChunks;
pub use self::{
    read::Reader,
    write::{Transaction, Writer},
};

/// "WKLN", by which the file says whose it is.
const APPLICATION_ID: i32 = 0x574b_4c4e;
/// Each brings a database from the format before it to the next.
const MIGRATIONS: &[&str] = &[include_str!("schema.sql")];
const READERS: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Database {
    File(PathBuf),
    /// Gone when the server stops.
    Memory,
}

type Shared<T> = Arc<Mutex<T>>;

/// Opens a database, creating it if there is none. Refuses one that another server has open.
pub fn open(database: &Database) -> anyhow::Result<(Writer, Reader)> {
    let Database::File(path) = database else {
        let mut connection = Connection::open_in_memory()?;
        migrate(&mut connection)?;
        let connection = Arc::new(Mutex::new(connection));
        return assemble(connection.clone(), vec![connection], None);
    };
    open_file(path).with_context(|| format!("cannot open the database {}", path.display()))
}

fn open_file(path: &Path) -> anyhow::Result<(Writer, Reader)> {
    // SQLite's own files take their permissions from this one.
    if !path.exists() {
        crate::files::private().open(path)?;
    }
    let mut lock_path = path.canonicalize()?.into_os_string();
    lock_path.push("-lock");
    let lock = crate::files::private().open(lock_path)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another Wakeline server is using it"),
        outcome => outcome?,
    }

    let connect = |flags| -> anyhow::Result<Connection> {
        let connection = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        connection.busy_timeout(Duration::from_secs(5))?;
        connection.set_prepared_statement_cache_capacity(32);
        Ok(connection)
    };
    let mut writer = connect(OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    // Look before setting anything: a file that is not ours stays as it was.
    format_of(&writer)?;
    writer.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY;
         PRAGMA cache_size = -16384; PRAGMA wal_autocheckpoint = 4096; PRAGMA journal_size_limit = 67108864;",
    )?;
    migrate(&mut writer)?;
    // A killed server may have written a commit and not synced it. Sync it before any follower can see it.
    if let Err(error) = writer.execute_batch("PRAGMA wal_checkpoint") {
        tracing::warn!(%error, "cannot checkpoint the database");
    }
    let readers = (0..READERS).map(|_| Ok(Arc::new(Mutex::new(connect(OpenFlags::SQLITE_OPEN_READ_ONLY)?))));
    assemble(Arc::new(Mutex::new(writer)), readers.collect::<anyhow::Result<_>>()?, Some(lock))
}

fn assemble(
    writer: Shared<Connection>,
    readers: Vec<Shared<Connection>>,
    lock: Option<File>,
) -> anyhow::Result<(Writer, Reader)> {
    let staged = Arc::new(RwLock::new(StagedChunks::load(&writer.lock())?));
    Ok((Writer::new(writer, staged.clone(), lock)?, Reader::start(readers, staged)?))
}

/// The database's format version; 0 if it is empty.
fn format_of(connection: &Connection) -> anyhow::Result<usize> {
    let number = |sql| connection.query_row(sql, [], |row| row.get::<_, i32>(0));
    let (owner, format) = (number("PRAGMA application_id")?, number("PRAGMA user_version")? as usize);
    if owner != APPLICATION_ID && (format != 0 || number("SELECT count(*) FROM sqlite_schema")? != 0) {
        bail!("it is not a Wakeline database");
    }
    if format > MIGRATIONS.len() {
        bail!("it is in format {format}, from a newer Wakeline; this one reads up to format {}", MIGRATIONS.len());
    }
    Ok(format)
}

fn migrate(connection: &mut Connection) -> anyhow::Result<()> {
    for (format, migration) in MIGRATIONS.iter().enumerate().skip(format_of(connection)?) {
        let transaction = connection.transaction()?;
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", format as i32 + 1)?;
        transaction.commit()?;
    }
    Ok(())
}

/// Logs what the database said, and gives the caller an error without it.
fn unavailable(cause: rusqlite::Error) -> wakeline_protocol::Error {
    tracing::error!(%cause, "the database failed");
    wakeline_protocol::Error::unavailable("the database is unavailable")
}
