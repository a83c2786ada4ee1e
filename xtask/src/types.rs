//! The TypeScript declarations of the wire types, from the Rust ones.

use ts_rs::{Config, TS};
use wakeline_protocol::{capability::Access, client, requests::*, *};

macro_rules! declarations {
    ($($type:ty),* $(,)?) => {
        pub fn declarations() -> String {
            // No number on the wire is too large for a JavaScript number.
            let config = Config::new().with_large_int("number");
            [$(format!("{}export {}\n\n", <$type>::docs().unwrap_or_default(), <$type>::decl(&config))),*].concat()
        }
    };
}

declarations! {
    RunId, Seq, Generation, Error, Code, Rewind, ClientLimits, Access,
    NewEntry, Entry, Cursor, Scope, Types, PageHead, RunInfo,
    Append, Appended, AppendStatus, ReadRun, ReadBody, ListRuns, Order, RunList, WatchRuns, RunChanges,
    RunRefusal, Resync, Origin, CloseBody, Outcome, LeaseBody, Leased, Deleted, Compacted,
    SnapshotBody, CheckpointBody, Stored, GetSnapshot, SnapshotHead, CheckpointHead, client::Producing, client::Leasing,
    MintBody, Minted, Revoked, Info, CookieSet,
    client::Following, client::Progress, client::Status, client::State, client::Transport,
}
