//! The journal's side of `exec`. Once the command has started, whatever goes wrong here is said once, and never stops it.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::bail;
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use serde::{Deserialize, Serialize};
use serde_json::value::to_raw_value;
use tokio::time::{Instant, sleep_until, timeout_at};
use wakeline_protocol::{
    Code, NewEntry, RunId,
    capability::Access,
    client::{Call, Document, Leasing, Params, Producing},
    json,
    requests::{CloseBody, Mint, MintBody, Minted, Outcome},
};

use super::lines::Piece;
use crate::{
    cli::{
        link,
        remote::{Output, Remote},
        terminal::note,
    },
    clock,
};

/// Output that waits for the server. Only when this is full does the command have to wait too.
const BUFFER_BYTES: usize = 64 << 20;
const LINK_TTL_MS: u64 = 7 * 24 * 3_600_000;
/// A link that is shorter than it should be by less than this is not worth a word.
const LINK_SLACK_MS: u64 = 3_600_000;
/// The longest that the command waits to hear whether the run is free.
const CLAIM: Duration = Duration::from_secs(1);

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
    /// `None` once the run is closed, or recording has been given up.
    producer: Option<u32>,
    minting: Option<u32>,
    unconfirmed: usize,
    /// When the server last showed that it is there.
    progress_at: Instant,
}

impl Recorder {
    /// Claims the run and prints its link. Fails if the run is known to be closed, or another's.
    pub async fn start(mut remote: Remote, run_id: RunId, lease: Leasing) -> anyhow::Result<Self> {
        let producer = Some(
            remote
                .client
                .producer(run_id.clone(), Producing { buffer_bytes: Some(BUFFER_BYTES), lease: Some(lease) })?,
        );
        let claim = timeout_at(Instant::now() + CLAIM, remote.next_unless_away()).await.ok().flatten();
        remote.tell_of_outages();
        let mut recorder =
            Self { remote, run_id, producer, minting: None, unconfirmed: 0, progress_at: Instant::now() };
        let run_id = &recorder.run_id;
        match claim {
            Some(Output::Failed { error, .. }) if error.code == Code::Closed => {
                bail!("the run {run_id} is closed. Name another, name none, or first run `wakeline delete` on it")
            }
            Some(Output::Failed { error, .. }) if error.code == Code::FenceLost => {
                bail!("another producer is writing the run {run_id}. Name another, or use --takeover")
            }
            Some(Output::Failed { error, .. }) if error.path.as_deref() == Some("ttlMs") => {
                bail!("--lease, in milliseconds, {}", error.message)
            }
            Some(output) => recorder.handle(output),
            None => {}
        }
        if recorder.producer.is_some() {
            let request = MintBody::new(Access::Read, LINK_TTL_MS, Some(recorder.run_id.clone()));
            match recorder.remote.mint_locally(&request).transpose()? {
                Some(minted) => recorder.announce(&minted),
                None => {
                    recorder.minting = Some(
                        recorder
                            .remote
                            .client
                            .call(Call::new::<Mint>(Params::default(), Some(json::text(&request))), None)?,
                    )
                }
            }
        }
        Ok(recorder)
    }

    pub fn has_room(&self) -> bool {
        self.producer.is_none_or(|job| self.remote.client.has_room(job))
    }

    pub fn is_finished(&self) -> bool {
        self.producer.is_none() && self.minting.is_none()
    }

    pub fn record_output(&mut self, event_type: &str, Piece { bytes, is_partial }: Piece) {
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

    /// Closes the run after all that was recorded, and starts the wait for the server afresh.
    pub fn close(&mut self, status: Outcome) {
        self.progress_at = Instant::now();
        if let Some(Err(error)) =
            self.producer.map(|job| self.remote.client.finish(job, Some(CloseBody { status, if_drained: None })))
        {
            self.give_up(&self.remote.explain(error));
        }
    }

    /// Deals with the next thing that the server says. While the command is held up, that has to come in time.
    pub async fn advance(&mut self, is_holding_up: bool) {
        let deadline = self.progress_at + self.remote.patience;
        tokio::select! {
            biased;
            output = self.remote.next() => self.handle(output),
            () = sleep_until(deadline), if is_holding_up => self.give_up(&self.remote.gave_up()),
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

    fn handle(&mut self, output: Output) {
        match output {
            // A lease that is renewed while entries are refused for now is no progress.
            Output::Acknowledged { entries: 0, .. } => return,
            Output::Acknowledged { entries, .. } => self.unconfirmed -= entries.min(self.unconfirmed),
            Output::Answered { job, .. } if self.producer == Some(job) => self.producer = None,
            Output::Answered { result, .. } => {
                self.minting = None;
                result.decode().inspect(|minted| self.announce(minted));
            }
            Output::Failed { job, error } if self.minting == Some(job) => {
                self.minting = None;
                note(format_args!("cannot make a link: {:#}", self.remote.explain(error)));
            }
            Output::Failed { error, .. } => self.give_up(&self.remote.explain(error)),
            _ => {}
        }
        self.progress_at = Instant::now();
    }

    fn announce(&self, minted: &Minted) {
        note(format_args!("watch at {}", link(&self.remote.url, &self.run_id, &minted.capability)));
        if minted.expires_at_ms + LINK_SLACK_MS < clock::now_ms() + LINK_TTL_MS {
            let expiry = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(minted.expires_at_ms));
            note(format_args!("the link lasts only as long as WAKELINE_CAPABILITY, until {expiry}"));
        }
    }
}
