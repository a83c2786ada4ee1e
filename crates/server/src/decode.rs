//! Reads what callers send. An unknown field is refused, an error names its field, and no error quotes a value.

use std::fmt::Display;

use serde::{Deserialize, Deserializer};
use serde_path_to_error::{Segment, Track};
use wakeline_protocol::{Error, Result};

/// A caller's own field name comes back in `path`, but not at any length.
const MAX_FIELD_CHARS: usize = 128;

/// The text of a body, without the byte-order mark that some editors and shells put first.
pub fn text(body: &[u8]) -> Result<&str> {
    let text = simdutf8::basic::from_utf8(body).map_err(|_| Error::invalid("the body is not UTF-8"))?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

pub fn json<'de, T: Deserialize<'de>>(text: &'de str) -> Result<T> {
    json_beside(text, None)
}

/// Reads an object that may also hold the field `tag`.
pub fn json_beside<'de, T: Deserialize<'de>>(text: &'de str, tag: Option<&str>) -> Result<T> {
    let parser = || serde_json::Deserializer::from_str(text);
    let mut first = parser();
    let value = strictly(&mut first, &mut parser(), tag)?;
    first.end().map_err(|error| explain(&error))?;
    Ok(value)
}

pub fn query<'de, T: Deserialize<'de>>(query: &'de str) -> Result<T> {
    // The parser would put U+FFFD for a bad byte, and so make one id of two.
    if query.contains('%') && percent_encoding::percent_decode_str(query).decode_utf8().is_err() {
        return Err(Error::invalid("the URL is not UTF-8"));
    }
    let parser = || serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes()));
    strictly(parser(), parser(), None)
}

/// Refuses every parameter.
pub fn no_query(text: &str) -> Result<()> {
    #[derive(Deserialize)]
    struct Nothing {}
    query(text).map(|Nothing {}| ())
}

/// Keeping track of the path costs more than the parsing, so only what fails is parsed `again` for that.
pub fn strictly<'de, T: Deserialize<'de>, D: Deserializer<'de>>(parser: D, again: D, tag: Option<&str>) -> Result<T> {
    let mut unknown = None;
    let outcome = serde_ignored::deserialize(parser, |path| match path {
        serde_ignored::Path::Map { parent: serde_ignored::Path::Root, key } if Some(key.as_str()) == tag => {}
        path => _ = unknown.get_or_insert_with(|| locate(Error::invalid("unknown field"), &path)),
    });
    if let Some(error) = unknown {
        return Err(error);
    }
    outcome.map_err(|complaint| {
        let mut track = Track::new();
        _ = T::deserialize(serde_path_to_error::Deserializer::new(again, &mut track));
        track.path().iter().rev().fold(explain(&complaint), |error, segment| match segment {
            Segment::Seq { index } => error.at(index.to_string()),
            Segment::Map { key } | Segment::Enum { variant: key } => error.at(shortened(key)),
            Segment::Unknown => error,
        })
    })
}

pub fn unknown_field(name: &str) -> Error {
    Error::invalid("unknown field").at(shortened(name))
}

/// Turns a parser's complaint into an error, leaving out the value that it quotes.
pub fn explain(complaint: &impl Display) -> Error {
    let complaint = complaint.to_string();
    let field = |prefix| complaint.strip_prefix(prefix).and_then(|rest: &str| rest.split('`').next());
    if let Some(field) = field("missing field `") {
        Error::invalid("this field is required").at(field)
    } else if let Some(field) = field("duplicate field `") {
        Error::invalid("this field is given twice").at(field)
    } else if let Some((_, expected)) = complaint.rsplit_once(", expected ") {
        let number = ["u32", "u64", "usize"].into_iter().find_map(|kind| expected.strip_prefix(kind));
        Error::invalid(number.map_or_else(
            || format!("expected {expected}"),
            |at| format!("expected a whole number that is not negative{at}"),
        ))
    } else if let Some(rest) = complaint.strip_prefix("EOF ") {
        Error::invalid(format!("the JSON ends too soon, {rest}"))
    } else {
        Error::invalid(complaint)
    }
}

fn locate(error: Error, path: &serde_ignored::Path) -> Error {
    use serde_ignored::Path::*;
    match path {
        Root => error,
        Seq { parent, index } => locate(error.at(index.to_string()), parent),
        Map { parent, key } => locate(error.at(shortened(key)), parent),
        Some { parent } | NewtypeStruct { parent } | NewtypeVariant { parent } => locate(error, parent),
    }
}

fn shortened(field: &str) -> String {
    field.chars().take(MAX_FIELD_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use wakeline_protocol::requests::{Append, ReadBody};

    use super::*;

    fn refusal(body: &str) -> Error {
        json::<ReadBody>(body).unwrap_err()
    }

    #[test]
    fn errors_name_the_field() {
        let cases = [
            (r#"{"protocolVersion":1}"#, "scope"),
            (r#"{"protocolVersion":1,"scope":{"runId":".."}}"#, "scope.runId"),
            (r#"{"protocolVersion":1,"scope":{"prefix":""},"cursor":[]}"#, "cursor"),
            (r#"{"protocolVersion":1,"scope":{"prefix":""},"cursors":[{"runId":"a","after":1}]}"#, "cursors.0.after"),
            (
                r#"{"protocolVersion":1,"scope":{"prefix":""},"cursors":[{"runId":"a","afterSeq":-2}]}"#,
                "cursors.0.afterSeq",
            ),
        ];
        for (body, path) in cases {
            assert_eq!(refusal(body).path.as_deref(), Some(path), "{body}");
        }
        assert_eq!(query::<Append>("runId=a&expectSeq=1").unwrap_err().path.as_deref(), Some("expectSeq"));
        assert_eq!(query::<Append>("runId=a&runId=b").unwrap_err().path.as_deref(), Some("runId"));
    }

    #[test]
    fn errors_quote_no_value() {
        for body in [r#"{"protocolVersion":"hunter2, expected hunter2"}"#, r#""hunter2""#, r#"{"scope":"hunter2"}"#] {
            assert!(!refusal(body).to_string().contains("hunter2"), "{}", refusal(body));
        }
    }

    #[test]
    fn a_query_that_is_not_utf8_is_refused() {
        assert!(query::<Append>("runId=a&sourceId=%FF").is_err());
    }
}
