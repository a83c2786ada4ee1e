//! Cuts a stream of bytes into lines. A line that is very long, or slow to end, comes out in pieces. Secrets are
//! taken out first, and no piece ends within what may yet become one.

/// Escaped as JSON and again as base64, a piece is still well within an entry.
const PIECE_BYTES: usize = 32 << 10;

pub struct Lines {
    secrets: Vec<Vec<u8>>,
    unfinished: Vec<u8>,
}

/// Bytes without their line feed.
#[derive(Debug, PartialEq, Eq)]
pub struct Piece {
    pub bytes: Vec<u8>,
    /// Whether no line feed follows them.
    pub is_partial: bool,
}

impl Lines {
    /// What is too short to be a secret of Wakeline's, or too long, is left alone.
    pub fn new(secrets: impl Iterator<Item = String>) -> Self {
        let secrets = secrets
            .map(|secret| Vec::from(secret.trim()))
            .filter(|secret| (32..PIECE_BYTES / 4).contains(&secret.len()));
        Self { secrets: secrets.collect(), unfinished: Vec::new() }
    }

    pub fn push(&mut self, bytes: &[u8], pieces: &mut Vec<Piece>) {
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            let line = part.strip_suffix(b"\n");
            self.unfinished.extend_from_slice(line.unwrap_or(part));
            for secret in &self.secrets {
                while let Some(at) = memchr::memmem::find(&self.unfinished, secret) {
                    self.unfinished.splice(at..at + secret.len(), *b"[redacted]");
                }
            }
            while self.unfinished.len() > PIECE_BYTES {
                pieces.extend(self.take(self.settled(PIECE_BYTES)));
            }
            if line.is_some() {
                pieces.push(Piece { bytes: std::mem::take(&mut self.unfinished), is_partial: false });
            }
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.unfinished.is_empty()
    }

    /// What has come of the unfinished line. Until the stream's end, half a character waits for its other half.
    pub fn flush(&mut self, is_end: bool) -> Option<Piece> {
        self.take(if is_end { self.unfinished.len() } else { self.settled(self.unfinished.len()) })
    }

    /// How many of the first `length` bytes do not depend on what comes after them.
    fn settled(&self, length: usize) -> usize {
        let bytes = &self.unfinished[..length];
        let begun = |secret: &Vec<u8>| {
            (length.saturating_sub(secret.len())..length).find(|&at| secret.starts_with(&bytes[at..]))
        };
        whole_characters(&bytes[..self.secrets.iter().filter_map(begun).fold(length, usize::min)])
    }

    fn take(&mut self, length: usize) -> Option<Piece> {
        (length > 0).then(|| Piece { bytes: self.unfinished.drain(..length).collect(), is_partial: true })
    }
}

/// The length of `bytes` without the beginning of a character at their end.
fn whole_characters(bytes: &[u8]) -> usize {
    let is_cut_short = |&at: &usize| {
        str::from_utf8(&bytes[at..]).is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (bytes.len().saturating_sub(3)..bytes.len()).find(is_cut_short).unwrap_or(bytes.len())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const SECRET: &str = "abababab-a-secret-of-32-bytes-or-more";

    fn cut(reads: impl Iterator<Item = Vec<u8>>) -> Vec<Piece> {
        let (mut lines, mut pieces) = (Lines::new([SECRET.to_owned()].into_iter()), Vec::new());
        for read in reads {
            lines.push(&read, &mut pieces);
            pieces.extend(lines.flush(false));
        }
        pieces.extend(lines.flush(true));
        pieces
    }

    fn joined(pieces: &[Piece]) -> Vec<u8> {
        pieces
            .iter()
            .flat_map(|piece| [&piece.bytes[..], if piece.is_partial { b"" } else { b"\n" }].concat())
            .collect()
    }

    #[test]
    fn a_huge_line_is_cut_between_characters() {
        let line = "語".repeat(40_000) + "\n";
        let pieces = cut([line.clone().into_bytes()].into_iter());
        assert!(pieces.iter().all(|piece| piece.bytes.len() <= PIECE_BYTES && str::from_utf8(&piece.bytes).is_ok()));
        assert_eq!(joined(&pieces), line.as_bytes());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_bytes_come_back_whole(reads in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..40), 0..20)) {
            prop_assert_eq!(joined(&cut(reads.iter().cloned())), reads.concat());
        }

        #[test]
        fn no_read_or_cut_lets_a_secret_through(before in (PIECE_BYTES - 50)..PIECE_BYTES, size in prop_oneof![7..40usize, Just(1 << 16)]) {
            let text = |secret| format!("{}ab{secret}{secret}.", "x".repeat(before));
            prop_assert!(joined(&cut(text(SECRET).as_bytes().chunks(size).map(Vec::from))) == text("[redacted]").as_bytes());
        }

        #[test]
        fn no_read_splits_a_character(text in "[aé語🦀\n]{0,60}", size in 1..8usize) {
            let pieces = cut(text.as_bytes().chunks(size).map(Vec::from));
            prop_assert!(pieces.iter().all(|piece| str::from_utf8(&piece.bytes).is_ok()));
        }
    }
}
