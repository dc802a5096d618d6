//! Splitting bytes into lines, and turning each into an event's body.

use std::num::NonZeroUsize;

use super::{Charset, DecodeErrorPolicy};

/// How bytes become lines. A line ends at LF or CR LF. By default its bytes pass through unchecked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LineFormat {
    /// The input's character set. A byte order mark chooses among UTF-8 and UTF-16.
    pub input: Charset,
    /// The bodies' character set.
    pub output: Charset,
    /// What to do with bytes that are not text. Unset, UTF-8 passes through and the others fail.
    pub on_error: Option<DecodeErrorPolicy>,
    /// The number of characters after which a line goes on in the next event.
    pub max_chars: Option<NonZeroUsize>,
}

/// Why a line cannot become an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LineError {
    /// It has more than this many bytes.
    #[error("a line is longer than the limit of {0} bytes")]
    TooLong(usize),
    /// It is not text in the named character set.
    #[error("a line is not valid {0}")]
    Malformed(&'static str),
    /// It has a character that the named character set lacks.
    #[error("a line cannot be written in {0}")]
    Unmappable(&'static str),
}

/// The first line of some bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    /// Its length without the line end.
    pub text: usize,
    /// Its length with the line end.
    pub whole: usize,
}

/// Buffers for converting a line.
#[derive(Debug, Default)]
pub(crate) struct Scratch {
    text: String,
    bytes: Vec<u8>,
}

impl LineFormat {
    /// The format of a stream that begins with `head`, and the length of its byte order mark.
    pub(crate) fn after_mark(self, head: &[u8]) -> (Self, usize) {
        let (input, len) = self.input.after_mark(head);
        (Self { input, ..self }, len)
    }

    /// The bytes in a line feed.
    #[inline]
    pub(crate) fn unit(&self) -> usize {
        self.input.line_end().len() / 2
    }

    /// The offset of the first line feed at or after `from`. `bytes` begins with a whole character.
    #[inline]
    pub(crate) fn find_line_feed(&self, bytes: &[u8], from: usize) -> Option<usize> {
        if self.unit() == 1 {
            return memchr::memchr(b'\n', &bytes[from..]).map(|at| from + at);
        }
        let (from, line_feed) = (from & !1, &self.input.line_end()[2..]);
        let mut units = memchr::memchr_iter(b'\n', &bytes[from..]).map(|at| (from + at) & !1);
        units.find(|&at| bytes[at..].starts_with(line_feed))
    }

    /// Finds the first line, given that the first `scanned` bytes hold no line feed.
    /// An unfinished line counts only `at_end`.
    #[inline]
    pub(crate) fn split(&self, bytes: &[u8], scanned: usize, at_end: bool) -> Option<Span> {
        match self.max_chars {
            None => self.split_whole(bytes, scanned, at_end),
            Some(max_chars) => self.split_limited(bytes, max_chars.get(), at_end),
        }
    }

    #[inline]
    fn split_whole(&self, bytes: &[u8], scanned: usize, at_end: bool) -> Option<Span> {
        let Some(at) = self.find_line_feed(bytes, scanned) else {
            return (at_end && !bytes.is_empty()).then_some(Span { text: bytes.len(), whole: bytes.len() });
        };
        let unit = self.unit();
        let has_return = match unit {
            1 => at > 0 && bytes[at - 1] == b'\r',
            _ => bytes[..at + unit].ends_with(self.input.line_end()),
        };
        Some(Span { text: if has_return { at - unit } else { at }, whole: at + unit })
    }

    fn split_limited(&self, bytes: &[u8], max_chars: usize, at_end: bool) -> Option<Span> {
        // No character takes more than eight bytes, with the escape before it.
        let window = &bytes[..bytes.len().min(max_chars.saturating_add(2).saturating_mul(8))];
        let line = self.split_whole(window, 0, at_end || window.len() < bytes.len());
        let text = &window[..line.map_or(window.len(), |line| line.text)];
        if text.len() <= max_chars {
            return line;
        }
        let cut = self.input.prefix_len(text, max_chars);
        let may_end_there = line.is_none() && self.input.line_end().starts_with(&text[cut..]);
        if cut == text.len() || may_end_there { line } else { Some(Span { text: cut, whole: cut }) }
    }

    /// The body of the event for one line.
    #[inline]
    pub(crate) fn body<'a>(&self, line: &'a [u8], scratch: &'a mut Scratch) -> Result<&'a [u8], LineError> {
        if self.input == Charset::UTF_8 && self.output == Charset::UTF_8 && self.on_error.is_none() {
            return Ok(line);
        }
        self.convert(line, scratch)
    }

    fn convert<'a>(&self, line: &[u8], scratch: &'a mut Scratch) -> Result<&'a [u8], LineError> {
        let policy = self.on_error.unwrap_or(DecodeErrorPolicy::Fail);
        scratch.text.clear();
        if !self.input.decode(line, policy, &mut scratch.text) {
            return Err(LineError::Malformed(self.input.name()));
        }
        if self.output == Charset::UTF_8 {
            return Ok(scratch.text.as_bytes());
        }
        scratch.bytes.clear();
        if !self.output.encode(&scratch.text, &mut scratch.bytes) && policy == DecodeErrorPolicy::Fail {
            return Err(LineError::Unmappable(self.output.name()));
        }
        Ok(&scratch.bytes)
    }
}

/// Splits a stream into lines: [`push`](Self::push) what arrives, then call
/// [`next_line`](Self::next_line) until it gives `None`.
#[derive(Debug)]
pub struct Lines {
    format: LineFormat,
    max_bytes: usize,
    buffer: Vec<u8>,
    start: usize,
    /// How many bytes after `start` are known to hold no line feed.
    scanned: usize,
    at_start: bool,
    at_end: bool,
    /// Whether the rest of a line that was too long is being dropped.
    skipping: bool,
    scratch: Scratch,
}

impl Lines {
    /// A splitter that refuses lines of more than `max_bytes`, and so holds little more than that.
    pub fn new(format: LineFormat, max_bytes: usize) -> Self {
        let (buffer, scratch) = Default::default();
        let (at_start, at_end, skipping) = (true, false, false);
        Self { format, max_bytes, buffer, start: 0, scanned: 0, at_start, at_end, skipping, scratch }
    }

    /// Adds bytes of the stream.
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.buffer.extend_from_slice(bytes);
    }

    /// Ends the stream, so that an unfinished last line counts.
    pub fn finish(&mut self) {
        self.at_end = true;
    }

    /// The next line's body. After an error that line is dropped, and the next call goes on behind it.
    pub fn next_line(&mut self) -> Result<Option<&[u8]>, LineError> {
        if self.at_start {
            let marks: [&[u8]; 3] = [b"\xef\xbb", b"\xfe", b"\xff"];
            if !self.at_end && marks.iter().any(|mark| mark.starts_with(&self.buffer)) {
                return Ok(None);
            }
            (self.format, self.start) = self.format.after_mark(&self.buffer);
            self.at_start = false;
        }
        loop {
            let rest = &self.buffer[self.start..];
            let Some(line) = self.format.split(rest, self.scanned, self.at_end) else {
                return self.hold_unfinished().map(|()| None);
            };
            let text = self.start..self.start + line.text;
            (self.start, self.scanned) = (self.start + line.whole, 0);
            if std::mem::take(&mut self.skipping) {
                continue;
            }
            if line.text > self.max_bytes {
                return Err(LineError::TooLong(self.max_bytes));
            }
            return self.format.body(&self.buffer[text], &mut self.scratch).map(Some);
        }
    }

    fn hold_unfinished(&mut self) -> Result<(), LineError> {
        let (held, unit) = (self.buffer.len() - self.start, self.format.unit());
        self.scanned = held;
        // A line of the largest size may be followed by all but the last byte of CR LF.
        if !self.skipping && held < self.max_bytes.saturating_add(2 * unit) {
            return Ok(());
        }
        (self.start, self.scanned) = (self.start + held - held % unit, 0);
        if std::mem::replace(&mut self.skipping, true) {
            Ok(())
        } else {
            Err(LineError::TooLong(self.max_bytes))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Value;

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
                while let Some(line) = lines.next_line().unwrap_or(Some(b"!")) {
                    found.push(line.to_vec());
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
