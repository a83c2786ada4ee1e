//! From chunks to the bytes that a follower is sent: cut what fits, then write it once for all who stand at that place.

use bytes::Bytes;
use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use wakeline_protocol::{
    Cursor, Generation, Seq, json,
    socket::{FrameHead, ServerMessage},
};

use super::{Filter, ascii};
use crate::store::{Chunk, RunKey, Stamp, Window};

/// The most that an entry gains on the wire, besides its run id and its chunk's shared fields: `seq`, `emittedAtMs`, and
/// a separator or an event's `id`.
const STAMP_BYTES: usize = 64;
const SHARED_BYTES: usize = 16 << 20;
const SHARED_FRAMES: usize = 1024;

/// What the entries are written into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Skin {
    /// A whole `frame` message for this subscription.
    Socket { id: u32, prefers_ascii: bool },
    /// Server-Sent Events.
    Events,
    /// Items of an array, each after a comma and a line feed.
    Page,
}

#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub entries: usize,
    pub bytes: usize,
    /// Whether a first entry that is larger than `bytes` is taken all the same.
    pub takes_one: bool,
}

impl Room {
    /// What is left of a page once it holds this frame.
    pub fn less(self, frame: &Frame) -> Self {
        let (entries, bytes) = (self.entries - frame.entries, self.bytes.saturating_sub(frame.text.len()));
        Self { entries, bytes, takes_one: self.takes_one && frame.entries == 0 }
    }
}

pub struct Frame {
    pub cursor: Cursor,
    pub entries: usize,
    pub scanned_bytes: usize,
    pub text: Bytes,
}

/// Recent frames. Followers at the head all want the same one, and a stalled one then holds no copy of its own.
#[derive(Default)]
pub struct SharedFrames(Mutex<(LinkedHashMap<FrameKey, Bytes>, usize)>);

#[derive(PartialEq, Eq, Hash)]
struct FrameKey {
    run: RunKey,
    generation: Generation,
    after: Seq,
    end: Stamp,
    skin: Skin,
}

/// The entries of a window that come after a cursor and pass a filter.
pub struct Selection<'a> {
    pub window: &'a Window,
    pub after: Seq,
    pub filter: Option<&'a Filter>,
}

/// What has been taken so far.
#[derive(Default)]
struct Cut {
    entries: usize,
    bytes: usize,
    scanned_bytes: usize,
}

impl Cut {
    /// Takes an entry that is kept, or passes one that is not, unless that would be too much.
    fn take(&mut self, bytes: usize, is_kept: bool, room: Room, scan_bytes: usize) -> bool {
        let is_too_large = self.bytes + bytes > room.bytes && !(room.takes_one && self.entries == 0);
        if is_kept && self.entries < room.entries && !is_too_large {
            (self.entries, self.bytes) = (self.entries + 1, self.bytes + bytes);
        } else if !is_kept && self.scanned_bytes < scan_bytes {
            self.scanned_bytes += bytes;
        } else {
            return false;
        }
        true
    }
}

impl Selection<'_> {
    /// As much as fits, having scanned about `scan_bytes` at most. `None` if the next entry does not fit.
    pub fn frame(&self, room: Room, scan_bytes: usize, skin: Skin, shared: &SharedFrames) -> Option<Frame> {
        let (run, mut cut, mut to) = (&self.window.run, Cut::default(), self.after);
        for chunk in self.window.chunks_after(self.after) {
            let gain = self.gain(chunk);
            let whole_bytes = chunk.body.entry_bytes() + chunk.count() * gain;
            let fits_whole = cut.entries + chunk.count() <= room.entries && cut.bytes + whole_bytes <= room.bytes;
            if self.filter.is_none() && chunk.first > self.after && fits_whole {
                (to, cut.entries, cut.bytes) = (chunk.last, cut.entries + chunk.count(), cut.bytes + whole_bytes);
                continue;
            }
            let taken = chunk
                .entries_after(self.after)
                .take_while(|(_, line)| cut.take(line.len() + gain, self.keeps(line), room, scan_bytes));
            to = taken.last().map_or(to, |(seq, _)| seq);
            if to < chunk.last {
                break;
            }
        }
        let end = (to > self.after).then(|| self.window.stamp(to))?;
        let cursor = run.cursor(end);
        let write = || match (self.write(&cursor, cut.bytes, skin), skin) {
            (text, Skin::Socket { prefers_ascii: true, .. }) => ascii::escaped(text, room.bytes).into(),
            (text, _) => text.into(),
        };
        let text = match self.filter {
            Some(_) => write(),
            None => shared.get_or(
                FrameKey { run: run.key.clone(), generation: run.generation(), after: self.after, end, skin },
                write,
            ),
        };
        Some(Frame { cursor, entries: cut.entries, scanned_bytes: cut.scanned_bytes, text })
    }

    /// As much as fits a page, backwards from entry `through`. Also returns the entry just before it.
    pub fn frame_back(&self, through: Seq, room: Room, scan_bytes: usize) -> (Seq, Frame) {
        let (mut cut, mut after) = (Cut::default(), through);
        for chunk in self.window.chunks.iter().rev() {
            let entries: Vec<_> = chunk.entries_after(self.after).take_while(|(seq, _)| *seq <= through).collect();
            let taken = entries
                .iter()
                .rev()
                .take_while(|(_, line)| cut.take(line.len() + self.gain(chunk), self.keeps(line), room, scan_bytes));
            after = after.minus(taken.count());
            if after >= chunk.first {
                break;
            }
        }
        let cursor = self.window.run.cursor(self.window.stamp(through));
        let text = Selection { after, ..*self }.write(&cursor, cut.bytes, Skin::Page).into();
        (after, Frame { cursor, entries: cut.entries, scanned_bytes: cut.scanned_bytes, text })
    }

    /// The most that each of a chunk's entries gains on the wire.
    fn gain(&self, chunk: &Chunk) -> usize {
        // An escape takes two bytes, and ids have no character that takes more.
        STAMP_BYTES + 2 * self.window.run.key.run_id.as_str().len() + chunk.body.shared_fields().len()
    }

    fn write(&self, cursor: &Cursor, expected_bytes: usize, skin: Skin) -> Vec<u8> {
        let mut out = Vec::with_capacity(expected_bytes + 256);
        if let Skin::Socket { id, .. } = skin {
            let head = FrameHead { id, from_seq: self.after.next(), to_seq: cursor.after_seq, cursor: cursor.clone() };
            open_entries(&ServerMessage::Frame(&head), &mut out);
        }
        let opening = format!(r#"{{"runId":{},"seq":"#, json::text(&cursor.run_id));
        let (mut last_written, mut stamp, mut number) = (self.after, Vec::new(), itoa::Buffer::new());
        for chunk in self.window.chunks_after(self.after).take_while(|chunk| chunk.first <= cursor.after_seq) {
            write_stamp(chunk, &mut stamp);
            let entries = chunk.entries_after(self.after).take_while(|(seq, _)| *seq <= cursor.after_seq);
            for (seq, line) in entries.filter(|(_, line)| self.keeps(line)) {
                out.extend_from_slice(match skin {
                    Skin::Socket { .. } if last_written == self.after => b"\n",
                    Skin::Socket { .. } | Skin::Page => b",\n",
                    Skin::Events => b"data: ",
                });
                for part in [opening.as_bytes(), number.format(seq.get()).as_bytes(), &stamp, &line[1..]] {
                    out.extend_from_slice(part);
                }
                if skin == Skin::Events {
                    out.push(b'\n');
                    EventId { generation: self.window.run.generation(), seq, at_ms: chunk.at_ms }.write(&mut out);
                }
                last_written = seq;
            }
        }
        match (skin, cursor.at_ms) {
            (Skin::Socket { .. }, _) => out.extend_from_slice(CLOSE_ENTRIES),
            // An `id` alone raises no event, and moves the browser's cursor past what the filter skipped.
            (Skin::Events, Some(at_ms)) if last_written < cursor.after_seq => {
                EventId { generation: self.window.run.generation(), seq: cursor.after_seq, at_ms }.write(&mut out);
            }
            _ => {}
        }
        out
    }

    fn keeps(&self, line: &[u8]) -> bool {
        self.filter.is_none_or(|filter| filter.matches(line))
    }
}

/// What goes between an entry's `seq` and its own fields.
fn write_stamp(chunk: &Chunk, stamp: &mut Vec<u8>) {
    stamp.clear();
    for part in
        [br#","emittedAtMs":"#, itoa::Buffer::new().format(chunk.at_ms).as_bytes(), chunk.body.shared_fields(), b","]
    {
        stamp.extend_from_slice(part);
    }
}

pub const CLOSE_ENTRIES: &[u8] = b"\n]}";

/// Writes an object, and leaves it open within a last field `entries`.
pub fn open_entries(head: &impl serde::Serialize, out: &mut Vec<u8>) {
    out.extend_from_slice(json::text(head).as_bytes());
    out.pop();
    out.extend_from_slice(br#","entries":["#);
}

/// A cursor as the `id` of a Server-Sent Event.
pub struct EventId {
    pub generation: Generation,
    pub seq: Seq,
    pub at_ms: u64,
}

impl EventId {
    pub fn parse(text: &str) -> Option<Self> {
        let (generation, rest) = text.split_once('.')?;
        let (seq, at_ms) = rest.split_once('.')?;
        let seq = Seq::try_from(seq.parse::<i64>().ok()?).ok()?;
        Some(Self { generation: Generation(generation.parse().ok()?), seq, at_ms: at_ms.parse().ok()? })
    }

    /// Ends an event.
    pub fn write(&self, out: &mut Vec<u8>) {
        let mut number = itoa::Buffer::new();
        for (before, value) in [("id: ", self.generation.0.into()), (".", self.seq.get()), (".", self.at_ms as i64)] {
            out.extend_from_slice(before.as_bytes());
            out.extend_from_slice(number.format(value).as_bytes());
        }
        out.extend_from_slice(b"\n\n");
    }
}

impl SharedFrames {
    fn get_or(&self, key: FrameKey, write: impl FnOnce() -> Bytes) -> Bytes {
        if let Some(text) = self.0.lock().0.get(&key) {
            return text.clone();
        }
        let text = write();
        let (frames, bytes) = &mut *self.0.lock();
        *bytes += text.len();
        *bytes -= frames.insert(key, text.clone()).map_or(0, |same| same.len());
        while (*bytes > SHARED_BYTES || frames.len() > SHARED_FRAMES)
            && let Some((_, oldest)) = frames.pop_front()
        {
            *bytes -= oldest.len();
        }
        text
    }
}
