//! Reading the records of a stream, whose bytes come only once.

use std::time::{Duration, Instant};

use super::framing::{Frame, Pending};
use super::lines::Scratch;
use super::{Framer, LineError, LineFormat};
use crate::event::EventRef;

/// Splits a stream into lines, or into a framer's records: [`push`](Self::push) what arrives, then call
/// [`next_line`](Self::next_line) until it gives `None`.
#[derive(Default)]
pub struct Lines {
    framer: Framer,
    format: LineFormat,
    max_bytes: usize,
    buffer: Vec<u8>,
    start: usize,
    /// With `quiet` and `at_end`, as in [`Pending`].
    scanned: usize,
    quiet: Duration,
    at_end: bool,
    /// When bytes last came.
    pub(crate) pushed: Option<Instant>,
    is_past_mark: bool,
    /// Whether the rest of a line that was too long is being dropped.
    skipping: bool,
    scratch: Scratch,
}

impl Lines {
    /// A splitter that refuses lines of more than `max_bytes`, and so holds little more than that.
    pub fn new(format: LineFormat, max_bytes: usize) -> Self {
        Self { format, max_bytes, ..Self::default() }
    }

    pub(crate) fn framed_by(self, framer: &Framer) -> Self {
        Self { framer: framer.clone(), ..self }
    }

    /// Adds bytes of the stream.
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.buffer.extend_from_slice(bytes);
        (self.pushed, self.quiet) = (Some(Instant::now()), Duration::ZERO);
    }

    /// Notes that the stream has just been read. Time alone proves no quiet: its bytes may be waiting in the pipe.
    pub(crate) fn note_read(&mut self) {
        self.quiet = self.pushed.map_or(Duration::ZERO, |pushed| pushed.elapsed());
    }

    /// Ends the stream, so that an unfinished last line counts.
    pub fn finish(&mut self) {
        self.at_end = true;
    }

    /// The next line. After an error that line is dropped, and the next call goes on behind it.
    pub fn next_line(&mut self) -> Result<Option<EventRef<'_>>, LineError> {
        if !self.is_past_mark {
            let marks: [&[u8]; 3] = [b"\xef\xbb", b"\xfe", b"\xff"];
            if !self.at_end && marks.iter().any(|mark| mark.starts_with(&self.buffer)) {
                return Ok(None);
            }
            ((self.format, self.start), self.is_past_mark) = (self.format.after_mark(&self.buffer), true);
        }
        let Self { ref format, scanned, quiet, at_end, .. } = *self;
        if self.skipping {
            let rest = &self.buffer[self.start..];
            let line = format.split(rest, 0, at_end);
            self.start += line.map_or(rest.len() - rest.len() % format.unit(), |line| line.whole);
            self.skipping = line.is_none();
        }
        let bytes = &self.buffer[self.start..];
        match self.framer.next(&Pending { bytes, format, scanned, quiet, at_end }) {
            Frame::Record(event, _, covered) => {
                (self.start, self.scanned) = (self.start + covered.bytes, 0);
                if event.body.len() > self.max_bytes {
                    return Err(LineError::TooLong(self.max_bytes));
                }
                Ok(Some(EventRef { body: format.body(event.body, &mut self.scratch)?, ..event }))
            }
            Frame::Given(_) => {
                unreachable!("a stream is read from its start, so no line has been given before")
            }
            // A line of the largest size may be followed by all but the last byte of CR LF.
            Frame::Wait(_) if bytes.len() < self.max_bytes.saturating_add(2 * format.unit()) => {
                self.scanned = if self.skipping { 0 } else { bytes.len() };
                Ok(None)
            }
            Frame::Wait(_) => {
                self.start += bytes.len() - bytes.len() % format.unit();
                (self.scanned, self.skipping) = (0, true);
                Err(LineError::TooLong(self.max_bytes))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::num::NonZeroUsize;

    use super::*;
    use crate::config::Value;
    use crate::source::reading::{Charset, DecodeErrorPolicy};

    fn format(input: &str) -> LineFormat {
        LineFormat { input: Charset::parse(input).unwrap(), ..LineFormat::default() }
    }

    /// The lines, with `!` for an error. They must be the same wherever the stream is cut.
    fn lines(format: LineFormat, bytes: &[u8]) -> Vec<Vec<u8>> {
        let in_pieces = |size| {
            let (mut lines, mut found) = (Lines::new(format, 20), Vec::new());
            for piece in bytes.chunks(size).map(Some).chain([None]) {
                match piece {
                    Some(piece) => lines.push(piece),
                    None => lines.finish(),
                }
                while let Some(line) = lines.next_line().unwrap_or(Some(EventRef::new(b"!"))) {
                    found.push(line.body.to_vec());
                }
            }
            found
        };
        let whole = in_pieces(bytes.len());
        (1..bytes.len()).for_each(|size| assert_eq!(in_pieces(size), whole, "in pieces of {size}"));
        whole
    }

    fn text(format: LineFormat, bytes: &[u8]) -> String {
        String::from_utf8(lines(format, bytes).join(&b'|')).unwrap()
    }

    #[test]
    fn marks_and_line_ends_are_dropped_and_other_bytes_kept() {
        let expected: [&[u8]; 4] = [b"one", b"", b"\xff\rx", b"last"];
        assert_eq!(lines(LineFormat::default(), b"\xef\xbb\xbfone\r\n\n\xff\rx\nlast"), expected);
    }

    #[test]
    fn utf_16_is_split_between_characters() {
        let units = || "\u{a0a}\u{100}\u{a00}\r\n😀\n".encode_utf16();
        let little: Vec<u8> = units().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = units().flat_map(u16::to_be_bytes).collect();
        let marked = [b"\xff\xfe", &little[..]].concat();
        for (name, bytes) in [("UTF-16LE", &little), ("UTF-16", &big), ("UTF-16", &marked), ("UTF8", &marked)]
        {
            assert_eq!(text(format(name), bytes), "\u{a0a}\u{100}\u{a00}|😀", "{name}");
        }
    }

    #[test]
    fn character_sets_have_their_java_meaning() {
        assert_eq!(text(format("ISO-8859-1"), b"\x80\xfc"), "\u{80}ü");
        assert_eq!(text(format("Cp1252"), b"\x80"), "€");
        assert_eq!(text(format("GBK"), b"\xd6\xd0\n"), "中");
        assert_eq!(text(format("US-ASCII"), b"\x80\nok"), "!|ok");
        let to_latin = LineFormat { output: format("latin1").input, ..LineFormat::default() };
        assert_eq!(lines(to_latin, "ü\n€".as_bytes()), [b"\xfc", b"!"]);
    }

    #[test]
    fn each_policy_treats_bad_bytes_its_way() {
        use DecodeErrorPolicy::{Fail, Ignore, Replace};
        for (policy, expected) in [(Fail, "!"), (Replace, "a\u{fffd}b\u{fffd}"), (Ignore, "ab")] {
            let format = LineFormat { on_error: Some(policy), ..LineFormat::default() };
            assert_eq!(text(format, b"a\xffb\xc3"), expected);
        }
    }

    #[test]
    fn a_set_length_splits_between_characters_and_adds_no_empty_line() {
        let limited = |name| LineFormat { max_chars: NonZeroUsize::new(2), ..format(name) };
        assert_eq!(text(limited("UTF-8"), "äöü€x\r\nab\r\ncd\ne".as_bytes()), "äö|ü€|x|ab|cd|e");
        assert_eq!(text(limited("GBK"), b"a\xd6\xd0\xd6\xd0\n"), "a中|中");
    }

    #[test]
    fn a_line_over_the_limit_is_one_error() {
        let bytes = format!("{}\r\n{}\nnext\n", "x".repeat(20), "y".repeat(70));
        assert_eq!(text(LineFormat::default(), bytes.as_bytes()), format!("{}|!|next", "x".repeat(20)));
    }
}
