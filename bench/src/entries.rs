//! The entries that every system gets, and the check that they come back.
//!
//! An entry is about 200 bytes of varied JSON, fixed by its run and its position there. It carries that position as a
//! mark of fixed width, so that a follower checks count and order without parsing JSON.

use std::ops::Range;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use fastrand::Rng;
use memchr::memmem::Finder;

/// Added to a position to give every mark ten digits.
pub const FIRST_MARK: u64 = 1_000_000_000;
const MARK_KEY: &str = "\"nth\":";
const MARK_LEN: usize = MARK_KEY.len() + 10;

const SEED: u64 = 0x5eed;
const TEMPLATE_COUNT: usize = 8192;
const EVENT_TYPES: [&str; 6] = ["log", "agent.text", "agent.tool.call", "agent.tool.result", "step.done", "metric"];
const WORDS: &str = "the of and to in request build cache module failed retry compiled tests passed reading file \
    worker queue token stream deploy region timeout checking schema index wrote bytes from cluster naïve café → \
    \\\"quoted\\\" line\\n src/main.rs 404 upstream latency planning answer summary search result user lock";

/// An entry's text on either side of its mark's digits.
struct Template {
    before: String,
    after: String,
}

static TEMPLATES: LazyLock<Vec<Template>> = LazyLock::new(|| {
    let mut rng = Rng::with_seed(SEED);
    let words: Vec<_> = WORDS.split(' ').collect();
    (0..TEMPLATE_COUNT).map(|_| template(&mut rng, &words)).collect()
});
static MARK_FINDER: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(MARK_KEY));

fn template(rng: &mut Rng, words: &[&str]) -> Template {
    let word = |rng: &mut Rng| words[rng.usize(..words.len())];
    let event_type = EVENT_TYPES[rng.usize(..EVENT_TYPES.len())];
    let before = format!(r#"{{"eventType":"{event_type}","payload":{{{MARK_KEY}"#);
    let detail = match rng.u8(..3) {
        0 => format!(r#""elapsedMs":{:.2},"ok":{}"#, rng.f64() * 900.0, rng.bool()),
        1 => format!(r#""usage":{{"input":{},"output":{}}}"#, rng.u16(..), rng.u8(..)),
        _ => format!(r#""tags":["{}","{}"],"parent":null"#, word(rng), word(rng)),
    };
    let mut after = format!(r#","span":"{:012x}",{detail},"text":"{}"#, rng.u64(..1 << 48), word(rng));
    let length = rng.usize(145..225);
    while before.len() + after.len() < length {
        after.extend([" ", word(rng)]);
    }
    after.push_str("\"}}");
    Template { before, after }
}

/// Consecutive entries of one run: what one append holds.
pub struct Batch {
    pub run: usize,
    pub positions: Range<u64>,
}

impl Batch {
    /// Writes one entry as it is, and several as a JSON array.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        let Range { start, end } = self.positions;
        if end - start == 1 {
            return write_entry(self.run, start, out);
        }
        for position in start..end {
            out.push(if position == start { b'[' } else { b',' });
            write_entry(self.run, position, out);
        }
        out.push(b']');
    }
}

pub fn write_entry(run: usize, position: u64, out: &mut Vec<u8>) {
    let template = &TEMPLATES[(run * 1031 + position as usize) % TEMPLATE_COUNT];
    out.extend_from_slice(template.before.as_bytes());
    out.extend_from_slice(itoa::Buffer::new().format(FIRST_MARK + position).as_bytes());
    out.extend_from_slice(template.after.as_bytes());
}

/// Counts the entries of one run in the bytes that a follower receives, and refuses any that is out of turn.
#[derive(Default)]
pub struct Tally {
    count: u64,
    /// The end of the last piece: too short to hold a mark, but perhaps the start of one.
    seam: Vec<u8>,
}

impl Tally {
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Counts the entries in bytes that cut no mark in two.
    pub fn add_whole(&mut self, bytes: &[u8]) -> Result<()> {
        count_marks(bytes, &mut self.count)
    }

    /// Counts the entries in the next piece of a stream that may be cut anywhere.
    pub fn add_piece(&mut self, piece: &[u8]) -> Result<()> {
        const KEPT: usize = MARK_LEN - 1;
        let (start, rest) = piece.split_at(piece.len().min(KEPT));
        self.seam.extend_from_slice(start);
        count_marks(&self.seam, &mut self.count)?;
        count_marks(piece, &mut self.count)?;
        self.seam.extend_from_slice(&rest[rest.len().saturating_sub(KEPT)..]);
        self.seam.drain(..self.seam.len().saturating_sub(KEPT));
        Ok(())
    }
}

fn count_marks(mut bytes: &[u8], count: &mut u64) -> Result<()> {
    while let Some(at) = MARK_FINDER.find(bytes) {
        let Some(digits) = bytes.get(at + MARK_KEY.len()..at + MARK_LEN) else { break };
        let mark = digits.iter().fold(0, |mark, digit| mark * 10 + u64::from(digit & 0x0f));
        ensure!(mark == FIRST_MARK + *count, "entry {} came in place of {count}", mark.wrapping_sub(FIRST_MARK));
        *count += 1;
        bytes = &bytes[at + MARK_LEN..];
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn json(positions: Range<u64>) -> Vec<u8> {
        let mut out = Vec::new();
        Batch { run: 3, positions }.write_json(&mut out);
        out
    }

    #[test]
    fn entries_are_json_of_about_200_bytes() {
        let text = json(0..TEMPLATE_COUNT as u64);
        let entries: Vec<serde_json::Value> = serde_json::from_slice(&text).unwrap();
        assert_eq!(entries[7]["payload"]["nth"], FIRST_MARK + 7);
        assert!((195..=205).contains(&(text.len() / entries.len())));
    }

    #[test]
    fn a_stream_may_be_cut_anywhere() {
        let text = json(0..20);
        for size in 1..300 {
            let mut tally = Tally::default();
            text.chunks(size).for_each(|piece| tally.add_piece(piece).unwrap());
            assert_eq!(tally.count(), 20, "pieces of {size}");
        }
    }

    #[test]
    fn gaps_and_repeats_are_refused() {
        for next in [4..6, 6..8] {
            let mut tally = Tally::default();
            tally.add_whole(&json(0..5)).unwrap();
            assert!(tally.add_whole(&json(next)).is_err());
        }
    }
}
