//! What a payload needs beyond being valid JSON, without touching a token: a depth check, the removal of whitespace,
//! and a digest. The text must have passed a JSON parser first; other text gives a meaningless answer, never a panic.

use alloc::{format, vec::Vec};

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64_with_seed as hash;

use crate::{Error, Result};

/// Appends `text` to `out` without the whitespace between its tokens, so that it holds no line break.
pub fn write_compact(text: &str, max_depth: usize, out: &mut Vec<u8>) -> Result<()> {
    let text = text.as_bytes();
    let (mut at, mut copied, mut depth) = (0, 0, 0usize);
    while let Some(&byte) = text.get(at) {
        at += 1;
        match byte {
            b'"' => at = string_end(text, at),
            b'[' | b'{' if depth == max_depth => {
                return Err(Error::invalid(format!("nested deeper than {max_depth} levels")));
            }
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            b' ' | b'\t' | b'\n' | b'\r' => {
                out.extend_from_slice(&text[copied..at - 1]);
                copied = at;
            }
            _ => {}
        }
    }
    out.extend_from_slice(&text[copied..]);
    Ok(())
}

/// Sums up compact JSON values, in order. The order of an object's keys makes no difference; any other change does.
///
/// Each token is hashed with the path that leads to it, and the hashes are added. Digests are stored, so this never changes.
#[derive(Default)]
pub struct Digest {
    sum: u64,
    values: u64,
    open: Vec<Container>,
}

struct Container {
    path: u64,
    /// The index of the current item, in an array.
    index: Option<u64>,
}

impl Digest {
    pub fn add(&mut self, text: &[u8]) {
        let mut path = hash(&self.values.to_le_bytes(), 0);
        self.values += 1;
        let mut at = 0;
        while let Some(&byte) = text.get(at) {
            let start = at;
            at += 1;
            match byte {
                b'[' | b'{' => {
                    self.sum = self.sum.wrapping_add(hash(&[byte], path));
                    self.open.push(Container { path, index: (byte == b'[').then_some(0) });
                    path = hash(&0u64.to_le_bytes(), path);
                }
                b']' | b'}' => _ = self.open.pop(),
                b',' => {
                    if let Some(Container { path: array, index: Some(index) }) = self.open.last_mut() {
                        *index += 1;
                        path = hash(&index.to_le_bytes(), *array);
                    }
                }
                _ => {
                    at = if byte == b'"' { string_end(text, at) } else { scalar_end(text, at) };
                    match self.open.last() {
                        Some(object) if text.get(at) == Some(&b':') => {
                            at += 1;
                            path = hash(&text[start..at], object.path);
                        }
                        _ => self.sum = self.sum.wrapping_add(hash(&text[start..at], path)),
                    }
                }
            }
        }
    }

    pub fn finish(&self) -> u64 {
        self.sum
    }
}

/// Appends the JSON text of one of the protocol's own types to `out`.
pub fn write(value: &impl Serialize, out: &mut Vec<u8>) {
    out.extend_from_slice(text(value).as_bytes());
}

/// The JSON text of one of the protocol's own types.
pub fn text(value: &impl Serialize) -> alloc::string::String {
    serde_json::to_string(value).expect("wire types have string keys and no failing fields")
}

/// The position after the closing quote of the string whose contents begin at `at`.
fn string_end(text: &[u8], mut at: usize) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let find = |word: u64, byte: u8| {
        let differences = word ^ (ONES * u64::from(byte));
        differences.wrapping_sub(ONES) & !differences & (ONES << 7)
    };
    loop {
        // Eight bytes at a time: most strings are too short for memchr's set-up to pay.
        while let Some(word) = text.get(at..).and_then(|rest| rest.first_chunk()) {
            let word = u64::from_le_bytes(*word);
            let found = find(word, b'"') | find(word, b'\\');
            at += found.trailing_zeros() as usize / 8;
            if found != 0 {
                break;
            }
        }
        match text.get(at) {
            None => return text.len(),
            Some(b'"') => return at + 1,
            Some(b'\\') => at += 2,
            Some(_) => at += 1,
        }
    }
}

fn scalar_end(text: &[u8], at: usize) -> usize {
    text[at..].iter().position(|byte| matches!(byte, b',' | b']' | b'}')).map_or(text.len(), |length| at + length)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::Value;

    use super::*;

    fn compact(text: &str, max_depth: usize) -> Result<String> {
        let mut out = Vec::new();
        write_compact(text, max_depth, &mut out).map(|()| String::from_utf8(out).unwrap())
    }

    fn digest(values: &[&str]) -> u64 {
        let mut digest = Digest::default();
        values.iter().for_each(|value| digest.add(value.as_bytes()));
        digest.finish()
    }

    fn values() -> impl Strategy<Value = Value> {
        let text = || r#"[a" \\\n{\[\]},:é]{0,12}"#;
        let leaves = prop_oneof![Just(Value::Null), (0..3).prop_map(Value::from), text().prop_map(Value::from)];
        leaves.prop_recursive(5, 40, 4, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec((text(), inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    fn with_keys_reversed(value: &Value) -> String {
        let join = |parts: Vec<String>| parts.join(",");
        match value {
            Value::Array(items) => format!("[{}]", join(items.iter().map(with_keys_reversed).collect())),
            Value::Object(members) => {
                let members =
                    members.iter().rev().map(|(key, value)| format!("{}:{}", text(key), with_keys_reversed(value)));
                format!("{{{}}}", join(members.collect()))
            }
            leaf => leaf.to_string(),
        }
    }

    #[test]
    fn tokens_are_kept_as_sent() {
        let sent = "[ 9007199254740993 ,\r\n\t1.10, \"\\u0000 \\ud83d\\\\\" , 1E+2 ]";
        assert_eq!(compact(sent, 1).unwrap(), r#"[9007199254740993,1.10,"\u0000 \ud83d\\",1E+2]"#);
    }

    #[test]
    fn depth_counts_containers_and_not_brackets_in_strings() {
        assert!(compact(r#"[{"a":"[[[["},[]]"#, 2).is_ok());
        assert!(compact("[[[]]]", 2).is_err());
    }

    #[test]
    fn digest_tells_apart_what_differs() {
        let cases: &[&[&str]] = &[
            &["[1,2]"],
            &["[2,1]"],
            &["[[1],2]"],
            &["[1,[2]]"],
            &["[[1,2]]"],
            &["[]"],
            &["{}"],
            &["1"],
            &["1.0"],
            &["\"1\""],
            &["1", "2"],
            &["2", "1"],
            &[r#"{"a":1,"b":2}"#],
            &[r#"{"a":2,"b":1}"#],
            &[r#"{"a":{"b":1}}"#],
            &[r#"{"b":{"a":1}}"#],
            &[r#"{"a":{},"b":1}"#],
        ];
        let distinct: std::collections::BTreeSet<_> = cases.iter().map(|case| digest(case)).collect();
        assert_eq!(distinct.len(), cases.len());
    }

    #[test]
    fn stored_digests_stay_valid() {
        assert_eq!(digest(&[r#"{"eventType":"log","payload":[1,{"a":null}]}"#]), 0);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn pretty_text_compacts_to_what_a_serializer_writes(value in values()) {
            prop_assert_eq!(compact(&format!("{value:#}"), 256).unwrap(), value.to_string());
        }

        #[test]
        fn digests_are_equal_exactly_when_values_are(a in values(), b in values()) {
            prop_assert_eq!(digest(&[&a.to_string()]), digest(&[&with_keys_reversed(&a)]));
            prop_assert_eq!(digest(&[&a.to_string()]) == digest(&[&b.to_string()]), a == b);
        }

        #[test]
        fn text_that_is_not_json_causes_no_panic(text in r#"[a" \\{\[\]},:é]{0,40}"#) {
            digest(&[&text]);
            prop_assert!(compact(&text, 64).unwrap().len() <= text.len());
        }
    }
}
