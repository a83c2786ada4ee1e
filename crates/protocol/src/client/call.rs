//! A request with one answer, written for whichever transport carries it.

use alloc::{
    format,
    string::{String, ToString},
    vec::Vec,
};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Serialize, Serializer};

use super::document::{Document, decoded};
use crate::{
    ClientLimits, Error, Limits, Result, RunId, json,
    requests::{
        Bulk, CheckpointHead, DeleteRun, Deleted, GetSnapshot, Request, RewindBody, RewindRun, Route, SnapshotHead,
    },
    socket::{self, ClientMessage},
};

/// Everything in a URL but the characters that no part of it gives a meaning.
pub const URL_COMPONENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub struct Call {
    pub route: &'static Route,
    pub params: Params,
    pub body: Option<String>,
}

/// Path and query parameters.
#[derive(Clone, Default)]
pub struct Params(Vec<(String, Param)>);

#[derive(Clone, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Param {
    Text(String),
    Number(i64),
}

impl Params {
    pub fn text(self, name: &str, value: &str) -> Self {
        self.with(name, Param::Text(value.into()))
    }

    pub fn number(self, name: &str, value: i64) -> Self {
        self.with(name, Param::Number(value))
    }

    pub fn with(mut self, name: &str, value: Param) -> Self {
        self.set(name, value);
        self
    }

    pub(super) fn set(&mut self, name: &str, value: Param) {
        self.0.push((name.into(), value));
    }

    pub(super) fn get(&self, name: &str) -> Option<&Param> {
        self.0.iter().find(|(other, _)| other == name).map(|(_, value)| value)
    }
}

impl Serialize for Params {
    fn serialize<S: Serializer>(&self, serializer: S) -> core::result::Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

impl Call {
    pub fn new<R: Request>(params: Params, body: Option<String>) -> Self {
        Self { route: R::ROUTE, params, body }
    }

    /// Refuses what could not be sent as meant: a path would lose `..`, and an oversized message would end the socket.
    pub(super) fn check(&self, limits: &ClientLimits) -> Result<()> {
        for name in self.route.path.split('/').filter_map(placeholder) {
            self.id(name).map_err(|error| error.at(name))?;
        }
        self.route.check_body(self.body_bytes(), limits)
    }

    /// Checks that a snapshot is the one that was asked for, and that no state is larger than one can be.
    pub(super) fn check_result(&self, result: &impl Document, bytes: usize, limits: &ClientLimits) -> Result<()> {
        if self.route.bulk == Bulk::State && bytes > limits.snapshot_bytes + Limits::ENVELOPE_BYTES {
            return Err(Error::too_large(format!("the state is larger than {} bytes", limits.snapshot_bytes)));
        }
        if self.route.bulk != Bulk::State || self.route.method != "GET" {
            return Ok(());
        }
        let (CheckpointHead { seq, cursor }, asked) = (decoded(result.decode())?, |name| self.params.get(name));
        let mut is_right = asked("runId") == Some(&Param::Text(cursor.run_id.as_str().into()))
            && !matches!(asked("atLeastSeq"), Some(&Param::Number(least)) if seq.get() < least)
            && cursor.after_seq == seq
            && cursor.generation.is_some()
            && result.field("state").is_some();
        if self.route.name == GetSnapshot::ROUTE.name {
            let SnapshotHead { projection, projection_version, lineage_id, .. } = decoded(result.decode())?;
            is_right &= asked("projection") == Some(&Param::Text(projection))
                && asked("projectionVersion") == Some(&Param::Number(projection_version.into()))
                && asked("lineageId").or(asked("runId")) == Some(&Param::Text(lineage_id));
        }
        if is_right { Ok(()) } else { Err(Error::violation("the state is not the one that was asked for")) }
    }

    /// A rewind or a deletion that is sent again meets the generation that it raised itself. If `refusal` shows just what
    /// this call would have done, returns the answer that was lost.
    pub(super) fn lost_answer(&self, refusal: &Error) -> Option<String> {
        let rewind = refusal.rewind.as_deref()?;
        let is_next = self.params.get("generation") == Some(&Param::Number(i64::from(rewind.generation.0) - 1));
        let is_same_rewind = || self.body == Some(json::text(&RewindBody { after_seq: rewind.after_seq }));
        match (self.route.name, refusal.is_deletion()) {
            (name, true) if is_next && name == DeleteRun::ROUTE.name => {
                Some(json::text(&Deleted { deleted: true, generation: rewind.generation }))
            }
            (name, false) if is_next && name == RewindRun::ROUTE.name && is_same_rewind() => Some(json::text(rewind)),
            _ => None,
        }
    }

    /// The run that this call writes to, if it does.
    pub(super) fn written_run(&self) -> Option<RunId> {
        (self.route.method != "GET").then(|| self.id("runId").ok())?
    }

    pub(super) fn body_bytes(&self) -> usize {
        self.body.as_ref().map_or(0, String::len)
    }

    pub(super) fn path_and_query(&self) -> String {
        let encode = |value: &Param| match value {
            Param::Text(text) => utf8_percent_encode(text, URL_COMPONENT).collect(),
            Param::Number(number) => number.to_string(),
        };
        let mut url = String::new();
        for segment in self.route.path.split('/').skip(1) {
            url.push('/');
            url += &placeholder(segment).and_then(|name| self.params.get(name)).map_or_else(|| segment.into(), encode);
        }
        let mut separator = '?';
        for (name, value) in &self.params.0 {
            if !self.route.path.split('/').any(|segment| placeholder(segment) == Some(name)) {
                url += &format!("{separator}{}={}", utf8_percent_encode(name, URL_COMPONENT), encode(value));
                separator = '&';
            }
        }
        url
    }

    pub(super) fn message(&self, id: u32, branch_capability: Option<String>) -> String {
        let call = socket::Call { id, name: self.route.name, params: Some(&self.params), branch_capability };
        json::text(&ClientMessage::Call(call)) + self.body.as_deref().unwrap_or("")
    }

    fn id(&self, name: &str) -> Result<RunId> {
        match self.params.get(name) {
            Some(Param::Text(text)) => RunId::new(text),
            _ => Err(Error::invalid("an id is a string")),
        }
    }
}

fn placeholder(segment: &str) -> Option<&str> {
    segment.strip_prefix('{')?.strip_suffix('}')
}
