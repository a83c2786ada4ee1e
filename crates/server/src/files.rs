//! Files that only their owner may read: the journal, and the keys that open it.

use std::{
    fs::{self, DirBuilder, File, OpenOptions},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;
use tempfile::NamedTempFile;

/// Opens a file for writing, and creates it if need be.
pub fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true);
    options
}

/// Creates the data folder if there is none, so that Git leaves it out.
pub fn create_data_folder(path: &Path) -> anyhow::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    let created = builder.recursive(true).create(path).and_then(|()| fs::write(path.join(".gitignore"), "*\n"));
    created
        .and_then(|()| sync_folder_of(path))
        .with_context(|| format!("cannot create the data folder {}", path.display()))
}

/// Replaces a file whole and durably: after a crash it is the old one or the new.
pub fn replace(path: &Path, contents: &str) -> io::Result<()> {
    let mut file = draft_of(path)?;
    file.write_all(contents.as_bytes())?;
    publish(file, path)
}

/// An empty file beside `path`. It goes again unless it is published.
pub fn draft_of(path: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().prefix(".wakeline-draft-").tempfile_in(folder_of(path))
}

pub fn publish(draft: NamedTempFile, path: &Path) -> io::Result<()> {
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    sync_folder_of(path)
}

/// Reads text as editors save it: in UTF-8, or in what its byte-order mark names.
pub fn text_reader(source: impl io::Read) -> impl io::Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

pub fn read_text(path: &Path) -> io::Result<String> {
    io::read_to_string(text_reader(File::open(path)?))
}

/// The file whose name is this one's and then `suffix`.
pub fn sibling(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder_of(path))?.sync_all() } else { Ok(()) }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
