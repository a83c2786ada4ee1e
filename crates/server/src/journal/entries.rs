//! An append's entries, checked and laid out as chunks before they reach the writer. From here on they are only copied.

use std::{borrow::Cow, fmt, sync::Arc};

use serde::{
    Deserialize, Deserializer,
    de::{self, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;
use wakeline_protocol::{Error, Limits, NewEntry, Result, check_event_type, json, requests::NewEntries};

use crate::{
    decode,
    store::{ChunkBody, ChunkBuilder, Summary},
};

/// A listing shows this much of a status or health.
const SUMMARY_CHARS: usize = 256;

/// At least one entry.
pub struct Entries {
    bodies: Vec<(ChunkBody, usize)>,
    summary: Summary,
}

impl Entries {
    /// Reads what a producer sent. Every entry will show `shared_fields`.
    pub fn parse(sent: &NewEntries, shared_fields: &[u8], limits: &Limits) -> Result<Self> {
        let text = decode::text(&sent.text)?;
        let mut layout = Layout::new(shared_fields, text.len(), limits);
        if sent.is_lines {
            for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim_ascii().is_empty()) {
                let index = layout.count;
                layout.push_text(line).map_err(|error| {
                    let message =
                        format!("line {number}: {}", error.message.replace(" at line 1 column", " at column"));
                    Error { message, ..error }.at(index.to_string())
                })?;
            }
        } else if text.trim_ascii_start().starts_with('[') {
            layout.push_array(text)?;
        } else {
            layout.push_text(text)?;
        }
        layout.finish()
    }

    /// One entry of the server's own.
    pub fn own(event_type: &str, payload: &impl serde::Serialize, limits: &Limits) -> Result<Self> {
        let payload = serde_json::value::to_raw_value(payload).map_err(|error| decode::explain(&error))?;
        let mut layout = Layout::new(b"", payload.get().len(), limits);
        layout.push(&NewEntry { event_type, payload: Some(&payload), meta: None })?;
        layout.finish()
    }

    pub fn bodies(&self) -> &[(ChunkBody, usize)] {
        &self.bodies
    }

    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    pub fn count(&self) -> usize {
        self.bodies.iter().map(|(_, count)| count).sum()
    }

    pub fn bytes(&self) -> usize {
        self.bodies.iter().map(|(body, _)| body.as_stored().len()).sum()
    }

    pub fn digest(&self) -> u64 {
        let mut digest = json::Digest::default();
        self.bodies.iter().flat_map(|(body, _)| body.lines()).for_each(|line| digest.add(line));
        digest.finish()
    }
}

/// Checks the form of one entry's text as an append would, and returns its event type.
pub fn check_entry(text: &str) -> Result<Cow<'_, str>> {
    serde_json::from_str::<Sent>(text).map_err(|error| decode::explain(&error))?.event_type()
}

struct Layout<'a> {
    shared_fields: &'a [u8],
    limits: &'a Limits,
    /// About how much is still to come, for sizing the next chunk.
    left_bytes: usize,
    count: usize,
    open: Option<ChunkBuilder>,
    entries: Entries,
}

impl<'a> Layout<'a> {
    fn new(shared_fields: &'a [u8], left_bytes: usize, limits: &'a Limits) -> Self {
        let entries = Entries { bodies: Vec::new(), summary: Summary::default() };
        Self { shared_fields, limits, left_bytes, count: 0, open: None, entries }
    }

    fn push_text(&mut self, text: &str) -> Result<()> {
        self.push_sent(serde_json::from_str(text).map_err(|error| decode::explain(&error))?)
    }

    fn push_array(&mut self, text: &str) -> Result<()> {
        let mut parser = serde_json::Deserializer::from_str(text);
        let mut refusal = None;
        let parsed = parser.deserialize_seq(Array { layout: self, refusal: &mut refusal });
        parsed.map_err(|error| refusal.unwrap_or_else(|| decode::explain(&error)).at(self.count.to_string()))?;
        parser.end().map_err(|error| decode::explain(&error))
    }

    fn push_sent(&mut self, sent: Sent) -> Result<()> {
        self.push(&NewEntry { event_type: &sent.event_type()?, payload: sent.payload, meta: sent.meta })
    }

    fn push(&mut self, entry: &NewEntry) -> Result<()> {
        let Limits { entry_bytes, append_entries, payload_depth, .. } = *self.limits;
        let (payload, meta) = (entry.payload.map(RawValue::get), entry.meta.map(RawValue::get));
        let member_bytes = |name: &str, value: Option<&str>| value.map_or(0, |value| name.len() + value.len());
        let bytes = r#"{"eventType":""}"#.len()
            + entry.event_type.len()
            + member_bytes(PAYLOAD, payload)
            + member_bytes(META, meta);
        if bytes > entry_bytes {
            return Err(Error::too_large(format!("the entry is larger than {entry_bytes} bytes")));
        }
        if self.count == append_entries {
            return Err(Error::too_large(format!("an append holds at most {append_entries} entries")));
        }
        self.entries.bodies.extend(self.open.take_if(|open| !open.has_room(bytes)).map(ChunkBuilder::finish));
        let expected_bytes = self.left_bytes.min(ChunkBuilder::TARGET_BYTES).max(bytes) + 16;
        self.open.get_or_insert_with(|| ChunkBuilder::new(self.shared_fields, expected_bytes)).push(|line| {
            line.extend_from_slice(br#"{"eventType":"#);
            serde_json::to_writer(&mut *line, entry.event_type).map_err(|error| decode::explain(&error))?;
            line.extend_from_slice(PAYLOAD.as_bytes());
            json::write_compact(payload.unwrap_or("null"), payload_depth, line).map_err(|error| error.at("payload"))?;
            if let Some(meta) = meta {
                line.extend_from_slice(META.as_bytes());
                json::write_compact(meta, payload_depth, line).map_err(|error| error.at("meta"))?;
            }
            line.push(b'}');
            Ok(())
        })?;
        if ["control.", "wakeline.run."].iter().any(|prefix| entry.event_type.starts_with(prefix)) {
            self.entries.summary.update(payload.and_then(summary_of).unwrap_or_default());
        }
        self.left_bytes = self.left_bytes.saturating_sub(bytes);
        self.count += 1;
        Ok(())
    }

    fn finish(mut self) -> Result<Entries> {
        self.entries
            .bodies
            .push(self.open.ok_or_else(|| Error::invalid("an append holds at least one entry"))?.finish());
        Ok(self.entries)
    }
}

const PAYLOAD: &str = r#","payload":"#;
const META: &str = r#","meta":"#;

fn summary_of(payload: &str) -> Option<Summary> {
    let fields: foldhash::HashMap<Cow<str>, &RawValue> = serde_json::from_str(payload).ok()?;
    let text = |name| {
        let text: String = serde_json::from_str(fields.get(name)?.get()).ok()?;
        Some(Arc::from(text.chars().take(SUMMARY_CHARS).collect::<String>()))
    };
    Some(Summary { status: text("status"), health: text("health") })
}

/// An entry's fields as sent. What is wrong with them is kept and not raised, since serde's errors carry no path.
#[derive(Default)]
struct Sent<'a> {
    event_type: Option<&'a RawValue>,
    payload: Option<&'a RawValue>,
    meta: Option<&'a RawValue>,
    fault: Option<Box<Error>>,
}

impl<'a> Sent<'a> {
    /// The event type of an entry that is well formed.
    fn event_type(&self) -> Result<Cow<'a, str>> {
        #[derive(Deserialize)]
        struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

        if let Some(fault) = &self.fault {
            return Err(Error::clone(fault));
        }
        let text = self.event_type.ok_or_else(|| Error::invalid("this field is required")).and_then(|raw| {
            let Text(text) =
                serde_json::from_str(raw.get()).map_err(|_| Error::invalid("expected a string of whole characters"))?;
            check_event_type(&text).map(|()| text)
        });
        text.map_err(|error| error.at("eventType"))
    }
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "camelCase")]
enum Field {
    EventType,
    Payload,
    Meta,
    Unknown(String),
}

impl<'de> Deserialize<'de> for Sent<'de> {
    fn deserialize<D: Deserializer<'de>>(parser: D) -> Result<Self, D::Error> {
        parser.deserialize_map(Sent::default())
    }
}

impl<'de> Visitor<'de> for Sent<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an entry: an object with an eventType")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some(field) = fields.next_key()? {
            let (name, value) = match field {
                Field::EventType => ("eventType", &mut self.event_type),
                Field::Payload => ("payload", &mut self.payload),
                Field::Meta => ("meta", &mut self.meta),
                Field::Unknown(name) => {
                    fields.next_value::<IgnoredAny>()?;
                    self.fault.get_or_insert_with(|| decode::unknown_field(&name).into());
                    continue;
                }
            };
            if value.replace(fields.next_value()?).is_some() {
                self.fault.get_or_insert_with(|| Error::invalid("this field is given twice").at(name).into());
            }
        }
        Ok(self)
    }
}

/// Lays out each entry as it is parsed, so that a refusal comes as early as it can.
struct Array<'a, 'b> {
    layout: &'a mut Layout<'b>,
    refusal: &'a mut Option<Error>,
}

impl<'de> Visitor<'de> for Array<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array of entries")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(sent) = items.next_element()? {
            if let Err(refusal) = self.layout.push_sent(sent) {
                *self.refusal = Some(refusal);
                return Err(de::Error::custom("refused"));
            }
        }
        Ok(())
    }
}
