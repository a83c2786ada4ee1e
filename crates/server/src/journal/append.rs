//! Appending: atomic, conditional, and written once for each producer identity however often it is sent.

use wakeline_protocol::{
    Code, Error, Grant, MAX_SAFE_INTEGER, Result, check_source_id,
    requests::{Append, AppendStatus, Appended, NewEntries, Request},
};

use super::{Entries, Journal, Needs, Op, Source, Tx, guards, key};
use crate::store::RunKey;

impl Journal {
    pub async fn append(&self, grant: &Grant, request: Append, sent: NewEntries) -> Result<Appended> {
        grant.check_produce(&request.run_id)?;
        Append::ROUTE.check_body(sent.text.len(), &self.limits.for_clients())?;
        let key = key(grant, request.run_id.clone());
        let op = self.prepare(sent.text.len(), move |limits| {
            let source = source(&request)?;
            let entries = Entries::parse(&sent, source, limits)?;
            Ok(AppendOp { key, identity: source.map(|source| Identity::new(source, &entries)), entries, request })
        });
        self.write(op.await?).await
    }
}

struct AppendOp {
    key: RunKey,
    request: Append,
    entries: Entries,
    identity: Option<Identity>,
}

/// Stored as a record. The key is `i`, the source id, a zero byte and the source's number, big-endian. The value is the
/// content's digest, little-endian, and then the count of entries in 4 bytes.
struct Identity {
    key: Vec<u8>,
    value: Vec<u8>,
}

impl Identity {
    fn new(Source { id, seq }: Source, entries: &Entries) -> Self {
        Self {
            key: [b"i", id.as_bytes(), b"\0", &seq.to_be_bytes()].concat(),
            value: [&entries.digest.to_le_bytes()[..], &(entries.count as u32).to_le_bytes()].concat(),
        }
    }
}

fn source(request: &Append) -> Result<Option<Source<'_>>> {
    match (request.source_id.as_deref(), request.source_seq) {
        (None, None) => Ok(None),
        (Some(id), Some(seq)) if seq <= MAX_SAFE_INTEGER => {
            check_source_id(id).map(|()| Some(Source { id, seq })).map_err(|error| error.at("sourceId"))
        }
        (Some(_), _) => Err(Error::invalid("sourceId needs a sourceSeq from 0 to 2^53 - 1").at("sourceSeq")),
        (None, Some(_)) => Err(Error::invalid("sourceSeq needs a sourceId").at("sourceId")),
    }
}

impl Op for AppendOp {
    type Reply = Appended;

    fn bytes(&self) -> usize {
        self.entries.bytes
    }

    fn needs<'a>(&'a self, needs: &mut Needs<'a>) {
        needs.run(&self.key);
    }

    async fn apply(&self, tx: &mut Tx<'_>) -> Result<Appended> {
        let slot = tx.slot(&self.key);
        let (generation, head) = (tx.run(slot).generation(), tx.run(slot).head);
        guards::check_generation(tx.run(slot), self.request.generation)?;
        guards::check_fence(tx.run(slot), self.request.fence.as_deref())?;
        if let Some(identity) = &self.identity
            && let Some(original) = tx.record(slot, &identity.key).await?
        {
            if original.value != identity.value {
                return Err(Error::new(Code::IdempotencyConflict, "this identity was already used for other content"));
            }
            let first_seq = original.seq.minus(self.entries.count - 1);
            return Ok(Appended { status: AppendStatus::Duplicate, first_seq, last_seq: original.seq, generation });
        }
        guards::check_open(tx.run(slot))?;
        if self.request.expected_seq.is_some_and(|expected| expected != head) {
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
