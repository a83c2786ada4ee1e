//! Appending: atomic, conditional, and written once for each producer identity however often it is sent.

use wakeline_protocol::{
    Code, Error, Generation, Grant, Limits, MAX_SAFE_INTEGER, Result, Rewind, Seq,
    capability::Access,
    check_source_id,
    requests::{Append, AppendStatus, Appended, NewEntries},
};

use super::{Entries, Journal, Needs, Op, Tx, entries::Source};
use crate::store::{Record, RunKey};

/// A larger body is read off the threads that serve everyone else.
const INLINE_BYTES: usize = 256 << 10;

impl Journal {
    pub async fn append(&self, grant: &Grant, request: Append, sent: NewEntries) -> Result<Appended> {
        request.run_id.check_ordinary().map_err(|error| error.at("runId"))?;
        grant.check_run(&request.run_id, Access::Write)?;
        if sent.text.len() > self.limits.append_bytes {
            return Err(Error::too_large(format!("the request is larger than {} bytes", self.limits.append_bytes)));
        }
        let key = RunKey { workspace: grant.workspace().clone(), run_id: request.run_id.clone() };
        let op = if sent.text.len() <= INLINE_BYTES {
            AppendOp::prepare(key, request, sent, &self.limits)?
        } else {
            let (limits, reservation) = (self.limits.clone(), self.reserve(sent.text.len())?);
            let prepare = move || (AppendOp::prepare(key, request, sent, &limits), reservation).0;
            tokio::task::spawn_blocking(prepare).await.map_err(|_| Error::unavailable("the server is stopping"))??
        };
        self.write(op).await
    }

    /// Appends entries of the server's own, to any run.
    pub async fn append_own(&self, key: RunKey, entries: Entries) -> Result<Appended> {
        self.write(AppendOp { key, entries, identity: None, expected_seq: None, generation: None }).await
    }
}

struct AppendOp {
    key: RunKey,
    entries: Entries,
    identity: Option<Identity>,
    expected_seq: Option<Seq>,
    generation: Option<Generation>,
}

/// Stored as a record. The key is `i`, the source id, a zero byte and the source's number, big-endian. The value is the
/// content's digest, little-endian, and then the count of entries in 4 bytes.
struct Identity {
    key: Vec<u8>,
    value: Vec<u8>,
}

impl AppendOp {
    fn prepare(key: RunKey, request: Append, sent: NewEntries, limits: &Limits) -> Result<Self> {
        let source = match (request.source_id.as_deref(), request.source_seq) {
            (None, None) => None,
            (Some(id), Some(seq)) if seq <= MAX_SAFE_INTEGER => {
                check_source_id(id).map_err(|error| error.at("sourceId"))?;
                Some(Source { id, seq })
            }
            (Some(_), _) => return Err(Error::invalid("sourceId needs a sourceSeq from 0 to 2^53 - 1").at("sourceSeq")),
            (None, Some(_)) => return Err(Error::invalid("sourceSeq needs a sourceId").at("sourceId")),
        };
        let entries = Entries::parse(&sent, source, limits)?;
        let identity = source.map(|Source { id, seq }| Identity {
            key: [b"i", id.as_bytes(), b"\0", &seq.to_be_bytes()].concat(),
            value: [&entries.digest.to_le_bytes()[..], &(entries.count as u32).to_le_bytes()].concat(),
        });
        Ok(Self { key, entries, identity, expected_seq: request.expected_seq, generation: request.generation })
    }

    fn resent(&self, identity: &Identity, original: Record, generation: Generation) -> Result<Appended> {
        if original.value != identity.value {
            return Err(Error::new(Code::IdempotencyConflict, "this identity was already used for other content"));
        }
        let first_seq = original.seq.minus(self.entries.count - 1);
        Ok(Appended { status: AppendStatus::Duplicate, first_seq, last_seq: original.seq, generation })
    }
}

impl Op for AppendOp {
    type Reply = Appended;

    fn bytes(&self) -> usize {
        self.entries.bytes()
    }

    fn needs(&self, needs: &mut Needs) {
        needs.run(&self.key);
    }

    async fn apply(&self, tx: &mut Tx<'_>) -> Result<Appended> {
        let slot = tx.slot(&self.key);
        let (generation, head) = (tx.run(slot).generation, tx.run(slot).head);
        if self.generation.is_some_and(|expected| expected != generation) {
            let rewind = Rewind { run_id: self.key.run_id.clone(), generation, after_seq: Seq::START };
            return Err(Error::lineage_changed("the run is at another generation", rewind));
        }
        if let Some(identity) = &self.identity
            && let Some(original) = tx.record(slot, &identity.key).await?
        {
            return self.resent(identity, original, generation);
        }
        if self.expected_seq.is_some_and(|expected| expected != head) {
            let conflict = Error::new(Code::SequenceConflict, "the run's head is not the expected one");
            return Err(Error { head_seq: Some(head), ..conflict });
        }
        let first_seq = tx.append(slot, &self.entries);
        if let Some(Identity { key, value }) = &self.identity {
            tx.put_record(slot, key.clone(), value.clone());
        }
        Ok(Appended { status: AppendStatus::Accepted, first_seq, last_seq: tx.run(slot).head, generation })
    }
}
