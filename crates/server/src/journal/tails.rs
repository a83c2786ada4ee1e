//! The newest chunks of followed runs, so that live followers cause no database work. It only saves time: a tail is either
//! up to date with the last announced commit or gone, and the whole is bounded.

use std::sync::Arc;

use hashlink::LinkedHashMap;
use parking_lot::RwLock;

use crate::store::{Chunk, RunKey, RunWrite, Stamp, Window};

/// What a tail or a chunk takes in memory beyond its entries.
const TAIL_BYTES: usize = 1024;
const CHUNK_BYTES: usize = 128;
/// One run may take at most one part in this many.
const SHARES: usize = 4;

pub struct Tails {
    /// The least recently written first.
    runs: LinkedHashMap<RunKey, Tail>,
    bytes: usize,
    most_bytes: usize,
}

struct Tail {
    window: Arc<RwLock<Window>>,
    bytes: usize,
}

impl Tails {
    pub fn new(most_bytes: usize) -> Self {
        Self { runs: LinkedHashMap::new(), bytes: 0, most_bytes }
    }

    pub fn get(&self, key: &RunKey) -> Option<Arc<RwLock<Window>>> {
        self.runs.get(key).map(|tail| tail.window.clone())
    }

    pub fn publish(&mut self, write: RunWrite, is_followed: bool) {
        let RunWrite { before, after, chunks, .. } = write;
        let old = self.runs.remove(&after.key).inspect(|old| self.bytes -= old.bytes);
        if !is_followed || before.generation() != after.generation() {
            return;
        }
        // Another server may have written the run in between.
        let fresh = |run| Tail { window: Arc::new(RwLock::new(Window::empty(run))), bytes: TAIL_BYTES };
        let mut tail = old.filter(|old| old.window.read().run == before).unwrap_or_else(|| fresh(before));
        let key = after.key.clone();
        let mut window = tail.window.write();
        window.run = after;
        tail.bytes += chunks.iter().map(size).sum::<usize>();
        window.chunks.extend(chunks);
        while tail.bytes > self.most_bytes / SHARES
            && let Some(oldest) = window.chunks.pop_front()
        {
            tail.bytes -= size(&oldest);
            window.before = Stamp { seq: oldest.last, at_ms: Some(oldest.at_ms) };
        }
        drop(window);

        self.bytes += tail.bytes;
        self.runs.insert(key, tail);
        while self.bytes > self.most_bytes
            && let Some((_, oldest)) = self.runs.pop_front()
        {
            self.bytes -= oldest.bytes;
        }
    }
}

fn size(chunk: &Chunk) -> usize {
    chunk.body.memory_bytes() + CHUNK_BYTES
}
