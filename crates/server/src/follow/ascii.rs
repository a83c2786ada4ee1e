//! The same JSON value in ASCII alone. One other character makes a JavaScript engine decode a whole message the slow way,
//! and hold it at two bytes a character.

/// Escaping may add at most one part in this many, so text that is mostly in another script goes as it is.
const MOST_GROWTH: usize = 6;
const HEX: &[u8; 16] = b"0123456789abcdef";

/// `json` with its escapes, or as it was if they would add much, or take it past `most_bytes`.
pub fn escaped(json: Vec<u8>, most_bytes: usize) -> Vec<u8> {
    let Some(text) = simdutf8::basic::from_utf8(&json).ok().filter(|text| !text.is_ascii()) else { return json };
    let most_bytes = most_bytes.min(json.len() + json.len() / MOST_GROWTH);
    let (mut out, mut rest) = (Vec::with_capacity(most_bytes), text);
    while !rest.is_empty() && out.len() <= most_bytes {
        let (plain, other) = rest.split_at(encoding_rs::Encoding::ascii_valid_up_to(rest.as_bytes()));
        out.extend_from_slice(plain.as_bytes());
        let mut characters = other.chars();
        let mut units = [0; 2];
        for unit in characters.next().map_or(&[][..], |character| character.encode_utf16(&mut units)) {
            out.extend_from_slice(b"\\u");
            out.extend([12, 8, 4, 0].map(|shift| HEX[usize::from(unit >> shift & 15)]));
        }
        rest = characters.as_str();
    }
    if out.len() <= most_bytes { out } else { json }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_little_is_escaped_and_a_lot_is_left() {
        let quoted = |text: &str| format!("\"{}{text}\"", "-".repeat(100)).into_bytes();
        assert_eq!(escaped(quoted("é→🦀."), 999), quoted(r"\u00e9\u2192\ud83e\udd80."));
        assert_eq!(escaped(quoted("é"), 107), quoted("é"));
        assert_eq!(escaped(quoted("日本語のテキストです"), 999), quoted("日本語のテキストです"));
    }
}
