//! Walking the queued events with the engine's own reader, so that both lose the same ones.

use std::sync::Arc;

use super::inspector::Meter;
use super::{Error, Filter, Numbers, Time};
use crate::channel::file::format::layout::{SegmentFile, Segments};
use crate::channel::file::format::queue::Span;
use crate::channel::file::format::record::Record;
use crate::channel::file::format::state::State;
use crate::channel::file::read::reader::{LostSpan, SpanReader};
use crate::channel::file::read::scanner::Scanner;
use crate::channel::file::{FileChannel, OpenError};
use crate::event::EventRef;
use crate::fs::{FileSystem, Open};

pub(super) struct Queue {
    fs: Arc<dyn FileSystem>,
    mode: Open,
    segments: Segments,
    pub spans: Vec<Span>,
}

/// What a walk comes to, in order.
pub(super) enum Step<'a> {
    /// An event that the filter admits.
    Event(u64, EventRef<'a>),
    /// The place of the event just visited.
    Passed(Span),
    LostSpan(LostSpan),
}

impl Queue {
    pub fn new(fs: Arc<dyn FileSystem>, mode: Open, state: &State, segments: Segments) -> Self {
        Self { fs, mode, segments, spans: state.live.iter().copied().collect() }
    }

    /// The queue of an open channel, as it stands now.
    pub fn of(channel: &FileChannel, fs: &Arc<dyn FileSystem>) -> Self {
        let (state, segments) = channel.view();
        Self::new(Arc::clone(fs), Open::ReadDirect, &state, segments)
    }

    pub fn bytes(&self) -> u64 {
        self.spans.iter().map(Span::bytes).fold(0, u64::saturating_add)
    }

    pub fn numbers(&self) -> Numbers {
        numbers(&self.spans)
    }

    /// When the first event was committed.
    pub fn oldest(&self) -> Result<Option<Time>, Error> {
        self.spans.first().map_or(Ok(None), |span| Clock::new(self, *span).time_of(span.start.seq))
    }

    pub fn walk(
        &self,
        filter: &Filter,
        meter: &Meter,
        mut visit: impl FnMut(Step<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut reader = SpanReader::new(Arc::clone(&self.fs), self.mode);
        let is_wanted = |span: &Span| {
            let run = span.start.seq..span.end.seq;
            !run.is_empty() && filter.numbers.as_ref().is_none_or(|numbers| numbers.overlaps(run))
        };
        for mut rest in self.spans.iter().copied() {
            let mut clock = Clock::new(self, rest);
            while is_wanted(&rest) {
                let start = rest.start;
                let admitted = filter.admits_number(start.seq)
                    && (!filter.needs_time() || filter.admits_time(clock.time_of(start.seq)?));
                let mut visited = None;
                let obstacle = reader.read(&|number| self.find(number), &mut rest, |seq, event| {
                    visited =
                        (admitted && filter.admits_event(event)).then(|| visit(Step::Event(seq, event)));
                    false
                })?;
                if visited.transpose()?.is_some() {
                    visit(Step::Passed(Span { start, end: rest.start }))?;
                }
                if let Some(obstacle) = obstacle {
                    rest.start = obstacle.skipped.end;
                    visit(Step::LostSpan(obstacle))?;
                }
                meter.add(Span { start, end: rest.start }.bytes());
            }
        }
        Ok(())
    }

    pub fn obstacles(
        &self,
        meter: &Meter,
        mut visit: impl FnMut(LostSpan) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.walk(&Filter::default(), meter, |step| match step {
            Step::LostSpan(obstacle) => visit(obstacle),
            _ => Ok(()),
        })
    }

    fn find(&self, number: u64) -> Option<SegmentFile> {
        self.segments.range(number..).next().map(|(_, file)| file.clone())
    }
}

pub(super) fn numbers(spans: &[Span]) -> Numbers {
    spans.iter().map(|span| span.start.seq..span.end.seq).collect()
}

/// Reads ahead in a span to the Commit of each event. If that is lost, the next one's time stands in.
struct Clock<'a> {
    queue: &'a Queue,
    span: Span,
    next_segment: u64,
    scanner: Option<Scanner>,
    /// The last Commit's time, and the number of the first event after it.
    last: Option<(Time, u64)>,
}

impl<'a> Clock<'a> {
    fn new(queue: &'a Queue, span: Span) -> Self {
        Self { queue, span, next_segment: span.start.segment, scanner: None, last: None }
    }

    fn time_of(&mut self, seq: u64) -> Result<Option<Time>, Error> {
        while self.last.is_none_or(|(_, next_seq)| next_seq <= seq) {
            match self.next_record()? {
                Some((next_seq, Record::Commit { time, .. })) => self.last = Some((Time(time), next_seq)),
                Some((_, Record::Seal { .. })) => self.scanner = None,
                Some(_) => {}
                None => return Ok(None),
            }
        }
        Ok(self.last.map(|(time, _)| time))
    }

    fn next_record(&mut self) -> Result<Option<(u64, Record)>, OpenError> {
        let Span { start, end } = self.span;
        loop {
            if let Some(scanner) = &mut self.scanner
                && let Some((_, next_seq, record)) = scanner.next_record(u64::MAX)?
            {
                return Ok(Some((next_seq, record)));
            }
            let Some(file) = self.queue.find(self.next_segment).filter(|file| file.number <= end.segment)
            else {
                return Ok(None);
            };
            self.next_segment = file.number + 1;
            self.scanner = match Scanner::open(&self.queue.fs, &file, self.queue.mode) {
                // The reader reports a segment that is gone.
                Err(error) if error.cause.kind() == std::io::ErrorKind::NotFound => None,
                other => Some(other?),
            };
            if let Some(scanner) = self.scanner.as_mut().filter(|_| file.number == start.segment) {
                scanner.seek(start.offset, start.seq);
            }
        }
    }
}
