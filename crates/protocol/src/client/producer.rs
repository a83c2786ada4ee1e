//! Entries on their way to one run. They leave in order, one batch at a time, and a batch keeps its identity and its
//! bytes until it is acknowledged, so resending it can never write it twice.

use alloc::{collections::VecDeque, format, string::String};

use super::call::{Call, Params};
use crate::{
    ClientLimits, Error, Generation, Result, RunId, check_event_type,
    json::Scanner,
    requests::{Append, Appended},
};

/// Large enough to share a commit's cost, small enough to resend over a poor link.
const BATCH_BYTES: usize = 512 << 10;

pub struct Producer {
    run_id: RunId,
    source_id: String,
    source_seq: i64,
    generation: Option<Generation>,
    waiting: VecDeque<String>,
    in_flight: Option<Batch>,
    buffered_bytes: usize,
    capacity_bytes: usize,
}

struct Batch {
    call: Call,
    entries: usize,
    bytes: usize,
}

impl Producer {
    pub const DEFAULT_CAPACITY_BYTES: usize = 8 << 20;

    pub fn new(run_id: RunId, source_id: String, capacity_bytes: usize) -> Self {
        let waiting = VecDeque::new();
        Self {
            run_id,
            source_id,
            source_seq: 0,
            generation: None,
            waiting,
            in_flight: None,
            buffered_bytes: 0,
            capacity_bytes,
        }
    }

    pub fn has_room(&self) -> bool {
        self.buffered_bytes < self.capacity_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.buffered_bytes == 0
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

    /// The append to send, or to send again. There must be something to send.
    pub fn batch(&mut self, limits: &ClientLimits) -> &mut Call {
        let batch = self.in_flight.take().unwrap_or_else(|| self.cut(limits));
        &mut self.in_flight.insert(batch).call
    }

    /// Forgets the batch in flight, and says how many entries it held.
    pub fn handle_appended(&mut self, appended: &Appended) -> usize {
        let Some(batch) = self.in_flight.take() else { return 0 };
        self.generation = Some(appended.generation);
        self.source_seq += 1;
        self.buffered_bytes -= batch.bytes;
        batch.entries
    }

    fn cut(&mut self, limits: &ClientLimits) -> Batch {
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
        body.push(']');
        let mut params = Params::default()
            .text("runId", self.run_id.as_str())
            .text("sourceId", &self.source_id)
            .number("sourceSeq", self.source_seq);
        if let Some(Generation(generation)) = self.generation {
            params = params.number("generation", generation.into());
        }
        Batch { call: Call::new::<Append>(params, Some(body)), entries, bytes }
    }
}
