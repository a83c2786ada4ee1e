//! Checks a payload in one pass, without changing a token: its grammar, its depth, whether it has whitespace to remove,
//! and its digest.
//!
//! A general parser would round `1.10`, refuse a lone surrogate or stop at 128 levels, and needs a second pass for the
//! rest. This one accepts exactly what `serde_json` accepts as a `RawValue`, and the tests hold it to that.

use alloc::{format, string::String, vec::Vec};

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64_with_seed as hash;

use crate::{Error, Result};

/// A position in JSON text. After an error it is of no further use.
pub struct Scanner<'a> {
    text: &'a str,
    at: usize,
    /// Whether whitespace was skipped within the current value.
    is_spaced: bool,
    open: Vec<Container>,
}

/// One value's text.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub text: &'a str,
    is_spaced: bool,
    /// Independent of whitespace and of the order of keys; any other change shows. Zero unless it was asked for.
    ///
    /// Each token is hashed with the path that leads to it, and the hashes are added. Digests are stored, so this never
    /// changes.
    pub digest: u64,
}

struct Container {
    closer: u8,
    path: u64,
    items: u64,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0, is_spaced: false, open: Vec::new() }
    }

    /// The offset of the next token.
    #[inline(always)]
    pub fn offset(&mut self) -> usize {
        self.peek();
        self.at
    }

    /// The offset just past the last token.
    pub fn end_offset(&self) -> usize {
        self.at
    }

    /// Takes the next token if it is this punctuation.
    #[inline(always)]
    pub fn eat(&mut self, punctuation: u8) -> bool {
        let is_next = self.peek() == Some(punctuation);
        self.at += usize::from(is_next);
        is_next
    }

    /// After an item or a member: whether another follows, or else takes `closer`.
    #[inline(always)]
    pub fn has_more(&mut self, closer: u8) -> Result<bool> {
        if self.eat(b',') {
            Ok(true)
        } else if self.eat(closer) {
            Ok(false)
        } else {
            Err(self.expected(if closer == b']' { "a comma or ]" } else { "a comma or }" }))
        }
    }

    /// Takes a member's name and its colon. The name keeps its quotes and escapes.
    #[inline(always)]
    pub fn key(&mut self) -> Result<&'a str> {
        let start = self.offset();
        if !self.eat(b'"') {
            return Err(self.expected("a name in double quotes"));
        }
        self.rest_of_string()?;
        let key = &self.text[start..self.at];
        if self.eat(b':') { Ok(key) } else { Err(self.expected("a colon")) }
    }

    pub fn value<const DIGESTS: bool>(&mut self, max_depth: usize) -> Result<Value<'a>> {
        let hash = |bytes: &[u8], seed| if DIGESTS { hash(bytes, seed) } else { 0 };
        let (start, bytes, mut path, mut digest) = (self.offset(), self.text.as_bytes(), 0, 0u64);
        self.is_spaced = false;
        loop {
            let token = self.offset();
            let closer = self.token()?;
            digest = digest.wrapping_add(hash(&bytes[token..self.at], path));
            if closer.is_some() && self.open.len() == max_depth {
                return Err(Error::invalid(format!("nested deeper than {max_depth} levels")));
            }
            match closer {
                Some(closer) if !self.eat(closer) => self.open.push(Container { closer, path, items: 0 }),
                _ => {
                    while let Some(closer) = self.open.last().map(|open| open.closer)
                        && !self.has_more(closer)?
                    {
                        self.open.pop();
                    }
                }
            }
            let Some(open) = self.open.last_mut() else {
                return Ok(Value { text: &self.text[start..self.at], is_spaced: self.is_spaced, digest });
            };
            open.items += 1;
            let Container { closer, path: parent, items } = *open;
            path =
                if closer == b']' { hash(&items.to_le_bytes(), parent) } else { hash(self.key()?.as_bytes(), parent) };
        }
    }

    /// Checks that only whitespace is left.
    pub fn finish(&mut self) -> Result<()> {
        if self.peek().is_none() { Ok(()) } else { Err(self.expected("nothing more")) }
    }

    /// An error that says where, and quotes nothing.
    #[cold]
    pub fn expected(&self, what: &str) -> Error {
        let Some(before) = self.text.as_bytes().get(..self.at).filter(|_| self.at < self.text.len()) else {
            return Error::invalid(format!("the JSON ends too soon: expected {what}"));
        };
        let column =
            before.iter().rev().take_while(|&&byte| byte != b'\n').filter(|&&byte| byte & 0xc0 != 0x80).count() + 1;
        Error::invalid(match before.iter().filter(|&&byte| byte == b'\n').count() {
            0 => format!("expected {what} at column {column}"),
            breaks => format!("expected {what} at line {}, column {column}", breaks + 1),
        })
    }

    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.byte()? {
                byte @ 0x21.. => return Some(byte),
                b' ' | b'\t' | b'\n' | b'\r' => (self.at, self.is_spaced) = (self.at + 1, true),
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// Takes a scalar, or an opening bracket. For a bracket, returns the one that closes it.
    #[inline(always)]
    fn token(&mut self) -> Result<Option<u8>> {
        let word = match self.byte() {
            Some(b'"') => {
                self.at += 1;
                return self.rest_of_string().map(|()| None);
            }
            Some(b'-' | b'0'..=b'9') => return self.number().map(|()| None),
            Some(opener @ (b'[' | b'{')) => {
                self.at += 1;
                return Ok(Some(opener + 2));
            }
            Some(b't') => "true",
            Some(b'f') => "false",
            _ => "null",
        };
        if !self.text.as_bytes()[self.at..].starts_with(word.as_bytes()) {
            return Err(self.expected("a JSON value"));
        }
        self.at += word.len();
        Ok(None)
    }

    #[inline(always)]
    fn rest_of_string(&mut self) -> Result<()> {
        let bytes = self.text.as_bytes();
        loop {
            self.at = skip_plain(bytes, self.at);
            let escape_bytes = match bytes[self.at..] {
                [b'"', ..] => {
                    self.at += 1;
                    return Ok(());
                }
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => 6,
                [b'\\', ..] => return Err(self.expected("a valid escape")),
                _ => return Err(self.expected("a closing quote, or an escaped control character")),
            };
            self.at += escape_bytes;
        }
    }

    #[inline(always)]
    fn number(&mut self) -> Result<()> {
        self.skip(*b"-");
        if !self.skip(*b"0") {
            self.digits()?;
        }
        if self.skip(*b".") {
            self.digits()?;
        }
        if self.skip(*b"eE") {
            self.skip(*b"+-");
            self.digits()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn skip<const N: usize>(&mut self, one_of: [u8; N]) -> bool {
        let is_next = self.byte().is_some_and(|byte| one_of.into_iter().any(|one| one == byte));
        self.at += usize::from(is_next);
        is_next
    }

    #[inline(always)]
    fn digits(&mut self) -> Result<()> {
        let count = self.text.as_bytes()[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count > 0 { Ok(()) } else { Err(self.expected("a digit")) }
    }
}

impl Value<'_> {
    /// Appends the text to `out` without the whitespace between its tokens, so that it holds no line break.
    pub fn write_compact(&self, out: &mut Vec<u8>) {
        let (bytes, mut scanner, mut copied) = (self.text.as_bytes(), Scanner::new(self.text), 0);
        while let Some(byte) = scanner.byte().filter(|_| self.is_spaced) {
            scanner.at += 1;
            if byte == b'"' {
                _ = scanner.rest_of_string();
            } else if byte <= b' ' {
                out.extend_from_slice(&bytes[copied..scanner.at - 1]);
                copied = scanner.at;
            }
        }
        out.extend_from_slice(&bytes[copied..]);
    }
}

/// The first quote, backslash or control character from `at` on, or the end.
#[inline(always)]
fn skip_plain(bytes: &[u8], mut at: usize) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let below = |word: u64, bound: u8| word.wrapping_sub(ONES * u64::from(bound)) & !word & (ONES << 7);
    // Eight bytes at a time: most strings are too short for a vector search's set-up to pay.
    while let Some(word) = bytes[at..].first_chunk().map(|word| u64::from_le_bytes(*word)) {
        let found =
            below(word ^ (ONES * u64::from(b'"')), 1) | below(word ^ (ONES * u64::from(b'\\')), 1) | below(word, b' ');
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at + bytes[at..].iter().take_while(|&&byte| byte >= b' ' && byte != b'"' && byte != b'\\').count()
}

/// The JSON text of one of the protocol's own types.
pub fn text(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("wire types have string keys and no failing fields")
}

#[cfg(test)]
mod tests;
