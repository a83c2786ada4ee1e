//! Putting another database file in place of one that no server is using. The old one is kept, and at no moment is there
//! none: a server that found none would begin an empty journal.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rusqlite::OpenFlags;

use super::{connect, lock, sibling};
use crate::{clock, files};

pub struct Replacement {
    path: PathBuf,
    /// Keeps servers away meanwhile.
    _lock: File,
}

impl Replacement {
    pub fn begin(path: &Path) -> Result<Self> {
        let path = path.canonicalize().unwrap_or(path.into());
        let lock = lock(&path).with_context(|| format!("cannot replace the database {}", path.display()))?;
        Ok(Self { path, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// `new` is a complete, closed and synced database in the same folder. Returns where the old one is now.
    pub fn finish(self, new: &Path) -> Result<Option<PathBuf>> {
        let kept = self.path.exists().then(|| sibling(&self.path, &format!(".replaced-{}", clock::now_ms())));
        if let Some(kept) = &kept {
            // Unless it is damaged, this leaves its log empty.
            _ = connect(&self.path, OpenFlags::SQLITE_OPEN_READ_WRITE)
                .map(|old| old.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)"));
            fs::hard_link(&self.path, kept)
                .with_context(|| format!("cannot keep the old database as {}", kept.display()))?;
        }
        // The old log must never be applied to the new file.
        for suffix in ["-wal", "-shm"] {
            let old = sibling(&self.path, suffix);
            match &kept {
                _ if !old.exists() => {}
                Some(kept) => fs::rename(old, sibling(kept, suffix))?,
                None => fs::remove_file(old)?,
            }
        }
        files::sync_folder_of(&self.path)?;
        fs::rename(new, &self.path)?;
        files::sync_folder_of(&self.path)?;
        Ok(kept)
    }
}
