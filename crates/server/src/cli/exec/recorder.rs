//! The journal's side of `exec`. Whatever goes wrong here is said once, and never stops the command.

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use serde::{Deserialize, Serialize};
use serde_json::value::to_raw_value;
use tokio::time::{Instant, sleep_until};
use wakeline_protocol::{
    NewEntry, RunId,
    capability::Access,
    client::{Call, Document, Params},
    json,
    requests::{Mint, MintBody, Minted},
};

use super::lines::Piece;
use crate::cli::{
    link,
    remote::{Output, Remote},
    terminal::note,
};

/// Output that waits for the server. Only when this is full does the command have to wait too.
const BUFFER_BYTES: usize = 64 << 20;
const LINK_TTL_MS: u64 = 7 * 24 * 3_600_000;
/// A command that prints its environment must not hand these to everyone who has the link.
const SECRET_VARIABLES: [&str; 3] = ["WAKELINE_CAPABILITY", "WAKELINE_SECRET", "WAKELINE_BRANCH_SECRET"];
const SHORTEST_SECRET_BYTES: usize = 32;

/// The `meta` of an output entry that is not simply a line of text.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Meta {
    /// No line feed follows: the stream's next entry goes on with the same line.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    /// The exact bytes, where they are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    base64: Option<String>,
}

pub struct Recorder {
    remote: Remote,
    run_id: RunId,
    /// `None` once recording has been given up.
    producer: Option<u32>,
    minting: Option<u32>,
    unconfirmed: usize,
    /// When the server last showed that it is there.
    progress_at: Instant,
    secrets: Vec<String>,
}

impl Recorder {
    pub fn start(mut remote: Remote, run_id: RunId) -> anyhow::Result<Self> {
        remote.tells_of_outages = true;
        let producer = Some(remote.client.producer(run_id.clone(), BUFFER_BYTES)?);
        let request = MintBody::new(Access::Read, LINK_TTL_MS, Some(run_id.clone()));
        let minting = match remote.mint_locally(&request).transpose()? {
            Some(capability) => {
                announce(&remote, &run_id, &capability);
                None
            }
            None => Some(remote.client.call(Call::new::<Mint>(Params::default(), Some(json::text(&request))), None)?),
        };
        let secrets = SECRET_VARIABLES.iter().filter_map(|name| Some(std::env::var(name).ok()?.trim().to_owned()));
        let secrets = secrets.filter(|secret| secret.len() >= SHORTEST_SECRET_BYTES).collect();
        Ok(Self { remote, run_id, producer, minting, unconfirmed: 0, progress_at: Instant::now(), secrets })
    }

    pub fn has_room(&self) -> bool {
        self.producer.is_none_or(|job| self.remote.client.has_room(job))
    }

    pub fn is_finished(&self) -> bool {
        self.unconfirmed == 0 && self.minting.is_none()
    }

    pub fn record_output(&mut self, event_type: &str, Piece { mut bytes, is_partial }: Piece) {
        for secret in &self.secrets {
            while let Some(at) = memchr::memmem::find(&bytes, secret.as_bytes()) {
                bytes.splice(at..at + secret.len(), *b"[redacted]");
            }
        }
        let base64 = str::from_utf8(&bytes).is_err().then(|| BASE64.encode(&bytes));
        let meta = (is_partial || base64.is_some()).then_some(Meta { partial: is_partial, base64 });
        self.record(event_type, &String::from_utf8_lossy(&bytes), meta);
    }

    pub fn record(&mut self, event_type: &str, payload: &impl Serialize, meta: Option<Meta>) {
        let Some(job) = self.producer else { return };
        let (payload, meta) = (to_raw_value(payload).ok(), meta.and_then(|meta| to_raw_value(&meta).ok()));
        let text = json::text(&NewEntry { event_type, payload: payload.as_deref(), meta: meta.as_deref() });
        if self.unconfirmed == 0 {
            self.progress_at = Instant::now();
        }
        match self.remote.client.write(job, event_type, text) {
            Ok(()) => self.unconfirmed += 1,
            Err(error) => self.give_up(&self.remote.explain(error)),
        }
    }

    /// Starts the wait for the server afresh.
    pub fn renew_patience(&mut self) {
        self.progress_at = Instant::now();
    }

    /// Deals with the next thing that the server says. While the command is held up, that has to come in time.
    pub async fn advance(&mut self, is_holding_up: bool) {
        let deadline = self.progress_at + self.remote.patience;
        let output = tokio::select! {
            biased;
            output = self.remote.next() => output,
            () = sleep_until(deadline), if is_holding_up => return self.give_up(&self.remote.gave_up()),
        };
        self.progress_at = Instant::now();
        match output {
            Output::Acknowledged { entries, .. } => self.unconfirmed -= entries.min(self.unconfirmed),
            Output::Answered { result, .. } => {
                self.minting = None;
                result.decode().inspect(|minted: &Minted| announce(&self.remote, &self.run_id, &minted.capability));
            }
            Output::Failed { job, error } if self.minting == Some(job) => {
                self.minting = None;
                note(format_args!("cannot make a link: {:#}", self.remote.explain(error)));
            }
            Output::Failed { error, .. } => self.give_up(&self.remote.explain(error)),
            _ => {}
        }
    }

    pub fn give_up(&mut self, cause: &anyhow::Error) {
        for job in self.producer.take().into_iter().chain(self.minting.take()) {
            self.remote.client.cancel(job);
        }
        let lost = std::mem::take(&mut self.unconfirmed);
        note(format_args!(
            "{cause:#}\nthe run is incomplete: {lost} entries were not confirmed, and no more are recorded"
        ));
    }
}

fn announce(remote: &Remote, run_id: &RunId, capability: &str) {
    note(format_args!("watch at {}", link(&remote.url, run_id, capability)));
}
