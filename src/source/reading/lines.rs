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

    pub(crate) fn line_feed(&self) -> &'static [u8] {
        &self.input.line_end()[self.unit()..]
    }

    /// `bytes` without an unfinished last line.
    pub(crate) fn whole_lines<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        let next = |from: &usize| Some(self.find_line_feed(bytes, *from)? + self.unit());
        &bytes[..std::iter::successors(Some(0), next).last().unwrap_or(0)]
    }

    /// The offset of the first line feed at or after `from`. `bytes` begins with a whole character.
    #[inline]
    pub(crate) fn find_line_feed(&self, bytes: &[u8], from: usize) -> Option<usize> {
        if self.unit() == 1 {
            return memchr::memchr(b'\n', &bytes[from..]).map(|at| from + at);
        }
        let (from, line_feed) = (from & !1, self.line_feed());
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
