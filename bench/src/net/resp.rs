//! RESP2, Valkey's protocol. A reply of another type than expected, such as an error, is an error that quotes it.

use anyhow::anyhow;

use super::{Stop, bytes, put};

pub fn put_command<const N: usize>(out: &mut Vec<u8>, arguments: [&[u8]; N]) {
    let mut number = itoa::Buffer::new();
    put(out, ["*", number.format(N), "\r\n"]);
    for argument in arguments {
        put(out, ["$", number.format(argument.len()), "\r\n"]);
        out.extend_from_slice(argument);
        put(out, ["\r\n"]);
    }
}

/// The start of an array: how many values follow.
pub fn array(input: &mut &[u8]) -> Result<usize, Stop> {
    length(input, b'*')
}

pub fn string<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Stop> {
    let length = length(input, b'$')?;
    Ok(&bytes(input, length + 2)?[..length])
}

fn length(input: &mut &[u8], kind: u8) -> Result<usize, Stop> {
    // These lines are a few bytes long, so a plain search is the fastest.
    let end = input.iter().position(|byte| *byte == b'\r').ok_or(Stop::Short)?;
    match &bytes(input, end + 2)?[..end] {
        [first, digits @ ..] if *first == kind && digits.iter().all(u8::is_ascii_digit) => {
            Ok(digits.iter().fold(0, |length, digit| length * 10 + usize::from(digit - b'0')))
        }
        line => Err(anyhow!("unexpected reply: {}", String::from_utf8_lossy(line)).into()),
    }
}
