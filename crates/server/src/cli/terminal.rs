//! Text from a run is anyone's. On its way to a terminal it may keep its colours, and can do nothing else there.

use std::{fmt, io::Write};

const ESCAPE: char = '\x1b';
const RESET: &str = "\x1b[0m";

/// Tells the person something, on standard error.
pub fn note(message: fmt::Arguments) {
    // If that is closed, there is nobody to tell.
    _ = writeln!(std::io::stderr(), "wakeline: {}", plain(&message.to_string()));
}

pub fn plain(text: &str) -> String {
    harmless(text, false)
}

/// Shows each control character but tab and line feed as a symbol. Colour sequences are kept, or dropped.
pub fn harmless(text: &str, keeps_colours: bool) -> String {
    let (mut out, mut rest, mut is_coloured) = (String::with_capacity(text.len()), text, false);
    while let Some((at, control)) = rest.char_indices().find(|&(_, c)| c.is_control() && !matches!(c, '\t' | '\n')) {
        out.push_str(&rest[..at]);
        rest = &rest[at..];
        let length = colour_length(rest).inspect(|&length| {
            if keeps_colours {
                out.push_str(&rest[..length]);
                is_coloured = true;
            }
        });
        if length.is_none() {
            out.push(char::from_u32(0x2400 + control as u32).filter(|_| control < ' ').unwrap_or('\u{fffd}'));
        }
        rest = &rest[length.unwrap_or(control.len_utf8())..];
    }
    out + rest + if is_coloured { RESET } else { "" }
}

/// The same JSON value, with the control characters that JSON allows unescaped escaped too.
pub fn harmless_json(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for piece in text.split_inclusive(char::is_control) {
        match piece.chars().next_back().filter(|last| last.is_control()) {
            Some(control) => {
                out.extend([&piece[..piece.len() - control.len_utf8()], &format!("\\u{:04x}", control as u32)])
            }
            None => out.push_str(piece),
        }
    }
    out
}

/// The length of the colour sequence that `text` begins with, if it does.
fn colour_length(text: &str) -> Option<usize> {
    let rest = text.strip_prefix(ESCAPE)?.strip_prefix('[')?;
    let rest = rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';' || c == ':').strip_prefix('m')?;
    Some(text.len() - rest.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_colours_reach_a_terminal() {
        let text = "\x1b[1;31mred\x1b]0;title\x07\x1b[2J\u{9b}2J\ra\tb";
        assert_eq!(harmless(text, true), "\x1b[1;31mred␛]0;title␇␛[2J\u{fffd}2J␍a\tb\x1b[0m");
        assert_eq!(plain(text), "red␛]0;title␇␛[2J\u{fffd}2J␍a\tb");
        assert_eq!(harmless_json("\"a\u{9b}b\u{7f}\""), r#""a\u009bb\u007f""#);
    }
}
