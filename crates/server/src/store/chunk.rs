//! Consecutive entries of one append, stored so that serving them is copying and never parsing.
//!
//! Format 1 is a version byte, an XXH3-64 checksum of the rest (little-endian), and lines that each end in a line feed.
//! The first holds the fields that all its entries share, as JSON members that each begin with a comma. Each further line is
//! one entry, `{"eventType":…,"payload":…}`, without whitespace. Numbers and time are kept beside the body, so that it is
//! complete before the writer sees it.

use bytes::Bytes;
use wakeline_protocol::{Generation, Seq};
use xxhash_rust::xxh3::xxh3_64;

const FORMAT: u8 = 1;
const HEADER_BYTES: usize = 9;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunk {
    pub generation: Generation,
    pub first: Seq,
    /// The body may go on beyond this, with entries that a rewind has set aside.
    pub last: Seq,
    pub at_ms: u64,
    pub body: ChunkBody,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChunkBody {
    bytes: Bytes,
    /// Where the entries' lines begin.
    entries_at: usize,
}

impl Chunk {
    pub fn count(&self) -> usize {
        self.last.since(self.first) + 1
    }

    /// Each entry after `after`: its number, and its line without the line feed.
    pub fn entries_after(&self, after: Seq) -> impl Iterator<Item = (Seq, &[u8])> {
        let numbered =
            self.body.lines().take(self.count()).enumerate().map(|(index, line)| (self.first.plus(index), line));
        numbered.skip(after.next().since(self.first))
    }

    /// This chunk without its entries through `after`; `None` if that is all of them.
    pub fn after(self, after: Seq) -> Option<Self> {
        if !(self.first..self.last).contains(&after) {
            return (after < self.first).then_some(self);
        }
        let mut rest = ChunkBuilder::new(self.body.shared_fields(), self.body.entry_bytes());
        self.entries_after(after).for_each(|(_, line)| rest.push(|bytes| bytes.extend_from_slice(line)));
        Some(Self { first: after.next(), body: rest.finish().0, ..self })
    }
}

impl ChunkBody {
    /// Takes bytes from the database, or says what is wrong with them.
    pub fn from_stored(bytes: Bytes) -> Result<Self, &'static str> {
        match bytes.split_first_chunk::<HEADER_BYTES>() {
            Some(([FORMAT, checksum @ ..], rest)) if u64::from_le_bytes(*checksum) == xxh3_64(rest) => {
                let shared_bytes = memchr::memchr(b'\n', rest).ok_or("a chunk is damaged")?;
                Ok(Self { bytes, entries_at: HEADER_BYTES + shared_bytes + 1 })
            }
            Some(([format, ..], _)) if *format > FORMAT => Err("a chunk is damaged, or in a newer format"),
            _ => Err("a chunk is damaged"),
        }
    }

    pub fn as_stored(&self) -> &[u8] {
        &self.bytes
    }

    pub fn shared_fields(&self) -> &[u8] {
        &self.bytes[HEADER_BYTES..self.entries_at - 1]
    }

    /// The size of the entries' lines, with their line feeds.
    pub fn entry_bytes(&self) -> usize {
        self.bytes.len() - self.entries_at
    }

    pub fn lines(&self) -> impl Iterator<Item = &[u8]> {
        let text = &self.bytes[self.entries_at..];
        let mut start = 0;
        memchr::memchr_iter(b'\n', text).map(move |end| &text[std::mem::replace(&mut start, end + 1)..end])
    }
}

pub struct ChunkBuilder {
    bytes: Vec<u8>,
    entries_at: usize,
    count: usize,
}

impl ChunkBuilder {
    /// A read takes whole chunks, so this bounds what it takes needlessly. A larger entry has a chunk to itself.
    pub const TARGET_BYTES: usize = 32 << 10;

    pub fn new(shared_fields: &[u8], expected_bytes: usize) -> Self {
        let entries_at = HEADER_BYTES + shared_fields.len() + 1;
        let mut bytes = Vec::with_capacity(entries_at + expected_bytes);
        bytes.resize(HEADER_BYTES, FORMAT);
        bytes.extend_from_slice(shared_fields);
        bytes.push(b'\n');
        Self { bytes, entries_at, count: 0 }
    }

    pub fn has_room(&self, entry_bytes: usize) -> bool {
        self.bytes.len() - self.entries_at + entry_bytes <= Self::TARGET_BYTES
    }

    /// Adds the entry that `write` writes.
    pub fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.bytes);
        self.bytes.push(b'\n');
        self.count += 1;
    }

    /// The body, and how many entries it holds.
    pub fn finish(mut self) -> (ChunkBody, usize) {
        let checksum = xxh3_64(&self.bytes[HEADER_BYTES..]);
        self.bytes[1..HEADER_BYTES].copy_from_slice(&checksum.to_le_bytes());
        // What a body takes in memory is counted by its length.
        if self.bytes.capacity() > 2 * self.bytes.len() {
            self.bytes = self.bytes.clone();
        }
        (ChunkBody { bytes: self.bytes.into(), entries_at: self.entries_at }, self.count)
    }
}
