//! The embedded store: one SQLite file in WAL mode, synced at every commit, with one writer and a few readers.
//!
//! What a commit costs is the pages that it dirties. So it only appends rows, and their index is written later in bulk;
//! until then [`staged`] holds it in memory. The rows themselves are durable, and start-up rebuilds the rest from them.

mod checkpoint;
mod inspect;
mod read;
mod replace;
mod rows;
mod staged;
mod sweep;
mod view;
mod write;

use std::{
    fs::{File, TryLockError},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail};
use parking_lot::{Mutex, RwLock};
use rusqlite::{Connection, OpenFlags, config::DbConfig};

use self::{checkpoint::Checkpointer, staged::StagedChunks};
pub use self::{
    inspect::Inspection,
    read::Reader,
    replace::Replacement,
    write::{Transaction, Writer},
};

use crate::files::{self, sibling};

/// "WKLN", by which the file says whose it is.
const APPLICATION_ID: i32 = 0x574b_4c4e;
/// Each brings a database from the format before it to the next.
const MIGRATIONS: &[&str] = &[include_str!("schema.sql")];
const READERS: usize = 3;
/// How long to wait for another program that has the database locked.
const BUSY: Duration = Duration::from_secs(5);
const STATEMENTS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Database {
    File(PathBuf),
    /// Gone when the server stops.
    Memory,
}

type Shared<T> = Arc<Mutex<T>>;

/// Opens a database, creating it if there is none. Refuses one that another server has open.
pub fn open(database: &Database) -> anyhow::Result<(Writer, Reader)> {
    match database {
        Database::File(path) => open_file(path).with_context(|| format!("cannot open the database {}", path.display())),
        Database::Memory => open_shared(Arc::new(Mutex::new(Connection::open_in_memory()?))),
    }
}

/// Opens a database in memory. It lasts for as long as anyone holds the connection.
pub fn open_shared(connection: Shared<Connection>) -> anyhow::Result<(Writer, Reader)> {
    migrate(&mut connection.lock())?;
    configure(&connection.lock())?;
    let staged = Arc::new(RwLock::new(StagedChunks::load(&connection.lock())?));
    Ok((Writer::new(connection.clone(), staged.clone(), None)?, Reader::inline(connection, staged)))
}

fn open_file(path: &Path) -> anyhow::Result<(Writer, Reader)> {
    let lock = lock(&path.canonicalize().unwrap_or(path.into()))?;
    // The lock file's length says that there has been a database here.
    if lock.metadata()?.len() > 0 && path.metadata().is_ok_and(|file| file.len() == 0) {
        bail!("it is empty, and was not before; restore a backup, or delete it to start afresh");
    }
    // SQLite's own files take their permissions from this one.
    if !path.exists() {
        lock.set_len(0)?;
        files::private().open(path)?;
    }
    let mut writer = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    // Look before setting anything: a file that is not ours stays as it was.
    format_of(&writer)?;
    writer.execute_batch(
        "PRAGMA page_size = 8192; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
         PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY; PRAGMA cache_size = -16384; PRAGMA journal_size_limit = 33554432;",
    )?;
    migrate(&mut writer)?;
    _ = lock.set_len(1);
    checkpoint::secure_log(path, &writer).context("cannot sync its log")?;
    let staged = Arc::new(RwLock::new(StagedChunks::load(&writer)?));
    let readers =
        (0..READERS).map(|_| connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)).collect::<rusqlite::Result<_>>()?;
    let on_disk = Some((Checkpointer::start(path, &mut writer)?, lock));
    Ok((Writer::new(Arc::new(Mutex::new(writer)), staged.clone(), on_disk)?, Reader::threads(readers, staged)?))
}

/// Removes what stands beside a database that has been closed, and that no server will look for under this name.
pub fn remove_side_files(path: &Path) {
    for suffix in ["-wal", "-shm", "-lock"] {
        _ = std::fs::remove_file(sibling(path, suffix));
    }
}

fn connect(path: &Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    configure(&connection).map(|()| connection)
}

fn configure(connection: &Connection) -> rusqlite::Result<()> {
    connection.set_prepared_statement_cache_capacity(STATEMENTS);
    // Otherwise SQLite plans a statement again whenever a bound or a limit in it changes.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    connection.busy_timeout(BUSY)
}

fn lock(path: &Path) -> anyhow::Result<File> {
    let lock = files::private().open(sibling(path, "-lock"))?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another Wakeline server is using it"),
        outcome => Ok(outcome.map(|()| lock)?),
    }
}

/// The database's format version; 0 if it is empty.
fn format_of(connection: &Connection) -> anyhow::Result<usize> {
    let number = |sql| connection.query_row(sql, [], |row| row.get::<_, i32>(0)).map_err(rows::named);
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
    let message = rows::damage(&cause).map(|damage| format!("{damage}; run `wakeline check`, and restore a backup"));
    wakeline_protocol::Error::unavailable(message.unwrap_or("the database is unavailable".into()))
}
