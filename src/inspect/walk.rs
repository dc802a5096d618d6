//! Walking the queued events that a filter admits.

use super::{Error, Filter, Inspector, Numbers, Time};
use crate::channel::file::view::{LostSpan, Queue, Span};
use crate::event::EventRef;

/// What a walk comes to, in order.
pub(super) enum Step<'a> {
    /// An event that the filter admits, and its place in the queue.
    Event(Span, EventRef<'a>),
    Lost(LostSpan),
}

impl Inspector {
    /// It needs only the keys of the events whose numbers and times the filter admits.
    pub(super) fn walk(
        &self,
        mut queue: Queue,
        filter: &Filter,
        mut visit: impl FnMut(Step<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let meter = self.meter(queue.spans.iter().map(Span::bytes).fold(0, u64::saturating_add));
        let is_wanted = |span: &Span| {
            let run = span.start.seq..span.end.seq;
            !run.is_empty() && filter.numbers.as_ref().is_none_or(|numbers| numbers.overlaps(run))
        };
        for mut rest in std::mem::take(&mut queue.spans) {
            while is_wanted(&rest) {
                let start = rest.start;
                let admitted = filter.admits_number(start.seq)
                    && (!filter.needs_time() || filter.admits_time(queue.commit_time(rest)?.map(Time)));
                let mut visited = Ok(());
                let lost = match admitted {
                    true => queue.read_first(&mut rest, |place, event| {
                        if filter.admits_event(event) {
                            visited = visit(Step::Event(place, event));
                        }
                    }),
                    false => queue.skip_first(&mut rest),
                }?;
                visited?;
                if let Some(lost) = lost {
                    rest.start = lost.skipped.end;
                    visit(Step::Lost(lost))?;
                }
                meter.add(Span { start, end: rest.start }.bytes());
            }
        }
        Ok(())
    }

    /// Visits the queued events that cannot be read. It needs no key.
    pub(super) fn each_lost(
        &self,
        mut queue: Queue,
        mut visit: impl FnMut(LostSpan) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let meter = self.meter(queue.spans.iter().map(Span::bytes).fold(0, u64::saturating_add));
        for mut rest in std::mem::take(&mut queue.spans) {
            while rest.events() > 0 {
                let start = rest.start;
                if let Some(lost) = queue.skip_first(&mut rest)? {
                    rest.start = lost.skipped.end;
                    visit(lost)?;
                }
                meter.add(Span { start, end: rest.start }.bytes());
            }
        }
        Ok(())
    }
}

pub(super) fn numbers<'a>(spans: impl IntoIterator<Item = &'a Span>) -> Numbers {
    spans.into_iter().map(|span| span.start.seq..span.end.seq).collect()
}
