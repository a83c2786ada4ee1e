//! The server's settings. Each has a default, and one that is unknown or bad stops start-up with its name.

use std::{
    net::SocketAddr,
    num::NonZeroU64,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow};
use serde::Deserialize;
use wakeline_protocol::{Error, Limits};

use crate::{decode, files, store::Database};

pub const DEFAULT_DATA_FOLDER: &str = "wakeline-data";
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7420";
const MEMORY: &str = ":memory:";

#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub struct Config {
    pub listen: SocketAddr,
    /// Holds the database and the key file, unless those are set.
    pub data: PathBuf,
    /// A SQLite file, or `:memory:`.
    pub database: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    /// The origins, besides the server's own, whose pages may use cookies.
    pub cookie_origins: Vec<String>,
    /// A closed run is deleted this long after it was closed. Without it, nothing is ever deleted.
    pub retention_ms: Option<NonZeroU64>,
    pub limits: Limits,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: DEFAULT_ADDRESS.parse().expect("the default address is well formed"),
            data: DEFAULT_DATA_FOLDER.into(),
            database: None,
            key_file: None,
            cookie_origins: Vec::new(),
            retention_ms: None,
            limits: Limits::default(),
        }
    }
}

impl Config {
    /// Reads a TOML file. Its paths are relative to the working folder, as on the command line.
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        read_toml(path).with_context(|| format!("cannot use the configuration {}", path.display()))
    }

    pub fn check(&self) -> Result<(), Error> {
        self.limits.check().map_err(|error| error.at("limits"))?;
        let is_origin =
            |text: &String| reqwest::Url::parse(text).is_ok_and(|url| url.origin().ascii_serialization() == *text);
        if let Some(index) = self.cookie_origins.iter().position(|text| !is_origin(text) || text == "null") {
            let error =
                Error::invalid("an origin is a scheme and a host, such as https://app.example.com, and no more");
            return Err(error.at(index.to_string()).at("cookie_origins"));
        }
        if self.database.as_ref().is_some_and(|path| path.to_string_lossy().contains("://")) {
            return Err(Error::invalid("give the path of a SQLite file, or :memory:").at("database"));
        }
        Ok(())
    }

    pub fn database(&self) -> Database {
        match &self.database {
            Some(path) if path.as_os_str() == MEMORY => Database::Memory,
            Some(path) => Database::File(path.clone()),
            None => Database::File(self.data.join("wakeline.db")),
        }
    }
}

/// Reads a file of settings or keys. An error names the line or the key, and never quotes the file: it may hold secrets.
pub(crate) fn read_toml<T: for<'de> Deserialize<'de>>(path: &Path) -> anyhow::Result<T> {
    let text = files::read_text(path)?;
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let line =
            text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|&byte| byte == b'\n').count() + 1;
        anyhow!("line {line}: {}", error.message())
    })?;
    let settings = serde_json::to_value(table)?;
    Ok(decode::strictly(&settings, &settings, None)?)
}
