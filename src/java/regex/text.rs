//! Bytes seen as text, with a way back from places in the text to places in the bytes.

use std::borrow::Cow;
use std::iter::Peekable;
use std::str::Utf8Chunks;

use super::engine::Spans;

pub(super) struct Text<'t> {
    bytes: &'t [u8],
    decoded: Cow<'t, str>,
    walk: Walk<'t>,
}

impl<'t> Text<'t> {
    pub(super) fn new(bytes: &'t [u8]) -> Self {
        let decoded = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed);
        Self { bytes, decoded, walk: Walk::new(bytes) }
    }

    pub(super) fn as_str(&self) -> &str {
        &self.decoded
    }

    /// Whether it is not empty, and holds nothing that Java takes for the end of a line.
    pub(super) fn is_one_line(&self) -> bool {
        !self.bytes.is_empty()
            && memchr::memchr2(b'\n', b'\r', self.bytes).is_none()
            && (self.bytes.is_ascii() || !self.decoded.contains(['\u{85}', '\u{2028}', '\u{2029}']))
    }

    /// Maps the spans of successive matches back to the bytes, in one pass and without a table.
    pub(super) fn restore(&mut self, spans: &mut Spans) {
        let Self { bytes, decoded: Cow::Owned(_), walk } = self else { return };
        if let Some(Some(whole)) = spans.first() {
            walk.advance_to(whole.start);
        }
        for span in spans.iter_mut().flatten() {
            // A group inside a look-behind starts before its match.
            let mut walk = if span.start < walk.in_text { Walk::new(bytes) } else { walk.clone() };
            *span = walk.advance_to(span.start)..walk.advance_to(span.end);
        }
    }
}

/// Stands at the start of a run of valid bytes, which some invalid ones may follow.
#[derive(Clone)]
struct Walk<'t> {
    runs: Peekable<Utf8Chunks<'t>>,
    in_text: usize,
    in_bytes: usize,
}

impl<'t> Walk<'t> {
    fn new(bytes: &'t [u8]) -> Self {
        Self { runs: bytes.utf8_chunks().peekable(), in_text: 0, in_bytes: 0 }
    }

    fn advance_to(&mut self, in_text: usize) -> usize {
        while let Some(run) = self.runs.next_if(|run| in_text > self.in_text + run.valid().len()) {
            self.in_text += run.valid().len() + char::REPLACEMENT_CHARACTER.len_utf8();
            self.in_bytes += run.valid().len() + run.invalid().len();
        }
        self.in_bytes + (in_text - self.in_text)
    }
}
