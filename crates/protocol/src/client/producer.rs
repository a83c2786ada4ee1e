//! Entries on their way to one run. They leave in order, one batch at a time, and a batch keeps its identity and its
//! bytes until it is acknowledged, so resending it can never write it twice.
//!
//! A producer may hold the run's lease. It claims that before its first batch, renews it between batches, and at the end
//! closes the run or gives the lease up.

use alloc::{collections::VecDeque, format, string::String};

use serde::Deserialize;

use super::call::{Call, Params};
use crate::{
    ClientLimits, Code, Error, Generation, Result, RunId, check_event_type,
    json::{self, Scanner},
    requests::{Append, Close, CloseBody, Deleted, LeaseBody, PutLease, ReleaseLease},
};

/// Large enough to share a commit's cost, small enough to resend over a poor link.
const BATCH_BYTES: usize = 512 << 10;
const DEFAULT_BUFFER_BYTES: usize = 8 << 20;
const DEFAULT_LEASE_MS: u32 = 30_000;

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(optional_fields, rename = "ProducerParams"))]
#[serde(rename_all = "camelCase")]
pub struct Producing {
    /// How much may wait for the server before writing waits too. The default is 8 MiB.
    pub buffer_bytes: Option<usize>,
    /// Holds the run's lease, so that nobody else writes to it and viewers learn if this producer dies.
    pub lease: Option<Leasing>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS), ts(optional_fields, rename = "LeaseOptions"))]
#[serde(rename_all = "camelCase")]
pub struct Leasing {
    /// How long the producer may be silent before the run counts as stalled. The default is 30 s.
    pub ttl_ms: Option<u32>,
    /// Takes the lease even from another live holder.
    pub takeover: Option<bool>,
}

pub struct Producer {
    pub run_id: RunId,
    source_id: String,
    source_seq: i64,
    /// Once known it never changes: after a rewind or a deletion, what is left to send no longer follows from what is there.
    pub generation: Option<Generation>,
    lease: Option<Lease>,
    waiting: VecDeque<String>,
    batch: Option<Batch>,
    /// Once the application has finished: how the run ends, if it does.
    ending: Option<Option<CloseBody>>,
    sent: Errand,
    buffered_bytes: usize,
    capacity_bytes: usize,
}

struct Lease {
    /// Unlike the source id it appears in no entry, so no reader can present it.
    fence: String,
    terms: Leasing,
    /// Zero until the lease has been claimed.
    renew_at_ms: u64,
}

struct Batch {
    body: String,
    entries: usize,
    bytes: usize,
}

#[derive(Clone, Copy)]
enum Errand {
    Lease,
    Batch,
    End,
}

/// What an answer meant.
pub enum Produced {
    /// So many more entries are durable; none, if it was the lease that was confirmed.
    Entries(usize),
    End,
}

impl Producer {
    pub fn new(run_id: RunId, source_id: String, fence: String, options: Producing) -> Result<Self> {
        run_id.check_ordinary().map_err(|error| error.at("runId"))?;
        if options.buffer_bytes == Some(0) {
            return Err(Error::invalid("must be at least 1").at("bufferBytes"));
        }
        Ok(Self {
            run_id,
            source_id,
            source_seq: 0,
            generation: None,
            lease: options.lease.map(|terms| Lease { fence, terms, renew_at_ms: 0 }),
            waiting: VecDeque::new(),
            batch: None,
            ending: None,
            sent: Errand::Batch,
            buffered_bytes: 0,
            capacity_bytes: options.buffer_bytes.unwrap_or(DEFAULT_BUFFER_BYTES),
        })
    }

    pub fn has_room(&self) -> bool {
        self.buffered_bytes < self.capacity_bytes
    }

    pub fn fence(&self) -> Option<&str> {
        self.lease.as_ref().map(|lease| lease.fence.as_str())
    }

    pub fn renew_at_ms(&self) -> Option<u64> {
        self.lease.as_ref().map(|lease| lease.renew_at_ms)
    }

    /// Buffers one entry's JSON text. A bad entry is refused here, alone: the server would refuse its whole batch.
    pub fn write(&mut self, event_type: &str, text: String, limits: &ClientLimits) -> Result<()> {
        check_event_type(event_type).map_err(|error| error.at("eventType"))?;
        if text.len() > limits.entry_bytes {
            return Err(Error::too_large(format!("the entry is larger than {} bytes", limits.entry_bytes)));
        }
        if text.len() > 2 * limits.payload_depth {
            let too_deep = |_| Error::invalid(format!("nested deeper than {} levels", limits.payload_depth));
            Scanner::new(&text).value::<false>(limits.payload_depth + 1).map_err(too_deep)?;
        }
        self.buffered_bytes += text.len();
        self.waiting.push_back(text);
        Ok(())
    }

    /// Once everything is acknowledged, closes the run, or with no `closing` gives up the lease. Says whether that takes a call.
    pub fn finish(&mut self, closing: Option<CloseBody>) -> bool {
        self.ending = (closing.is_some() || self.lease.is_some()).then_some(closing);
        self.ending.is_some()
    }

    /// The call to send, or to send again, if there is one.
    pub fn poll_call(&mut self, now_ms: u64, limits: &ClientLimits) -> Option<Call> {
        let mut params = Params::default().text("runId", self.run_id.as_str());
        if let Some(Generation(generation)) = self.generation {
            params = params.number("generation", generation.into());
        }
        // An ending whose answer was lost may have ended the lease, and a renewal would then be refused.
        let is_ending = matches!(self.sent, Errand::End);
        if let Some(Lease { fence, terms, renew_at_ms }) =
            self.lease.as_ref().filter(|lease| lease.renew_at_ms <= now_ms && !is_ending)
        {
            // Only the first call claims. Otherwise a producer that was displaced would slip back in when the other left.
            let is_claim = *renew_at_ms == 0;
            let (ttl_ms, takeover) = (terms.ttl_ms.unwrap_or(DEFAULT_LEASE_MS), terms.takeover.filter(|_| is_claim));
            self.sent = Errand::Lease;
            let body = LeaseBody { fence: fence.clone(), ttl_ms, takeover, renew: Some(!is_claim) };
            return Some(Call::new::<PutLease>(params, Some(json::text(&body))));
        }
        if let Some(fence) = self.fence() {
            params = params.text("fence", fence);
        }
        self.batch = self.batch.take().or_else(|| self.cut(limits));
        if let Some(batch) = &self.batch {
            self.sent = Errand::Batch;
            let params = params.text("sourceId", &self.source_id).number("sourceSeq", self.source_seq);
            return Some(Call::new::<Append>(params, Some(batch.body.clone())));
        }
        let closing = self.ending.as_ref()?.as_ref().map(json::text);
        self.sent = Errand::End;
        Some(if closing.is_some() {
            Call::new::<Close>(params, closing)
        } else {
            Call::new::<ReleaseLease>(params, None)
        })
    }

    /// A release that is sent again may find that it worked, and that another has claimed the run since.
    pub fn lost_answer(&self, refusal: &Error) -> Option<String> {
        let is_released =
            matches!((self.sent, &self.ending), (Errand::End, Some(None))) && refusal.code == Code::FenceLost;
        is_released.then(|| json::text(&Deleted { deleted: true, generation: self.generation.unwrap_or_default() }))
    }

    /// The last call succeeded, at this generation of the run.
    pub fn handle_answer(&mut self, now_ms: u64, generation: Generation) -> Produced {
        self.generation = Some(generation);
        match (self.sent, &mut self.lease) {
            (Errand::End, _) => Produced::End,
            (Errand::Lease, Some(lease)) => {
                // Counted from the answer, so that even a slow link carries a batch between two renewals.
                lease.renew_at_ms = now_ms + 1 + u64::from(lease.terms.ttl_ms.unwrap_or(DEFAULT_LEASE_MS)) / 3;
                Produced::Entries(0)
            }
            _ => Produced::Entries(self.batch.take().map_or(0, |batch| {
                self.source_seq += 1;
                self.buffered_bytes -= batch.bytes;
                batch.entries
            })),
        }
    }

    fn cut(&mut self, limits: &ClientLimits) -> Option<Batch> {
        let (mut body, mut entries, mut bytes) = (String::new(), 0, 0);
        while let Some(text) = self.waiting.front() {
            let is_full = body.len() + text.len() + 2 > BATCH_BYTES.min(limits.append_bytes);
            if entries > 0 && (is_full || entries == limits.append_entries) {
                break;
            }
            body.push(if entries == 0 { '[' } else { ',' });
            body.push_str(text);
            (entries, bytes) = (entries + 1, bytes + text.len());
            self.waiting.pop_front();
        }
        (entries > 0).then(|| Batch { body: body + "]", entries, bytes })
    }
}
