//! Keeping the data: checking, backing up, restoring, exporting and importing a whole database.
//!
//! Each reads one snapshot, so a server may go on running beside those that only read. Each that writes does all of its
//! work or none, and damage is refused by name, never skipped.

mod audit;
mod format;

use std::{
    collections::BTreeSet,
    io::{BufRead, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use self::audit::Audit;
pub use self::audit::Totals;
use crate::{
    access::{Revocation, revocations_run},
    clock, files,
    journal::Tx,
    store::{self, Database, Inspection, Item, Replacement, RunWrite, Transaction},
};

/// An import writes whenever it holds about this much.
const LOAD_BYTES: u64 = 4 << 20;
const LOAD_ITEMS: usize = 8192;

/// Is told what share of the work is done.
pub type Progress<'a> = &'a dyn Fn(f64);

pub fn check(database: &Path, progress: Progress) -> Result<Totals> {
    let inspection = Inspection::open(database)?;
    inspection
        .check_file()
        .and_then(|()| scan(&inspection, progress, |_| Ok(())))
        .with_context(|| format!("{} is damaged", database.display()))
}

/// Writes a copy that has passed a check, or nothing.
pub fn backup(database: &Path, file: &Path, progress: Progress) -> Result<Totals> {
    let (draft, totals) = checked_copy(database, file, progress)?;
    files::publish(draft, file).with_context(|| format!("cannot write {}", file.display())).map(|()| totals)
}

pub struct Restored {
    pub totals: Totals,
    /// Where the database that was replaced is now.
    pub kept: Option<PathBuf>,
    /// How many revocations were carried over from it, and why there may have been more.
    pub revocations: (usize, Option<anyhow::Error>),
}

/// A capability that was revoked after the backup must not come back to life, so the replaced database's revocations stay.
pub async fn restore(database: &Path, file: &Path, progress: Progress<'_>) -> Result<Restored> {
    let replacement = Replacement::begin(database)?;
    let (draft, totals) = checked_copy(file, replacement.path(), progress)?;
    let (mut later, mut known) = (BTreeSet::new(), BTreeSet::new());
    let unreadable = database.exists().then(|| revocations_in(database, &mut later).err()).flatten();
    revocations_in(draft.path(), &mut known)?;
    later.retain(|revocation| !known.contains(revocation));

    let carried = async {
        let (mut writer, reader) = store::open(&Database::File(draft.path().into()))?;
        drop(reader);
        commit_with(writer.begin().await?, &later).await?;
        anyhow::Ok(writer.close().await?)
    };
    let carried = carried.await;
    store::remove_side_files(draft.path());
    carried?;
    draft.as_file().sync_all()?;
    Ok(Restored { totals, kept: replacement.finish(draft.path())?, revocations: (later.len(), unreadable) })
}

pub fn export(database: &Path, out: impl Write, progress: Progress) -> Result<Totals> {
    let (inspection, mut writer) = (Inspection::open(database)?, format::Writer::begin(out)?);
    let totals = scan(&inspection, progress, |item| writer.write(item))?;
    writer.finish().map(|()| totals)
}

/// Adds an export's runs to a database that has none of their ids, in one transaction.
pub async fn import(target: &mut store::Writer, source: impl BufRead) -> Result<Totals> {
    let mut reader = format::Reader::begin(source)?;
    let mut loading = Loading {
        transaction: target.begin().await?,
        writes: Vec::new(),
        audit: Audit::default(),
        is_in_revocations: false,
        revocations: BTreeSet::new(),
    };
    let (mut loaded_bytes, mut items) = (0, 0);
    loop {
        let outcome = async {
            let Some(next) = reader.next()? else { return Ok(false) };
            for item in next {
                loading.take(item).await?;
            }
            anyhow::Ok(true)
        };
        let has_more = outcome.await.with_context(|| format!("line {}", reader.line_number))?;
        items += 1;
        if !has_more || items >= LOAD_ITEMS || loading.audit.totals.bytes - loaded_bytes >= LOAD_BYTES {
            loading.load().await?;
            (loaded_bytes, items) = (loading.audit.totals.bytes, 0);
        }
        if !has_more {
            let totals = loading.audit.finish()?;
            return commit_with(loading.transaction, &loading.revocations).await.map(|()| totals);
        }
    }
}

struct Loading<'a> {
    transaction: Transaction<'a>,
    /// Not yet written. The last is the current run's.
    writes: Vec<RunWrite>,
    audit: Audit,
    /// Every database has its own run of revocations, so those are appended to it and not copied.
    is_in_revocations: bool,
    revocations: BTreeSet<Revocation>,
}

impl Loading<'_> {
    async fn take(&mut self, item: Item) -> Result<()> {
        self.audit.take(&item)?;
        match (item, self.writes.last_mut().filter(|_| !self.is_in_revocations)) {
            (Item::Run(run), _) => {
                self.is_in_revocations = run.key == revocations_run();
                if !self.is_in_revocations {
                    let (id, workspace) = (run.key.run_id.as_str(), run.key.workspace.as_str());
                    ensure!(
                        self.transaction.run(&run.key).await?.is_none(),
                        "the database already has, or had, run {id:?} in workspace {workspace:?}"
                    );
                    self.writes.push(RunWrite::new(run));
                }
            }
            (Item::Chunk(chunk), None) => {
                self.revocations.extend(Revocation::all_in(&chunk).collect::<Result<Vec<_>, _>>()?)
            }
            (_, None) => {}
            (Item::Chunk(chunk), Some(write)) => write.chunks.push(chunk),
            (Item::Record(key, record), Some(write)) => write.records.push((key, record)),
            (Item::Snapshot(name, snapshot), Some(write)) => write.snapshots.push((name, Some(snapshot))),
            (Item::Timer(kind, at_ms), Some(write)) => write.timers.push((kind, Some(at_ms))),
        }
        Ok(())
    }

    async fn load(&mut self) -> Result<()> {
        self.transaction.load(&mut self.writes).await?;
        self.writes = self.writes.pop().map(|current| RunWrite::new(current.after)).into_iter().collect();
        Ok(())
    }
}

fn scan(inspection: &Inspection, progress: Progress, mut each: impl FnMut(&Item) -> Result<()>) -> Result<Totals> {
    let (mut audit, bytes) = (Audit::default(), inspection.bytes()? as f64);
    inspection.scan(|item| {
        audit.take(&item)?;
        progress(audit.totals.bytes as f64 / bytes);
        each(&item)
    })?;
    audit.finish()
}

/// Copies a database to a draft beside `destination`, and checks the copy.
fn checked_copy(database: &Path, destination: &Path, progress: Progress) -> Result<(tempfile::NamedTempFile, Totals)> {
    let inspection = Inspection::open(database)?;
    let draft =
        files::draft_of(destination).with_context(|| format!("cannot write beside {}", destination.display()))?;
    inspection
        .copy_to(draft.path(), |share| progress(share / 2.0))
        .with_context(|| format!("cannot copy {}", database.display()))?;
    drop(inspection);
    let checked = Inspection::open(draft.path()).and_then(|copy| {
        copy.check_file()?;
        scan(&copy, &|share| progress(0.5 + share / 2.0), |_| Ok(()))
    });
    Ok((draft, checked.with_context(|| format!("{} is damaged", database.display()))?))
}

/// Adds to `found` all that can be read.
fn revocations_in(database: &Path, found: &mut BTreeSet<Revocation>) -> Result<()> {
    Inspection::open(database)?.scan_one(&revocations_run(), |item| {
        let Item::Chunk(chunk) = item else { return Ok(()) };
        Revocation::all_in(&chunk)
            .try_for_each(|revocation| revocation.map(|revocation| _ = found.insert(revocation)).map_err(Into::into))
    })
}

async fn commit_with(transaction: Transaction<'_>, revocations: &BTreeSet<Revocation>) -> Result<()> {
    let (mut tx, slot) = Tx::for_run(transaction, &revocations_run(), clock::now_ms()).await?;
    for revocation in revocations {
        tx.append(slot, &revocation.entry()?);
    }
    Ok(tx.commit().await.map(drop)?)
}
