//! The queue as a few spans of the log, however many events they hold.

use std::collections::VecDeque;

/// A place between two events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Point {
    /// The number of the event after it.
    pub seq: u64,
    /// Bytes of headers and bodies put before it. After damage this is an estimate.
    pub volume: u64,
    pub segment: u64,
    pub offset: u64,
}

/// The events from `start.seq` up to `end.seq`, which lie between those places in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub start: Point,
    pub end: Point,
}

impl Span {
    pub fn events(&self) -> u64 {
        self.end.seq.saturating_sub(self.start.seq)
    }

    pub fn bytes(&self) -> u64 {
        self.end.volume.saturating_sub(self.start.volume)
    }

    /// Whether reading on from this span's end leads to `next`. Consecutive segments are always joined
    /// by a Seal, since recovery skips a number. A span never grows over a segment without events,
    /// which would keep that from being recycled.
    fn leads_to(&self, next: &Self) -> bool {
        self.end.seq == next.start.seq
            && matches!(next.start.segment.checked_sub(self.end.segment), Some(0 | 1))
    }
}

/// Spans in order of sequence number, none empty and none overlapping.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Spans {
    spans: VecDeque<Span>,
    events: u64,
    bytes: u128,
}

impl Spans {
    pub fn events(&self) -> u64 {
        self.events
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.try_into().unwrap_or(u64::MAX)
    }

    pub fn first(&self) -> Option<Span> {
        self.spans.front().copied()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Span> {
        self.spans.iter()
    }

    /// Whether a span reaches into the segment.
    pub fn touches(&self, segment: u64) -> bool {
        let index = self.spans.partition_point(|span| span.end.segment < segment);
        self.spans.get(index).is_some_and(|span| span.start.segment <= segment)
    }

    /// Whether any of the events from `first` up to `end` is here.
    pub fn overlaps(&self, first: u64, end: u64) -> bool {
        let index = self.spans.partition_point(|span| span.end.seq <= first);
        first < end && self.spans.get(index).is_some_and(|span| span.start.seq < end)
    }

    /// Whether a put in this segment, from this number on, would only lengthen the last span.
    pub(crate) fn ends_in(&self, segment: u64, seq: u64) -> bool {
        let start = Point { seq, segment, ..Point::default() };
        self.spans.back().is_some_and(|last| last.leads_to(&Span { start, end: start }))
    }

    /// Whether removing these events would leave a span in two parts.
    pub(crate) fn is_split_by(&self, gone: &Span) -> bool {
        let around = self.spans.get(self.spans.partition_point(|span| span.end.seq <= gone.start.seq));
        around.is_some_and(|span| span.start.seq < gone.start.seq && gone.end.seq < span.end.seq)
    }

    /// Fewer spans whose removal removes the same events: neighbours with nothing left between them are one.
    pub(crate) fn bridge(&self, mut taken: Vec<Span>) -> Vec<Span> {
        taken.sort_unstable_by_key(|span| span.start.seq);
        taken.dedup_by(|next, last| {
            let following = self.spans.get(self.spans.partition_point(|span| span.end.seq <= last.end.seq));
            let is_joined = following.is_none_or(|span| span.start.seq.max(last.end.seq) >= next.start.seq);
            if is_joined {
                last.end = next.end;
            }
            is_joined
        });
        taken
    }

    /// Adds events that are newer than all the others.
    pub(crate) fn push(&mut self, span: Span) {
        match self.spans.back().copied() {
            Some(last) if last.leads_to(&span) => {
                self.replace(self.spans.len() - 1, Span { end: span.end, ..last })
            }
            _ => self.insert_at(self.spans.len(), span),
        }
    }

    /// Puts back events that were removed.
    pub(crate) fn restore(&mut self, span: Span) {
        self.insert_at(self.spans.partition_point(|other| other.start.seq < span.start.seq), span);
    }

    /// Removes whichever of the span's events are here.
    pub(crate) fn remove(&mut self, gone: Span) {
        if gone.events() == 0 {
            return;
        }
        let index = self.spans.partition_point(|span| span.end.seq <= gone.start.seq);
        let mut before = None;
        while let Some(span) = self.spans.get(index).copied().filter(|span| span.start.seq < gone.end.seq) {
            if span.start.seq < gone.start.seq {
                before = Some(Span { end: gone.start, ..span });
            }
            self.replace(index, Span { start: gone.end, ..span });
        }
        if let Some(before) = before {
            self.insert_at(index, before);
        }
    }

    /// Removes all events before `point`.
    pub(crate) fn remove_before(&mut self, point: Point) {
        self.remove(Span { start: Point::default(), end: point });
    }

    /// Moves the first span's start, which may pass no event.
    pub(crate) fn advance(&mut self, start: Point) {
        if let Some(first) = self.first() {
            self.replace(0, Span { start, ..first });
        }
    }

    fn insert_at(&mut self, index: usize, span: Span) {
        if span.events() > 0 {
            self.events += span.events();
            self.bytes += u128::from(span.bytes());
            self.spans.insert(index, span);
        }
    }

    fn replace(&mut self, index: usize, span: Span) {
        if let Some(old) = self.spans.remove(index) {
            self.events -= old.events();
            self.bytes -= u128::from(old.bytes());
            self.insert_at(index, span);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(start: u64, end: u64, segment: u64) -> Span {
        let point = |seq| Point { seq, volume: seq * 10, segment, offset: seq * 20 };
        Span { start: point(start), end: point(end) }
    }

    fn numbers(spans: &Spans) -> Vec<(u64, u64)> {
        spans.iter().map(|span| (span.start.seq, span.end.seq)).collect()
    }

    #[test]
    fn a_span_grows_only_into_the_next_segment() {
        let mut spans = Spans::default();
        [span(0, 5, 1), span(5, 8, 1), span(8, 9, 2), span(9, 12, 4)].into_iter().for_each(|s| spans.push(s));
        assert_eq!(numbers(&spans), [(0, 9), (9, 12)]);
        assert_eq!(
            [0, 1, 2, 3, 4, 5].map(|segment| spans.touches(segment)),
            [false, true, true, false, true, false]
        );
    }

    #[test]
    fn spans_are_bridged_only_over_events_that_are_gone() {
        let mut spans = Spans::default();
        [span(0, 2, 1), span(4, 9, 1), span(10, 11, 1), span(12, 14, 1)]
            .into_iter()
            .for_each(|s| spans.push(s));
        let taken = vec![span(4, 5, 1), span(1, 2, 1), span(5, 6, 1), span(7, 9, 1), span(12, 13, 1)];
        assert_eq!(spans.bridge(taken), [span(1, 6, 1), span(7, 9, 1), span(12, 13, 1)]);
    }

    #[test]
    fn removing_splits_and_crosses_spans() {
        let mut spans = Spans::default();
        spans.push(span(0, 20, 1));
        spans.remove(span(5, 8, 1));
        assert_eq!(numbers(&spans), [(0, 5), (8, 20)]);
        spans.remove(span(3, 10, 1));
        assert_eq!((numbers(&spans), spans.events(), spans.bytes()), (vec![(0, 3), (10, 20)], 13, 130));
        spans.restore(span(5, 8, 1));
        spans.remove_before(span(0, 6, 1).end);
        assert_eq!(numbers(&spans), [(6, 8), (10, 20)]);
    }
}
