//! `types` and `contains`, matched against a stored entry's text, so that filtering parses next to nothing.

use memchr::memmem::Finder;
use wakeline_protocol::{
    Error, Limits, Result, Types, check_id,
    json::{self, Scanner},
};

const MAX_TEXT_BYTES: usize = 1024;
const BEFORE_PAYLOAD: &str = r#","payload":"#;

pub struct Filter {
    /// How an entry of each wanted type begins; empty if all are wanted.
    beginnings: Vec<String>,
    text: Option<Box<Finder<'static>>>,
}

impl Filter {
    /// `None` if it would keep everything.
    pub fn new(types: Option<&Types>, contains: Option<&str>, limits: &Limits) -> Result<Option<Self>> {
        if types.is_some_and(|Types(types)| !(1..=limits.filter_types).contains(&types.len())) {
            return Err(Error::invalid(format!("give 1 to {} event types", limits.filter_types)).at("types"));
        }
        if contains.is_some_and(|text| !(1..=MAX_TEXT_BYTES).contains(&text.len())) {
            return Err(Error::invalid(format!("give 1 to {MAX_TEXT_BYTES} bytes of text")).at("contains"));
        }
        let beginnings =
            types.iter().flat_map(|Types(types)| types).map(|pattern| beginning(pattern)).collect::<Result<_>>();
        let text = contains.map(|text| Finder::new(&folded(text.chars())).into_owned().into());
        Ok(Some(Self { beginnings: beginnings.map_err(|error| error.at("types"))?, text })
            .filter(|_| types.is_some() || contains.is_some()))
    }

    pub fn matches(&self, line: &[u8]) -> bool {
        let has_type = self.beginnings.is_empty()
            || self.beginnings.iter().any(|beginning| line.starts_with(beginning.as_bytes()));
        let has = |finder: &Finder, text: &str| match text.is_ascii() && !text.contains('\\') {
            true => finder.find(text.to_ascii_lowercase().as_bytes()).is_some(),
            false => finder.find(folded(unescaped(text)).as_bytes()).is_some(),
        };
        // Finding where the payload ends costs more than the search, so that is done only for an entry that has the text.
        let has_text = |finder| {
            str::from_utf8(line)
                .is_ok_and(|line| has(finder, line) && payload(line).is_some_and(|text| has(finder, text)))
        };
        has_type && self.text.as_deref().is_none_or(has_text)
    }
}

fn beginning(pattern: &str) -> Result<String> {
    check_id(pattern)?;
    let stem = pattern.strip_suffix('*');
    let mut text = format!(r#"{{"eventType":{}"#, json::text(&stem.unwrap_or(pattern)));
    // Without its closing quote, it matches every type that begins so.
    text.truncate(text.len() - usize::from(stem.is_some()));
    Ok(text)
}

fn payload(line: &str) -> Option<&str> {
    // An event type cannot hold this: its quotes would be escaped.
    let (_, rest) = line.split_once(BEFORE_PAYLOAD)?;
    Scanner::new(rest).value::<false>(usize::MAX).ok().map(|value| value.text)
}

/// Through upper case, so that letters with two lower-case forms, such as ß and final sigma, meet.
fn folded(text: impl Iterator<Item = char>) -> String {
    text.flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}

/// JSON text with its strings' escapes resolved.
fn unescaped(text: &str) -> impl Iterator<Item = char> {
    let mut units = text.encode_utf16();
    let resolved = std::iter::from_fn(move || {
        let unit = units.next()?;
        if unit != u16::from(b'\\') {
            return Some(unit);
        }
        Some(match units.next()? as u8 {
            b'u' => units
                .by_ref()
                .take(4)
                .fold(0, |unit, digit| unit << 4 | char::from(digit as u8).to_digit(16).unwrap_or(0) as u16),
            b'n' => 10,
            b't' => 9,
            b'r' => 13,
            b'b' => 8,
            b'f' => 12,
            same => same.into(),
        })
    });
    char::decode_utf16(resolved).map(|decoded| decoded.unwrap_or(char::REPLACEMENT_CHARACTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_found_in_the_payload_however_it_was_written() {
        let line = r#"{"eventType":"log","payload":{"line":"Caf\u00c9 \"STRASSE\" C:\\tmp \ud83e\udd80 ΟΔΟΣ"},"meta":"aside"}"#;
        let has = |text| Filter::new(None, Some(text), &Limits::default()).unwrap().unwrap().matches(line.as_bytes());
        for text in ["café", "\"straße\"", "c:\\tmp", "🦀", "οδος", "LINE"] {
            assert!(has(text), "{text}");
        }
        for text in ["u00c9", "log", "payload", "aside", "cafe"] {
            assert!(!has(text), "{text}");
        }
    }
}
