//! `wakeline mint` and `wakeline keys`: what holding the server's keys allows, without a running server.

use std::{
    io::{Write, stdout},
    time::Duration,
};

use anyhow::ensure;
use clap::{
    Args, Subcommand,
    builder::{PossibleValuesParser, TypedValueParser},
};
use wakeline_protocol::{Grant, RunId, WorkspaceId, capability::Access, requests::MintBody};

use super::{Home, terminal};
use crate::{
    access::{KeyFile, KeySource},
    clock, files, random,
};

#[derive(Args)]
#[command(after_help = "With no --prefix, --run or --branch, the capability opens the whole workspace.")]
pub struct Mint {
    /// What it allows; each level includes those before it
    #[arg(long, value_parser = PossibleValuesParser::new(["read", "steer", "write"]).try_map(|name| Access::parse(&name).ok_or("unknown")))]
    access: Access,
    /// How long it lasts, such as 90s, 1h or 7d
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = humantime::parse_duration)]
    ttl: Duration,
    /// The tenant that it belongs to
    #[arg(long, value_name = "ID", default_value = WorkspaceId::DEFAULT, value_parser = WorkspaceId::new)]
    workspace: WorkspaceId,
    /// Open only the runs whose ids start with this
    #[arg(long, group = "subject")]
    prefix: Option<String>,
    /// Open only this run
    #[arg(long, value_name = "ID", group = "subject", value_parser = RunId::new)]
    run: Option<RunId>,
    /// Open only this branch
    #[arg(long, value_name = "ID", group = "subject")]
    branch: Option<String>,
    /// Who will hold it, as your application knows them
    #[arg(long, value_name = "ID")]
    actor: Option<String>,
    /// Print JSON, with the id that revokes it and its expiry
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    home: Home,
}

impl Mint {
    pub fn run(self) -> anyhow::Result<()> {
        let keyrings = KeySource::open(&self.home.config()?)?.load()?;
        let Self { access, prefix, run: run_id, branch: branch_id, actor, .. } = self;
        let ttl_ms = self.ttl.as_millis().try_into().unwrap_or(u64::MAX);
        let request = MintBody { access, ttl_ms, prefix, run_id, branch_id, actor };
        let minted = Grant::owner(self.workspace).mint(&keyrings, &request, clock::now_ms(), random::bytes())?;
        Ok(writeln!(stdout(), "{}", if self.json { serde_json::to_string(&minted)? } else { minted.capability })?)
    }
}

#[derive(Args)]
#[command(after_help = "A running server takes up a change within a second.")]
pub struct Keys {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    home: Home,
}

#[derive(Subcommand)]
enum Action {
    /// Show each key's keyring, id and standing, and never its secret
    List,
    /// Sign with new keys from now on; what the old ones signed stays valid
    Rotate,
    /// Drop a retired key; every capability that it signed stops working
    Remove {
        /// The key's id, from `wakeline keys list`
        id: String,
    },
}

impl Keys {
    pub fn run(self) -> anyhow::Result<()> {
        let config = self.home.config()?;
        let path = KeyFile::path(&config);
        let is_used = config.key_file.is_some() || std::env::var_os("WAKELINE_SECRET").is_none();
        ensure!(
            is_used,
            "WAKELINE_SECRET is set, so no key file is in use; unset it, or name one as key_file in the configuration"
        );
        let file = match self.action {
            Action::List => KeyFile::read(&path)?,
            Action::Remove { id } => {
                KeyFile::read(&path).and_then(|_| KeyFile::update(&path, |file| file.remove(&id)))?
            }
            Action::Rotate => {
                if config.key_file.is_none() {
                    files::create_data_folder(&config.data)?;
                }
                let has_keys = path.exists();
                KeyFile::update(&path, |file| {
                    if has_keys {
                        file.rotate();
                    }
                    Ok(())
                })?
            }
        };
        for (keyring, keys) in [("workspace", &file.workspace), ("branch", &file.branch)] {
            for (index, key) in keys.iter().enumerate() {
                let standing = if index == 0 { "active" } else { "retired" };
                writeln!(stdout(), "{keyring:<9}  {}  {standing}", terminal::plain(&key.id))?;
            }
        }
        Ok(())
    }
}
