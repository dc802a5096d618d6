//! Undoing one layer of escapes, so that a text can be searched and then edited where it stands.

use std::ops::Range;

pub(super) struct Unescaped {
    pub text: Vec<u8>,
    /// For the end of each escape, its offset in `text` and in the original.
    ends: Vec<(u32, u32)>,
}

impl Unescaped {
    /// Undoes JSON's escapes and nginx's `\x22`, and if there are none of those, a URL's. `None` if nothing is escaped.
    pub fn of(original: &[u8]) -> Option<Self> {
        Self::by(original, b'\\', backslash).or_else(|| Self::by(original, b'%', percent))
    }

    pub fn of_string(original: &[u8]) -> Option<Self> {
        Self::by(original, b'\\', backslash)
    }

    fn by(original: &[u8], mark: u8, undo: fn(&[u8], &mut Vec<u8>) -> Option<usize>) -> Option<Self> {
        let (mut text, mut ends, mut copied) = (Vec::new(), Vec::new(), 0);
        for at in memchr::memchr_iter(mark, original) {
            if at >= copied {
                text.extend_from_slice(&original[copied..at]);
                copied = at;
                if let Some(len) = undo(&original[at + 1..], &mut text) {
                    copied += 1 + len;
                    ends.push((text.len() as u32, copied as u32));
                }
            }
        }
        (!ends.is_empty()).then(|| {
            text.extend_from_slice(&original[copied..]);
            Self { text, ends }
        })
    }

    /// Where a part of the text lies in the original.
    pub fn original(&self, part: Range<usize>) -> Range<usize> {
        let place =
            |offset: usize| match self.ends[..self.ends.partition_point(|end| end.0 as usize <= offset)] {
                [.., (end, original)] => original as usize + offset - end as usize,
                [] => offset,
            };
        place(part.start)..place(part.end)
    }
}

/// Adds what the escape at the start of `after` stands for, and gives its length.
fn backslash(after: &[u8], out: &mut Vec<u8>) -> Option<usize> {
    match after.first()? {
        b'x' => percent(&after[1..], out).map(|len| 1 + len),
        b'u' => {
            let low = after.get(5..).and_then(|rest| hex(rest.strip_prefix(b"\\u")?, 4));
            let first = char::decode_utf16([hex(&after[1..], 4)?].into_iter().chain(low)).next()?;
            let character = first.unwrap_or(char::REPLACEMENT_CHARACTER);
            out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            Some(6 * character.len_utf16() - 1)
        }
        letter => {
            out.push(b"\"\\/\x08\x0c\n\r\t"[b"\"\\/bfnrt".iter().position(|known| known == letter)?]);
            Some(1)
        }
    }
}

fn percent(after: &[u8], out: &mut Vec<u8>) -> Option<usize> {
    out.push(hex(after, 2)? as u8);
    Some(2)
}

fn hex(text: &[u8], len: usize) -> Option<u16> {
    text.get(..len)?.iter().try_fold(0, |sum, digit| Some(sum << 4 | char::from(*digit).to_digit(16)? as u16))
}
