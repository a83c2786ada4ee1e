//! Every limit, with its default. Each field is a setting under `[limits]`.

use alloc::format;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const MIB: usize = 1 << 20;

macro_rules! limits {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $default:expr,)*) => {
        #[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
        #[serde(default)]
        pub struct Limits {
            $($(#[$doc])* pub $name: $type,)*
        }

        impl Default for Limits {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        impl Limits {
            /// Each limit's name and value.
            pub fn settings(&self) -> impl Iterator<Item = (&'static str, u64)> {
                [$((stringify!($name), self.$name as u64),)*].into_iter()
            }
        }
    };
}

limits! {
    /// One entry, as sent.
    entry_bytes: usize = MIB,
    /// Levels of nesting in a payload or its `meta`.
    payload_depth: usize = 256,
    append_entries: usize = 10_000,
    append_bytes: usize = 16 * MIB,
    /// The state of a snapshot or a checkpoint, as sent.
    snapshot_bytes: usize = 64 * MIB,
    /// Snapshots of one run, with its checkpoint.
    run_snapshots: usize = 1024,
    /// The longest lease.
    lease_ms: u32 = 86_400_000,
    /// Any other body.
    request_bytes: usize = 8 * MIB,
    /// Bodies being received and appends waiting for their commit, on the whole server.
    pending_bytes: usize = 256 * MIB,
    /// The largest `limit` of a page, a frame or a listing.
    page_entries: usize = 1024,
    default_page_entries: usize = 256,
    page_bytes: usize = 2 * MIB,
    /// What a page or frame may look through for entries that match `types`.
    scan_bytes: usize = 8 * MIB,
    filter_types: usize = 64,
    scope_runs: usize = 10_000,
    wait_ms: u32 = 30_000,
    credit_frames: usize = 4096,
    default_credit_frames: usize = 256,
    /// On one WebSocket.
    subscriptions: usize = 1024,
    /// Unanswered on one WebSocket.
    calls: usize = 1024,
    /// Sent and not consumed on one WebSocket.
    unconsumed_bytes: usize = 8 * MIB,
    connections: usize = 50_000,
    /// Recent entries that the server keeps in memory for followers.
    cache_bytes: usize = 64 * MIB,
    /// From opening a WebSocket to its `hello`.
    hello_ms: u32 = 5_000,
    /// To send a request's head, or to leave a connection idle between requests. A body gets this much beyond its size's due.
    request_ms: u32 = 15_000,
    /// The slowest that a body may arrive.
    slowest_bytes_per_second: usize = 4096,
    heartbeat_ms: u32 = 10_000,
    /// How long either end of a stream goes without a sign of the other before it gives up.
    silence_ms: u32 = 35_000,
}

impl Limits {
    /// Room for what the server adds to an entry, and for the head of the frame around it.
    pub const ENVELOPE_BYTES: usize = 4096;

    /// Refuses limits that contradict each other. The error's path is the setting's name.
    pub fn check(&self) -> Result<()> {
        if let Some((name, _)) = self.settings().find(|&(_, value)| value == 0 || value > 1 << 31) {
            return Err(Error::invalid("must be from 1 to 2147483648").at(name));
        }
        let floors = [
            ("page_bytes", self.page_bytes, self.entry_bytes + Self::ENVELOPE_BYTES, "entry_bytes + 4096"),
            ("append_bytes", self.append_bytes, self.entry_bytes + 2, "entry_bytes + 2"),
            (
                "pending_bytes",
                self.pending_bytes,
                self.append_bytes.max(self.request_bytes).max(self.snapshot_bytes + Self::ENVELOPE_BYTES),
                "the largest body",
            ),
            ("unconsumed_bytes", self.unconsumed_bytes, 2 * self.page_bytes, "twice page_bytes"),
            ("page_entries", self.page_entries, self.default_page_entries, "default_page_entries"),
            ("credit_frames", self.credit_frames, self.default_credit_frames, "default_credit_frames"),
            ("calls", self.calls, crate::requests::Bulk::Page.weight(), "the weight of one read"),
            ("silence_ms", self.silence_ms as usize, 2 * self.heartbeat_ms as usize, "twice heartbeat_ms"),
        ];
        match floors.into_iter().find(|&(_, value, floor, _)| value < floor) {
            Some((name, _, floor, why)) => Err(Error::invalid(format!("must be at least {floor} ({why})")).at(name)),
            None => Ok(()),
        }
    }

    pub fn for_clients(&self) -> ClientLimits {
        ClientLimits {
            entry_bytes: self.entry_bytes,
            payload_depth: self.payload_depth,
            append_entries: self.append_entries,
            append_bytes: self.append_bytes,
            snapshot_bytes: self.snapshot_bytes,
            request_bytes: self.request_bytes,
            page_entries: self.page_entries,
            page_bytes: self.page_bytes,
            wait_ms: self.wait_ms,
            credit_frames: self.default_credit_frames,
            calls: self.calls,
            silence_ms: self.silence_ms,
        }
    }
}

/// The limits that a client keeps to. The server tells it on connecting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(rename = "Limits"))]
#[serde(rename_all = "camelCase")]
pub struct ClientLimits {
    pub entry_bytes: usize,
    pub payload_depth: usize,
    pub append_entries: usize,
    pub append_bytes: usize,
    pub snapshot_bytes: usize,
    pub request_bytes: usize,
    pub page_entries: usize,
    pub page_bytes: usize,
    pub wait_ms: u32,
    /// The credit of a subscription that names none.
    pub credit_frames: usize,
    pub calls: usize,
    pub silence_ms: u32,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_that_contradicts_another_is_named() {
        assert_eq!(Limits::default().check(), Ok(()));
        let path = |limits: Limits| limits.check().unwrap_err().path.unwrap();
        assert_eq!(path(Limits { entry_bytes: 2 * MIB, ..Limits::default() }), "page_bytes");
        assert_eq!(path(Limits { wait_ms: 0, ..Limits::default() }), "wait_ms");
    }
}
