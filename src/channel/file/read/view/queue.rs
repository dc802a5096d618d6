//! The queued events, read with the engine's own reader, so that both lose the same ones.

use std::time::SystemTime;

use crate::channel::file::error::OpenError;
use crate::channel::file::format::layout::{SegmentFile, Segments};
use crate::channel::file::format::queue::Span;
use crate::channel::file::format::state::State;
use crate::channel::file::read::reader::{LostSpan, SpanReader};
use crate::channel::file::read::scanner::Opener;
use crate::event::EventRef;

pub(crate) struct Queue {
    pub spans: Vec<Span>,
    segments: Segments,
    events: SpanReader,
    /// Runs ahead of `events`.
    commits: SpanReader,
    /// The time in the last Commit that was read, and the number of the first event after it.
    last_commit: (Option<SystemTime>, u64),
}

impl Queue {
    pub fn new(opener: Opener, state: &State, segments: Segments) -> Self {
        let [events, commits] = [opener.clone(), opener].map(SpanReader::new);
        Self {
            spans: state.live.iter().copied().collect(),
            segments,
            events,
            commits,
            last_commit: (None, 0),
        }
    }

    /// Hands the span's first event and its place to `visit` and moves `span.start` past it, unless it is lost.
    pub fn read_first(
        &mut self,
        span: &mut Span,
        mut visit: impl FnMut(Span, EventRef<'_>),
    ) -> Result<Option<LostSpan>, OpenError> {
        let start = span.start;
        self.events.read(&|number| find(&self.segments, number), span, |end, event| {
            visit(Span { start, end }, event);
            false
        })
    }

    /// Moves `span.start` past the span's first event, unless it is lost. It needs no key.
    pub fn skip_first(&mut self, span: &mut Span) -> Result<Option<LostSpan>, OpenError> {
        self.events.read_stored(&|number| find(&self.segments, number), span, |_, _| Ok(false))
    }

    /// When the span's first event was committed. If its Commit is lost, the next one's time stands in.
    /// Events must be asked about in order.
    pub fn commit_time(&mut self, span: Span) -> Result<Option<SystemTime>, OpenError> {
        if self.last_commit.1 <= span.start.seq {
            let commit = self.commits.next_commit(&|number| find(&self.segments, number), span)?;
            self.last_commit = commit.map_or((None, span.end.seq), |(time, next_seq)| (Some(time), next_seq));
        }
        Ok(self.last_commit.0)
    }
}

fn find(segments: &Segments, number: u64) -> Option<SegmentFile> {
    segments.range(number..).next().map(|(_, file)| file.clone())
}
