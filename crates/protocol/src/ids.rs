//! Ids and numbers. A value of one of these types has been checked, however it was made.

use alloc::{format, string::String, sync::Arc};
use core::fmt;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The largest whole number that JavaScript holds exactly. No number on the wire is larger.
pub const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

const MAX_ID_BYTES: usize = 256;
const RESERVED_IDS: &str = "wakeline/";
const RESERVED_EVENT_TYPES: &str = "wakeline.";
const BRANCH_RUNS: &str = "wakeline/branch/";

/// Names a run within a workspace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(try_from = "String")]
pub struct RunId(Arc<str>);

impl RunId {
    pub fn new(text: &str) -> Result<Self> {
        // A branch's id may use the whole length, so its run's id is longer than others.
        check_id(text.strip_prefix(BRANCH_RUNS).unwrap_or(text))?;
        Ok(Self(text.into()))
    }

    pub fn of_branch(branch_id: &str) -> Result<Self> {
        Self::new(&format!("{BRANCH_RUNS}{branch_id}"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether only the server writes this run.
    pub fn is_reserved(&self) -> bool {
        self.0.starts_with(RESERVED_IDS)
    }

    pub fn branch_id(&self) -> Option<&str> {
        self.0.strip_prefix(BRANCH_RUNS)
    }

    pub fn check_ordinary(&self) -> Result<()> {
        if self.is_reserved() { Err(Error::invalid("runs under wakeline/ belong to the server")) } else { Ok(()) }
    }
}

impl TryFrom<String> for RunId {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Self::new(&text)
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Names a tenant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WorkspaceId(Arc<str>);

impl WorkspaceId {
    pub const DEFAULT: &str = "default";

    pub fn new(text: &str) -> Result<Self> {
        check_id(text)?;
        Ok(Self(text.into()))
    }

    /// Holds the server's own runs. Its name is not a legal id, so no capability can open it.
    pub fn system() -> Self {
        Self("".into())
    }

    /// A workspace as a database or an export names it, which may be the server's own.
    pub fn stored(text: &str) -> Result<Self> {
        if text.is_empty() { Ok(Self::system()) } else { Self::new(text) }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// An entry's position in its run, from 0. [`Seq::START`] is the position before the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(try_from = "i64")]
pub struct Seq(i64);

impl Seq {
    pub const START: Self = Self(-1);
    /// Past every entry.
    pub const END: Self = Self(MAX_SAFE_INTEGER as i64);

    pub const fn get(self) -> i64 {
        self.0
    }

    pub const fn next(self) -> Self {
        self.plus(1)
    }

    pub const fn plus(self, count: usize) -> Self {
        Self(self.0 + count as i64)
    }

    pub const fn minus(self, count: usize) -> Self {
        let seq = self.0.saturating_sub_unsigned(count as u64);
        if seq < 0 { Self::START } else { Self(seq) }
    }

    /// How many entries come after `earlier`, through this one.
    pub fn since(self, earlier: Self) -> usize {
        usize::try_from((self.0 - earlier.0).max(0)).unwrap_or(usize::MAX)
    }
}

impl Default for Seq {
    fn default() -> Self {
        Self::START
    }
}

impl TryFrom<i64> for Seq {
    type Error = Error;

    fn try_from(number: i64) -> Result<Self> {
        if (-1..=MAX_SAFE_INTEGER as i64).contains(&number) {
            Ok(Self(number))
        } else {
            Err(Error::invalid("a sequence number is a whole number from -1 to 2^53 - 1"))
        }
    }
}

impl fmt::Display for Seq {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Tells apart the histories that one run id has had, from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
pub struct Generation(pub u32);

/// Checks the rule that every kind of id shares.
pub fn check_id(text: &str) -> Result<()> {
    if text.is_empty() || text.len() > MAX_ID_BYTES {
        Err(Error::invalid("an id is 1 to 256 bytes long"))
    } else if text.chars().any(char::is_control) {
        Err(Error::invalid("an id has no control characters"))
    } else if text == "." || text == ".." {
        Err(Error::invalid("an id is not . or .."))
    } else {
        Ok(())
    }
}

/// Checks an event type that a producer chose.
pub fn check_event_type(text: &str) -> Result<()> {
    if text.starts_with(RESERVED_EVENT_TYPES) {
        return Err(Error::invalid("event types under wakeline. belong to the server"));
    }
    check_id(text)
}

/// Checks a source id that a producer chose.
pub fn check_source_id(text: &str) -> Result<()> {
    if text.starts_with(RESERVED_IDS) {
        return Err(Error::invalid("source ids under wakeline/ belong to the server"));
    }
    check_id(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_measured_in_bytes_and_may_use_any_script() {
        for legal in ["a", "a/b c%2F", "...", "実行", &"é".repeat(128)] {
            assert!(check_id(legal).is_ok(), "{legal}");
        }
        for illegal in ["", ".", "..", "a\n", "a\0", "a\u{7f}", "a\u{85}", &"é".repeat(129)] {
            assert!(check_id(illegal).is_err(), "{illegal:?}");
        }
    }

    #[test]
    fn the_longest_branch_id_has_a_run() {
        let branch_id = "b".repeat(256);
        assert_eq!(RunId::of_branch(&branch_id).unwrap().branch_id(), Some(branch_id.as_str()));
        assert!(RunId::of_branch(&"b".repeat(257)).is_err());
    }
}
