//! From chunks to the bytes that a follower is sent: cut what fits, then write it once for all who stand at that place.

use bytes::Bytes;
use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use wakeline_protocol::{
    Cursor, Generation, Seq, json,
    socket::{FrameHead, ServerMessage},
};

use super::Filter;
use crate::store::{Chunk, RunKey, Window};

/// The most that an entry gains on the wire, besides its run id and its chunk's shared fields: `seq`, `emittedAtMs`, and
/// a separator or an event's `id`.
const STAMP_BYTES: usize = 64;
const SHARED_BYTES: usize = 16 << 20;
const SHARED_FRAMES: usize = 1024;

/// What the entries are written into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Skin {
    /// A whole `frame` message for this subscription.
    Socket(u32),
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
    to: Seq,
    at_ms: u64,
    skin: Skin,
}

/// The entries of a window that come after a cursor and pass a filter.
pub struct Selection<'a> {
    pub window: &'a Window,
    pub after: Seq,
    pub filter: Option<&'a Filter>,
}

#[derive(Default)]
struct Cut {
    to: Seq,
    at_ms: u64,
    entries: usize,
    bytes: usize,
    scanned_bytes: usize,
}

impl Selection<'_> {
    /// As much as fits, having scanned about `scan_bytes` at most. `None` if the next entry does not fit.
    pub fn frame(&self, room: Room, scan_bytes: usize, skin: Skin, shared: &SharedFrames) -> Option<Frame> {
        let run = &self.window.run;
        let cut = self.cut(room, scan_bytes);
        if cut.to == self.after {
            return None;
        }
        let Cut { to, at_ms, entries, scanned_bytes, .. } = cut;
        let cursor = Cursor {
            run_id: run.key.run_id.clone(),
            after_seq: to,
            generation: Some(run.generation),
            at_ms: Some(at_ms),
        };
        let write = || self.write(&cursor, cut.bytes, skin);
        let text = match self.filter {
            Some(_) => write(),
            None => shared.get_or(
                FrameKey { run: run.key.clone(), generation: run.generation, after: self.after, to, at_ms, skin },
                write,
            ),
        };
        Some(Frame { cursor, entries, scanned_bytes, text })
    }

    fn cut(&self, room: Room, scan_bytes: usize) -> Cut {
        // An escape takes two bytes, and ids have no character that takes more.
        let run_bytes = 2 * self.window.run.key.run_id.as_str().len();
        let mut cut = Cut { to: self.after, ..Cut::default() };
        for chunk in self.window.chunks_after(self.after) {
            let gain = STAMP_BYTES + run_bytes + chunk.body.shared_fields().len();
            let whole_bytes = chunk.body.entry_bytes() + chunk.count() * gain;
            let fits_whole = cut.entries + chunk.count() <= room.entries && cut.bytes + whole_bytes <= room.bytes;
            if self.filter.is_none() && chunk.first > self.after && fits_whole {
                (cut.to, cut.at_ms) = (chunk.last, chunk.at_ms);
                cut.entries += chunk.count();
                cut.bytes += whole_bytes;
                continue;
            }
            for (seq, line) in chunk.entries_after(self.after) {
                if self.keeps(line) {
                    let is_too_large =
                        cut.bytes + line.len() + gain > room.bytes && !(room.takes_one && cut.entries == 0);
                    if cut.entries == room.entries || is_too_large {
                        return cut;
                    }
                    cut.entries += 1;
                    cut.bytes += line.len() + gain;
                } else if cut.scanned_bytes >= scan_bytes {
                    return cut;
                } else {
                    cut.scanned_bytes += line.len();
                }
                (cut.to, cut.at_ms) = (seq, chunk.at_ms);
            }
        }
        cut
    }

    fn write(&self, cursor: &Cursor, expected_bytes: usize, skin: Skin) -> Bytes {
        let mut out = Vec::with_capacity(expected_bytes + 256);
        if let Skin::Socket(id) = skin {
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
                    Skin::Socket(_) if last_written == self.after => b"\n",
                    Skin::Socket(_) | Skin::Page => b",\n",
                    Skin::Events => b"data: ",
                });
                for part in [opening.as_bytes(), number.format(seq.get()).as_bytes(), &stamp, &line[1..]] {
                    out.extend_from_slice(part);
                }
                if skin == Skin::Events {
                    out.push(b'\n');
                    EventId { generation: self.window.run.generation, seq, at_ms: chunk.at_ms }.write(&mut out);
                }
                last_written = seq;
            }
        }
        match (skin, cursor.at_ms) {
            (Skin::Socket(_), _) => out.extend_from_slice(CLOSE_ENTRIES),
            // An `id` alone raises no event, and moves the browser's cursor past what the filter skipped.
            (Skin::Events, Some(at_ms)) if last_written < cursor.after_seq => {
                EventId { generation: self.window.run.generation, seq: cursor.after_seq, at_ms }.write(&mut out);
            }
            _ => {}
        }
        out.into()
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

    fn write(&self, out: &mut Vec<u8>) {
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
