//! `wakeline check`, `backup`, `restore`, `export` and `import`, which work on the database itself and call no server.

use std::{
    fs::{self, File},
    io::{self, BufReader, BufWriter, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{Home, terminal::note};
use crate::{
    Config, files,
    keep::{self, Restored, Totals},
    store::{self, Database},
};

const STEPS: u64 = 1000;
const BUFFER_BYTES: usize = 256 << 10;

#[derive(Subcommand)]
pub enum Keep {
    /// Verify the database: its pages, every checksum, and that no run has a hole
    Check(Place),
    /// Copy the database to a file, also while its server runs
    #[command(after_help = "The keys are not in a backup. Keep a copy of the key file apart.")]
    Backup {
        /// Where to write it
        file: PathBuf,
        /// Replace FILE if it exists
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        place: Place,
    },
    /// Put a backup in place of the database, whose server must be stopped
    #[command(after_help = "The database that it replaces is kept beside it, and its revocations stay in force.")]
    Restore {
        /// A file from `wakeline backup`
        file: PathBuf,
        #[command(flatten)]
        place: Place,
    },
    /// Write everything in the database as JSON Lines, also while its server runs
    Export {
        /// Where to write it [default: standard output]
        file: Option<PathBuf>,
        /// Replace FILE if it exists
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        place: Place,
    },
    /// Add an export's runs to a database, whose server must be stopped
    #[command(after_help = "Either all of the export is added, or none. The database may have none of its run ids.")]
    Import {
        /// A file from `wakeline export` [default: standard input]
        file: Option<PathBuf>,
        #[command(flatten)]
        place: Place,
    },
}

#[derive(Args)]
pub struct Place {
    /// The SQLite file [default: DIR/wakeline.db]
    #[arg(long, value_name = "PATH")]
    database: Option<PathBuf>,
    #[command(flatten)]
    home: Home,
}

impl Place {
    fn path(&self, may_create: bool) -> Result<PathBuf> {
        let config = self.home.config()?;
        let config = Config { database: self.database.clone().or(config.database), ..config };
        config.check()?;
        if may_create && config.database.is_none() {
            files::create_data_folder(&config.data)?;
        }
        let Database::File(path) = config.database() else { bail!("a database in memory is only its server's") };
        Ok(path)
    }
}

impl Keep {
    pub async fn run(self) -> Result<()> {
        // It shows only on a terminal.
        let style = ProgressStyle::with_template("{wide_bar} {percent:>3}% {eta}")?;
        let bar = ProgressBar::new(STEPS).with_style(style).with_finish(ProgressFinish::AndClear);
        let progress = &|share: f64| bar.set_position((share * STEPS as f64) as u64);
        let (done, totals) = match self {
            Self::Check(place) => ("ok:", keep::check(&place.path(false)?, progress)?),
            Self::Backup { file, force, place } => {
                let database = place.path(false)?;
                check_destination(&file, &database, force)?;
                ("backed up", keep::backup(&database, &file, progress)?)
            }
            Self::Restore { file, place } => {
                let restored =
                    keep::restore(&place.path(true)?, &file, progress).await.context("nothing was restored")?;
                bar.suspend(|| tell(&restored));
                ("restored", restored.totals)
            }
            Self::Export { file, force, place } => {
                let database = place.path(false)?;
                let Some(file) = named(file) else {
                    return keep::export(&database, BufWriter::with_capacity(BUFFER_BYTES, io::stdout()), progress)
                        .map(drop);
                };
                check_destination(&file, &database, force)?;
                let context = || format!("cannot write {}", file.display());
                let draft = files::draft_of(&file).with_context(context)?;
                let totals =
                    keep::export(&database, BufWriter::with_capacity(BUFFER_BYTES, draft.as_file()), progress)?;
                files::publish(draft, &file).with_context(context)?;
                ("exported", totals)
            }
            Self::Import { file, place } => {
                let file = named(file)
                    .map(|path| File::open(&path).with_context(|| format!("cannot read {}", path.display())))
                    .transpose()?;
                match &file {
                    Some(file) => bar.set_length(file.metadata()?.len()),
                    None => bar.set_style(ProgressStyle::with_template("{spinner} {bytes}")?),
                }
                let source =
                    bar.wrap_read(file.map_or_else(|| Box::new(io::stdin()) as Box<dyn Read>, |file| Box::new(file)));
                ("imported", import(&place.path(true)?, source).await.context("nothing was imported")?)
            }
        };
        bar.finish_and_clear();
        let Totals { runs, entries, .. } = totals;
        let (runs, entries) = (super::counted(runs, "run", "runs"), super::counted(entries, "entry", "entries"));
        Ok(writeln!(io::stdout(), "{done} {runs}, {entries}")?)
    }
}

async fn import(path: &Path, source: impl Read) -> Result<Totals> {
    let is_new = !path.exists();
    let (mut writer, _) = store::open(&Database::File(path.into()))?;
    let outcome = keep::import(&mut writer, BufReader::with_capacity(BUFFER_BYTES, files::text_reader(source))).await;
    // If this fails, what was committed is in the log.
    _ = writer.close().await;
    if is_new && outcome.is_err() {
        store::remove_side_files(path);
        fs::remove_file(path)?;
    }
    outcome
}

fn named(file: Option<PathBuf>) -> Option<PathBuf> {
    file.filter(|path| path.as_os_str() != "-")
}

fn check_destination(file: &Path, database: &Path, force: bool) -> Result<()> {
    let (Ok(file), Ok(database)) = (file.canonicalize(), database.canonicalize()) else { return Ok(()) };
    let is_its_own = ["", "-wal", "-shm", "-lock"].iter().any(|suffix| files::sibling(&database, suffix) == file);
    ensure!(!is_its_own, "{} is part of the database itself", file.display());
    ensure!(file.is_file(), "{} is not an ordinary file", file.display());
    ensure!(force, "{} exists; --force replaces it", file.display());
    Ok(())
}

fn tell(Restored { kept, revocations: (carried, unreadable), .. }: &Restored) {
    if let Some(kept) = kept {
        note(format_args!(
            "the replaced database is kept as {}; {carried} later revocations were carried over",
            kept.display()
        ));
    }
    if let Some(cause) = unreadable {
        note(format_args!(
            "it may have had more revocations, so consider `wakeline keys rotate` and `keys remove`: {cause:#}"
        ));
    }
}
