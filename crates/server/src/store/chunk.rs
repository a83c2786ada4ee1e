//! Consecutive entries of one append, stored so that serving them is copying and never parsing.
//!
//! A body is a format byte, an XXH3-64 checksum of the rest (little-endian), and the text. In format 1 that is plain; in
//! format 2 it is its length in 4 bytes, little-endian, and an LZ4 block.
//!
//! The text is lines that each end in a line feed. The first holds the fields that all its entries share, as JSON members
//! that each begin with a comma. Each further line is one entry, `{"eventType":…,"payload":…}`, without whitespace.
//! Numbers and time are kept beside the body, so that it is complete before the writer sees it.

use bytes::Bytes;
use wakeline_protocol::{Generation, Seq};
use xxhash_rust::xxh3::xxh3_64;

const PLAIN: u8 = 1;
const COMPRESSED: u8 = 2;
const HEADER_BYTES: usize = 9;
/// Below this, compressing would not save a page.
const COMPRESSED_FROM_BYTES: usize = 4096;
/// LZ4 makes at most this much of a byte.
const MOST_EXPANSION: usize = 255;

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
    stored: Bytes,
    /// The text, if the stored form is compressed.
    expanded: Option<Bytes>,
    /// Where the entries' lines begin in the text.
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
    pub fn from_stored(stored: Bytes) -> Result<Self, &'static str> {
        const DAMAGED: &str = "a chunk is damaged";
        let ([format, checksum @ ..], rest) = stored.split_first_chunk::<HEADER_BYTES>().ok_or(DAMAGED)?;
        let expanded = match *format {
            _ if u64::from_le_bytes(*checksum) != xxh3_64(rest) => return Err(DAMAGED),
            PLAIN => None,
            COMPRESSED => {
                let (length, block) = lz4_flex::block::uncompressed_size(rest).map_err(|_| DAMAGED)?;
                Some(lz4_flex::decompress(block, length.min(MOST_EXPANSION * block.len())).map_err(|_| DAMAGED)?.into())
            }
            _ => return Err("a chunk is damaged, or in a newer format"),
        };
        let body = Self { stored, expanded, entries_at: 0 };
        Ok(Self { entries_at: memchr::memchr(b'\n', body.text()).ok_or(DAMAGED)? + 1, ..body })
    }

    pub fn as_stored(&self) -> &[u8] {
        &self.stored
    }

    pub fn memory_bytes(&self) -> usize {
        self.stored.len() + self.expanded.as_ref().map_or(0, Bytes::len)
    }

    pub fn shared_fields(&self) -> &[u8] {
        &self.text()[..self.entries_at - 1]
    }

    /// The size of the entries' lines, with their line feeds.
    pub fn entry_bytes(&self) -> usize {
        self.text().len() - self.entries_at
    }

    pub fn lines(&self) -> impl Iterator<Item = &[u8]> {
        let text = &self.text()[self.entries_at..];
        let mut start = 0;
        memchr::memchr_iter(b'\n', text).map(move |end| &text[std::mem::replace(&mut start, end + 1)..end])
    }

    fn text(&self) -> &[u8] {
        self.expanded.as_deref().unwrap_or(&self.stored[HEADER_BYTES..])
    }
}

pub struct ChunkBuilder {
    /// Room for the header, and then the text.
    bytes: Vec<u8>,
    entries_at: usize,
    count: usize,
}

impl ChunkBuilder {
    /// A read takes whole chunks, so this bounds what it takes needlessly. A larger entry has a chunk to itself.
    pub const TARGET_BYTES: usize = 32 << 10;

    pub fn new(shared_fields: &[u8], expected_bytes: usize) -> Self {
        let entries_at = shared_fields.len() + 1;
        let mut bytes = Vec::with_capacity(HEADER_BYTES + entries_at + expected_bytes);
        bytes.resize(HEADER_BYTES, 0);
        bytes.extend_from_slice(shared_fields);
        bytes.push(b'\n');
        Self { bytes, entries_at, count: 0 }
    }

    pub fn has_room(&self, entry_bytes: usize) -> bool {
        self.bytes.len() - HEADER_BYTES - self.entries_at + entry_bytes <= Self::TARGET_BYTES
    }

    /// Adds the entry that `write` writes.
    pub fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.bytes);
        self.bytes.push(b'\n');
        self.count += 1;
    }

    /// The body, and how many entries it holds.
    pub fn finish(self) -> (ChunkBody, usize) {
        let Self { bytes, entries_at, count } = self;
        // What a body takes in memory is counted by its length.
        let bytes = if bytes.capacity() > 2 * bytes.len() { bytes.clone() } else { bytes };
        let text = &bytes[HEADER_BYTES..];
        let block = (text.len() >= COMPRESSED_FROM_BYTES).then(|| lz4_flex::compress_prepend_size(text));
        let (stored, expanded) = match block.filter(|block| block.len() < text.len()) {
            Some(block) => (
                sealed(COMPRESSED, [&bytes[..HEADER_BYTES], &block].concat()),
                Some(Bytes::from(bytes).slice(HEADER_BYTES..)),
            ),
            None => (sealed(PLAIN, bytes), None),
        };
        (ChunkBody { stored, expanded, entries_at }, count)
    }
}

/// Fills in the header, for which `stored` begins with room.
pub fn sealed(format: u8, mut stored: Vec<u8>) -> Bytes {
    let checksum = xxh3_64(&stored[HEADER_BYTES..]);
    stored[0] = format;
    stored[1..HEADER_BYTES].copy_from_slice(&checksum.to_le_bytes());
    stored.into()
}
