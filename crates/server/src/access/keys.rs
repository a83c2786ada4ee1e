//! Where signing keys come from: the environment, or a key file that is generated on first use.

use std::{
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, anyhow, bail, ensure};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, Serializer};
use wakeline_protocol::capability::{DEFAULT_KEY_ID, Key, Keyring, Keyrings};

use crate::{Config, config::read_toml, files, random};

const FORMAT: u32 = 1;

/// Keys from the environment sign. A key file's then count only if the configuration names the file, so that replacing a
/// leaked key through the environment really replaces it.
pub struct KeySource {
    workspace: Option<Key>,
    branch: Option<Key>,
    file: Option<PathBuf>,
}

/// Changes whenever the key file does.
pub type Fingerprint = Option<(SystemTime, u64)>;

impl KeySource {
    /// Reads the environment, and generates the key file if it is needed and missing.
    pub fn open(config: &Config) -> anyhow::Result<Self> {
        let source = Self::existing(config)?;
        if let Some(path) = source.file.as_ref().filter(|path| config.key_file.is_none() && !path.exists()) {
            files::create_data_folder(&config.data)?;
            KeyFile::update(path, |_| Ok(()))?;
        }
        Ok(source)
    }

    /// Reads the environment, and creates nothing.
    pub fn existing(config: &Config) -> anyhow::Result<Self> {
        let workspace = from_environment("WAKELINE_SECRET", "WAKELINE_KEY_ID")?;
        let branch = from_environment("WAKELINE_BRANCH_SECRET", "WAKELINE_BRANCH_KEY_ID")?.or(workspace.clone());
        let file = (config.key_file.is_some() || workspace.is_none()).then(|| KeyFile::path(config));
        Ok(Self { workspace, branch, file })
    }

    #[cfg(test)]
    pub fn of(key: Key) -> Self {
        Self { workspace: Some(key.clone()), branch: Some(key), file: None }
    }

    pub fn is_missing(&self) -> bool {
        self.file.as_ref().is_some_and(|path| !path.exists())
    }

    pub fn fingerprint(&self) -> Fingerprint {
        let metadata = self.file.as_ref()?.metadata().ok()?;
        Some((metadata.modified().ok()?, metadata.len()))
    }

    pub fn load(&self) -> anyhow::Result<Keyrings> {
        let file = self.file.as_deref().map(KeyFile::read).transpose()?.unwrap_or_default();
        let keyring = |own: &Option<Key>, stored: &[StoredKey], name: &str| -> anyhow::Result<Keyring> {
            let stored = stored.iter().map(|key| Key::new(&key.id, &key.secret));
            let stored = stored
                .collect::<Result<Vec<_>, _>>()
                .with_context(|| format!("a {name} key in the key file is bad"))?;
            let mut keys = own.iter().cloned().chain(stored);
            let active = keys.next().with_context(|| format!("the key file has no {name} key"))?;
            Ok(Keyring { active, retired: keys.collect() })
        };
        Ok(Keyrings {
            workspace: keyring(&self.workspace, &file.workspace, "workspace")?,
            branch: keyring(&self.branch, &file.branch, "branch")?,
        })
    }
}

fn from_environment(secret_name: &str, id_name: &str) -> anyhow::Result<Option<Key>> {
    let read = |name| {
        std::env::var_os(name).map(|value| value.into_string().map_err(|_| anyhow!("{name} is not UTF-8"))).transpose()
    };
    match (read(secret_name)?, read(id_name)?) {
        (None, None) => Ok(None),
        (None, Some(_)) => bail!("{id_name} is set without {secret_name}"),
        (Some(secret), id) => {
            Key::new(id.as_deref().unwrap_or(DEFAULT_KEY_ID), &secret.into()).map(Some).map_err(|error| {
                anyhow!(
                    "{}: {}",
                    if error.path.as_deref() == Some("secret") { secret_name } else { id_name },
                    error.message
                )
            })
        }
    }
}

/// In each keyring the first key signs, and the rest are retired.
#[derive(Default, Serialize, Deserialize)]
pub struct KeyFile {
    format: u32,
    pub workspace: Vec<StoredKey>,
    pub branch: Vec<StoredKey>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredKey {
    pub id: String,
    #[serde(serialize_with = "exposed")]
    secret: SecretString,
}

impl KeyFile {
    pub fn path(config: &Config) -> PathBuf {
        config.key_file.clone().unwrap_or_else(|| config.data.join("keys.toml"))
    }

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let read = || {
            // A newer format may have other fields, and should be refused for what it is.
            let format =
                read_toml::<serde_json::Value>(path)?["format"].as_u64().context("format: expected a whole number")?;
            ensure!(format == u64::from(FORMAT), "it is in format {format}; this Wakeline reads format {FORMAT}");
            read_toml(path)
        };
        read().with_context(|| format!("cannot use the key file {}", path.display()))
    }

    /// Changes the file, one process at a time. A file that is missing begins with a key in each keyring.
    pub fn update(path: &Path, change: impl FnOnce(&mut Self) -> anyhow::Result<()>) -> anyhow::Result<Self> {
        let context = || format!("cannot write the key file {}", path.display());
        let lock = files::private().open(files::sibling(path, "-lock")).with_context(context)?;
        lock.lock().with_context(context)?;
        let mut file = if path.exists() { Self::read(path)? } else { Self { format: FORMAT, ..Self::default() } };
        if !path.exists() {
            file.rotate();
        }
        change(&mut file)?;
        files::replace(path, &toml::to_string(&file)?).with_context(context)?;
        Ok(file)
    }

    /// Gives each keyring a new active key.
    pub fn rotate(&mut self) {
        for keyring in [&mut self.workspace, &mut self.branch] {
            let id = format!("{:08x}", u32::from_le_bytes(random::bytes()));
            keyring.insert(0, StoredKey { id, secret: BASE64.encode(random::bytes::<32>()).into() });
        }
    }

    pub fn remove(&mut self, id: &str) -> anyhow::Result<()> {
        let mut keyrings = [&mut self.workspace, &mut self.branch].into_iter();
        match keyrings.find_map(|keyring| Some((keyring.iter().position(|key| key.id == id)?, keyring))) {
            None => bail!("there is no key {id:?}; `wakeline keys list` shows them"),
            Some((0, _)) => bail!("key {id:?} is the active one; run `wakeline keys rotate` first"),
            Some((index, keyring)) => keyring.remove(index),
        };
        Ok(())
    }
}

fn exposed<S: Serializer>(secret: &SecretString, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(secret.expose_secret())
}
