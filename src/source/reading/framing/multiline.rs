//! Joining neighbouring lines into records.

use super::traces::Trace;
use super::{Covered, Frame, Multiline, Pending, UNTIL_THE_END, clear};
use crate::event::EventRef;
use crate::source::reading::lines::Span;

#[derive(Clone)]
pub(crate) struct Joiner {
    rule: Multiline,
    /// The lines that the first record is known to have.
    record: Option<Span>,
    trace: Trace,
    body: Vec<u8>,
}

impl Joiner {
    pub(super) fn new(rule: Multiline) -> Self {
        Self { rule, record: None, trace: Trace::None, body: Vec::new() }
    }

    pub(super) fn reset(&mut self) {
        (self.record, self.trace) = (None, Trace::None);
        clear(&mut self.body);
    }

    pub(super) fn next<'a>(&'a mut self, pending: &Pending<'a>) -> Frame<'a> {
        let Pending { bytes, format, scanned, quiet, at_end } = *pending;
        let mut at = self.record.map_or(0, |record| record.whole);
        while let Some(line) = format.split(&bytes[at..], scanned.saturating_sub(at), at_end) {
            let continues = self.rule.continues(&mut self.trace, &bytes[at..at + line.text], format.input);
            if let Some(record) = self.record.filter(|_| !continues || at + line.text > self.rule.max_bytes) {
                self.record = Some(line);
                return self.give(record, pending);
            }
            self.record = Some(Span { text: at + line.text, whole: at + line.whole });
            at += line.whole;
        }
        let Some(record) = self.record else { return Frame::Wait(None) };
        if !at_end && bytes.len() <= self.rule.max_bytes + 2 * format.unit() {
            if quiet < self.rule.timeout {
                return Frame::Wait(Some(self.rule.timeout));
            }
            // The rest of the record may be in its writer's buffer.
            if self.rule.may_continue(self.trace, &bytes[at..], format.input) {
                return Frame::Wait(Some(UNTIL_THE_END));
            }
        }
        (self.record, self.trace) = (None, Trace::None);
        self.give(record, pending)
    }

    /// The lines of a body end in a line feed alone.
    #[inline]
    fn give<'a>(&'a mut self, record: Span, Pending { bytes, format, .. }: &Pending<'a>) -> Frame<'a> {
        let mut body = &bytes[..record.text];
        if memchr::memchr(b'\r', body).is_some() {
            self.body.clear();
            while let Some(line) = format.split(body, 0, false) {
                self.body.extend_from_slice(&body[..line.text]);
                self.body.extend_from_slice(format.line_feed());
                body = &body[line.whole..];
            }
            self.body.extend_from_slice(body);
            body = &self.body;
        }
        Frame::Record(EventRef::new(body), 0, Covered::first(record.whole))
    }
}
