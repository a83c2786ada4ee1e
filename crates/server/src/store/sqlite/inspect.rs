//! A whole database, as one snapshot, read without changing it and without stopping a server that is using it.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rusqlite::{
    Connection, OpenFlags,
    backup::{Backup, StepResult},
};

use super::{
    connect, format_of,
    rows::{self, named},
    staged::StagedChunks,
    view::View,
};
use crate::store::{Item, Run, RunKey, Timer};

const COPY_PAGES: i32 = 2048;

pub struct Inspection {
    connection: Connection,
    staged: StagedChunks,
}

impl Inspection {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            ensure!(path.is_file(), "there is no such file");
            // A connection that may not write leaves its -wal and -shm files behind.
            let connection = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
            connection.execute_batch("PRAGMA query_only = ON; BEGIN")?;
            ensure!(format_of(&connection)? > 0, "it is empty");
            Ok(Self { staged: StagedChunks::load(&connection).map_err(named)?, connection })
        };
        open().with_context(|| format!("cannot read the database {}", path.display()))
    }

    /// About how many bytes its contents take.
    pub fn bytes(&self) -> Result<u64> {
        let sql = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        Ok(self.connection.query_row(sql, [], |row| row.get(0))?)
    }

    /// Has SQLite verify its own pages and indexes.
    pub fn check_file(&self) -> Result<()> {
        let verdict: String =
            self.connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0)).map_err(named)?;
        ensure!(verdict == "ok", "the file is damaged: {}", verdict.lines().last().unwrap_or_default());
        Ok(())
    }

    /// Passes on all that counts, and nothing that only waits to be erased.
    pub fn scan(&self, mut each: impl FnMut(Item) -> Result<()>) -> Result<()> {
        let mut select = self.connection.prepare(&format!("SELECT {} FROM runs ORDER BY number", rows::RUN))?;
        let staged_records = super::staged::StagedRecords::load(&self.connection).map_err(named)?;
        for run in select.query_map([], rows::run)? {
            let run = run.map_err(named)?;
            let RunKey { workspace, run_id } = run.key.clone();
            self.scan_run(run, &staged_records, &mut each)
                .map_err(|error| error.downcast().map_or_else(|other| other, named))
                .with_context(|| format!("run {:?} of workspace {:?}", run_id.as_str(), workspace.as_str()))?;
        }
        Ok(())
    }

    /// The same for one run, if there is such a one.
    pub fn scan_one(&self, key: &RunKey, mut each: impl FnMut(Item) -> Result<()>) -> Result<()> {
        let run = rows::find_run(&self.connection, key).map_err(named)?;
        run.map_or(Ok(()), |run| self.scan_run(run, &Default::default(), &mut each))
    }

    /// Copies the database page by page into an empty file, and tells `progress` what share is done.
    pub fn copy_to(&self, path: &Path, mut progress: impl FnMut(f64)) -> Result<()> {
        let mut copy = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        copy.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
        let backup = Backup::new(&self.connection, &mut copy)?;
        loop {
            match backup.step(COPY_PAGES).map_err(named)? {
                StepResult::Done => break,
                StepResult::More => {
                    progress(1.0 - f64::from(backup.progress().remaining) / f64::from(backup.progress().pagecount))
                }
                _ => bail!("the database is locked"),
            }
        }
        drop(backup);
        drop(copy);
        // Without a log it is one file, which can also be read where nothing may be written.
        Ok(connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?.execute_batch("PRAGMA journal_mode = DELETE")?)
    }

    fn scan_run(
        &self,
        run: Run,
        staged_records: &super::staged::StagedRecords,
        each: &mut impl FnMut(Item) -> Result<()>,
    ) -> Result<()> {
        let view = View::of(&self.connection, &self.staged, run)?;
        let (run, number) = (&view.run, [view.run.number]);
        each(Item::Run(run.clone()))?;
        view.each_chunk(|chunk| {
            let through = run.erased_through(chunk.generation);
            Some(chunk)
                .filter(|chunk| chunk.generation >= run.state.born)
                .and_then(|chunk| chunk.after(through))
                .map(Item::Chunk)
                .map_or(Ok(()), &mut *each)
        })?;

        let mut select =
            self.connection.prepare_cached(&format!("SELECT {}, key FROM records WHERE run = ?", rows::RECORD))?;
        let indexed = select.query_map(number, |row| Ok((row.get("key")?, rows::record(row)?)))?;
        let mut staged: Vec<_> = run.number.and_then(|run| staged_records.of(run)).into_iter().flatten().collect();
        staged.sort_unstable_by_key(|(key, _)| *key);
        let staged = staged
            .into_iter()
            .flat_map(|(key, records)| records.iter().map(|record| Ok((key.clone(), record.clone()))));
        for found in indexed.chain(staged) {
            let (key, record) = found?;
            if run.stands(record.generation, record.seq) {
                each(Item::Record(key, record))?;
            }
        }

        let mut select =
            self.connection.prepare_cached(&format!("SELECT {}, key FROM snapshots WHERE run = ?", rows::SNAPSHOT))?;
        for found in select.query_map(number, |row| Ok((row.get("key")?, rows::snapshot(row)?)))? {
            let (key, snapshot) = found?;
            if run.stands(snapshot.mark.generation, snapshot.mark.through.seq) {
                each(Item::Snapshot(key, snapshot))?;
            }
        }

        let mut select = self.connection.prepare_cached("SELECT kind, due_at_ms FROM timers WHERE run = ?")?;
        for found in select.query_map(number, |row| <(u8, u64)>::try_from(row))? {
            let (kind, due_at_ms) = found?;
            each(Item::Timer(
                Timer::ALL.into_iter().find(|&known| known as u8 == kind).context("a timer is damaged")?,
                due_at_ms,
            ))?;
        }
        Ok(())
    }
}
