//! An append's entries, checked and laid out as chunks before they reach the writer. From here on they are only copied.

use std::borrow::Cow;

use serde_json::value::RawValue;
use wakeline_protocol::{
    Error, Limits, Result, check_event_type, check_id,
    json::{self, Scanner, Value},
    requests::NewEntries,
};
use xxhash_rust::xxh3::xxh3_64_with_seed as hash;

use crate::{
    decode,
    store::{ChunkBody, ChunkBuilder, State},
};

/// A listing shows this much of a status or health.
const SUMMARY_CHARS: usize = 256;

/// At least one entry.
#[derive(Default)]
pub struct Entries {
    pub bodies: Vec<(ChunkBody, usize)>,
    pub count: usize,
    pub bytes: usize,
    /// Each entry that sets a field of the run's listing: its index, the field and the value.
    pub summary: Vec<(usize, Field, String)>,
    /// Of the content, whatever its whitespace and order of keys. It means something only for entries that have a source.
    pub digest: u64,
}

/// What a listing shows of a run's entries.
#[derive(Clone, Copy)]
pub enum Field {
    Status,
    Health,
}

impl Field {
    pub const ALL: [Self; 2] = [Self::Status, Self::Health];

    /// Its name in a payload, and the key of its records.
    pub fn name(self) -> &'static str {
        match self {
            Self::Status => "status",
            Self::Health => "health",
        }
    }

    pub fn of(self, state: &mut State) -> &mut Option<String> {
        match self {
            Self::Status => &mut state.status,
            Self::Health => &mut state.health,
        }
    }
}

/// A producer's identity for one append.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub id: &'a str,
    pub seq: u64,
}

impl Entries {
    /// Reads what a producer sent.
    pub fn parse(sent: &NewEntries, source: Option<Source>, limits: &Limits) -> Result<Self> {
        let text = decode::text(&sent.text)?;
        let mut layout = Layout::new(source, text.len(), limits, check_event_type);
        let mut scanner = Scanner::new(text);
        if sent.is_lines {
            for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim_ascii().is_empty()) {
                let on_line = |error: Error| Error { message: format!("line {number}: {}", error.message), ..error };
                layout.push_only(line).map_err(|error| on_line(error).at(layout.entries.count.to_string()))?;
            }
        } else if !scanner.eat(b'[') {
            layout.push_only(text)?;
        } else if !scanner.eat(b']') {
            loop {
                layout.push(&mut scanner).map_err(|error| error.at(layout.entries.count.to_string()))?;
                if !scanner.has_more(b']')? {
                    break scanner.finish()?;
                }
            }
        }
        layout.finish()
    }

    /// One entry of the server's own. No setting of the limits can refuse it.
    pub fn own(event_type: &str, payload: &impl serde::Serialize) -> Result<Self> {
        let text = format!(r#"{{"eventType":{},"payload":{}}}"#, json::text(&event_type), json::text(payload));
        let limits = Limits::default();
        let mut layout = Layout::new(None, text.len(), &limits, check_id);
        layout.push_only(&text)?;
        layout.finish()
    }

    /// Entries that an export holds. They were accepted once, perhaps under other limits.
    pub fn exported(texts: &[&RawValue], source: Option<Source>) -> Result<Self> {
        let limits = Limits {
            entry_bytes: usize::MAX,
            append_entries: usize::MAX,
            payload_depth: usize::MAX,
            ..Limits::default()
        };
        let mut layout = Layout::new(source, texts.iter().map(|text| text.get().len()).sum(), &limits, check_id);
        texts.iter().try_for_each(|text| layout.push_only(text.get()))?;
        layout.finish()
    }
}

/// Checks the form of one entry's text as an append would, and returns its event type.
pub fn check_entry(text: &str, max_depth: usize) -> Result<Cow<'_, str>> {
    let mut scanner = Scanner::new(text);
    let sent = Sent::scan::<false>(&mut scanner, max_depth, check_event_type)?;
    scanner.finish().map(|()| sent.event_type)
}

type TypeCheck = fn(&str) -> Result<()>;

struct Layout<'a> {
    /// What every entry shows of its source; empty if there is none.
    shared_fields: String,
    limits: &'a Limits,
    check_type: TypeCheck,
    /// About how much is still to come, for sizing the next chunk.
    left_bytes: usize,
    open: Option<ChunkBuilder>,
    entries: Entries,
}

impl<'a> Layout<'a> {
    fn new(source: Option<Source>, left_bytes: usize, limits: &'a Limits, check_type: TypeCheck) -> Self {
        let shared_fields =
            source.map(|Source { id, seq }| format!(r#","sourceId":{},"sourceSeq":{seq}"#, json::text(&id)));
        Self {
            shared_fields: shared_fields.unwrap_or_default(),
            limits,
            check_type,
            left_bytes,
            open: None,
            entries: Entries::default(),
        }
    }

    fn push_only(&mut self, text: &str) -> Result<()> {
        let mut scanner = Scanner::new(text);
        self.push(&mut scanner)?;
        scanner.finish()
    }

    fn push(&mut self, scanner: &mut Scanner) -> Result<()> {
        let Limits { entry_bytes, append_entries, payload_depth, .. } = *self.limits;
        if self.entries.count == append_entries {
            return Err(Error::too_large(format!("an append holds at most {append_entries} entries")));
        }
        let start = scanner.offset();
        let scan = if self.shared_fields.is_empty() { Sent::scan::<false> } else { Sent::scan::<true> };
        let sent = scan(scanner, payload_depth, self.check_type)?;
        let bytes = scanner.end_offset() - start;
        if bytes > entry_bytes {
            return Err(Error::too_large(format!("the entry is larger than {entry_bytes} bytes")));
        }

        self.entries.bodies.extend(self.open.take_if(|open| !open.has_room(bytes)).map(ChunkBuilder::finish));
        let expected_bytes = || self.left_bytes.min(ChunkBuilder::TARGET_BYTES).max(bytes) + 16;
        self.open
            .get_or_insert_with(|| ChunkBuilder::new(self.shared_fields.as_bytes(), expected_bytes()))
            .push(|line| sent.write(line));
        if ["control.", "wakeline.run."].iter().any(|prefix| sent.event_type.starts_with(prefix)) {
            let fields = sent.payload.and_then(|payload| summary_of(payload.text)).into_iter().flatten();
            self.entries.summary.extend(fields.map(|(field, value)| (self.entries.count, field, value)));
        }
        if !self.shared_fields.is_empty() {
            self.entries.digest = sent.digest(self.entries.digest);
        }
        self.left_bytes = self.left_bytes.saturating_sub(bytes);
        self.entries.bytes += bytes;
        self.entries.count += 1;
        Ok(())
    }

    fn finish(mut self) -> Result<Entries> {
        self.entries
            .bodies
            .push(self.open.ok_or_else(|| Error::invalid("an append holds at least one entry"))?.finish());
        Ok(self.entries)
    }
}

/// One entry's fields, as sent.
struct Sent<'a> {
    /// Borrowed if it was sent without an escape, and so needs none.
    event_type: Cow<'a, str>,
    /// `None` if it is absent or `null`, which mean the same.
    payload: Option<Value<'a>>,
    meta: Option<Value<'a>>,
}

impl<'a> Sent<'a> {
    fn scan<const DIGESTS: bool>(scanner: &mut Scanner<'a>, max_depth: usize, check_type: TypeCheck) -> Result<Self> {
        if !scanner.eat(b'{') {
            return Err(scanner.expected("an entry, which is an object with an eventType,"));
        }
        let (mut event_type, mut payload, mut meta) = (None, None, None);
        let mut has_more = !scanner.eat(b'}');
        while has_more {
            let name = unquoted(scanner.key()?).unwrap_or_default();
            let field = match &*name {
                "eventType" => &mut event_type,
                "payload" => &mut payload,
                "meta" => &mut meta,
                _ => return Err(decode::unknown_field(&name)),
            };
            if field.replace(scanner.value::<DIGESTS>(max_depth).map_err(|error| error.at(&*name))?).is_some() {
                return Err(Error::invalid("this field is given twice").at(name));
            }
            has_more = scanner.has_more(b'}')?;
        }
        let event_type = event_type.ok_or_else(|| Error::invalid("this field is required")).and_then(|value| {
            let text = unquoted(value.text).ok_or_else(|| Error::invalid("expected a string of whole characters"))?;
            check_type(&text).map(|()| text)
        });
        Ok(Self {
            event_type: event_type.map_err(|error| error.at("eventType"))?,
            payload: payload.filter(|value| value.text != "null"),
            meta,
        })
    }

    fn write(&self, line: &mut Vec<u8>) {
        line.extend_from_slice(br#"{"eventType":"#);
        match &self.event_type {
            Cow::Borrowed(plain) => {
                [b"\"", plain.as_bytes(), b"\""].iter().for_each(|part| line.extend_from_slice(part))
            }
            Cow::Owned(text) => line.extend_from_slice(json::text(text).as_bytes()),
        }
        line.extend_from_slice(br#","payload":"#);
        match self.payload {
            Some(payload) => payload.write_compact(line),
            None => line.extend_from_slice(b"null"),
        }
        if let Some(meta) = self.meta {
            line.extend_from_slice(br#","meta":"#);
            meta.write_compact(line);
        }
        line.push(b'}');
    }

    /// Extends the digest of the entries before it. Digests are stored, so this never changes.
    fn digest(&self, before: u64) -> u64 {
        let values = [self.payload, self.meta].map(|value| value.map_or(0, |value| value.digest).to_le_bytes());
        hash(values.as_flattened(), hash(self.event_type.as_bytes(), before))
    }
}

/// The text of a scanned value, if it is a string.
fn unquoted(value: &str) -> Option<Cow<'_, str>> {
    let inner = value.strip_prefix('"')?.strip_suffix('"')?;
    if inner.bytes().any(|byte| byte == b'\\') {
        serde_json::from_str(value).ok().map(Cow::Owned)
    } else {
        Some(inner.into())
    }
}

fn summary_of(payload: &str) -> Option<impl Iterator<Item = (Field, String)>> {
    let members: foldhash::HashMap<Cow<str>, &RawValue> = serde_json::from_str(payload).ok()?;
    let text = move |field: Field| {
        Some((field, unquoted(members.get(field.name())?.get())?.chars().take(SUMMARY_CHARS).collect()))
    };
    Some(Field::ALL.into_iter().filter_map(text))
}
