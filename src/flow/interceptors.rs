//! Runs a batch through a source's interceptors, and keeps track of what becomes of each event.

use std::mem::{swap, take};
use std::ops::Range;
use std::sync::Arc;

use crate::api::{ChannelError, ComponentError, Interceptor, Limit, Verdict, Verdicts, catch_panic};
use crate::event::{Batch, Event};

/// Why an event is dead-lettered.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("the selector chose no channel for it")]
    NoRoute,
    #[error("interceptor {0} rejected it: {1}")]
    Rejected(String, String),
    #[error("interceptor {0} failed: {1}")]
    Failed(String, String),
    #[error("no channel can hold it: {0}")]
    TooLarge(#[from] Limit),
    #[error("its source had to stop before its slow interceptors were done with it")]
    Stopping,
}

/// An interceptor could not be run on a batch at all.
#[derive(Debug, thiserror::Error)]
#[error("interceptor {0} cannot run just now: {1}")]
pub(super) struct InterceptorOutage(String, ComponentError);

/// One result of an event that the source gave. An event that was split has several, next to each other.
pub(super) struct Piece {
    /// The event's index in the put.
    pub(super) origin: usize,
    pub(super) outcome: Outcome,
}

pub(super) enum Outcome {
    /// It is at this index among the kept events.
    Kept(usize),
    Dropped,
    /// As it was given to the interceptor that rejected it.
    Rejected(Box<(Event, Cause)>),
    Failed(Box<Cause>),
    /// The source had to stop first.
    CutShort,
}

/// What one interceptor hands to the next. It is used again, so that no event costs an allocation.
#[derive(Default)]
pub(super) struct ChainBuffers {
    kept: Batch,
    next_kept: Batch,
    pieces: Vec<Piece>,
    next_pieces: Vec<Piece>,
    given: Vec<(Verdict, Range<usize>)>,
    scratch: Event,
}

/// Interceptors with their names.
#[derive(Default)]
pub(super) struct Chain(Vec<(String, Box<dyn Interceptor>)>);

impl Chain {
    /// `listed` is the source's `interceptors` key. One that it does not name goes by its number.
    pub(super) fn new(listed: &str, interceptors: Vec<Box<dyn Interceptor>>) -> Self {
        let mut seen = std::collections::HashSet::new();
        let mut names = listed.split_whitespace().filter(|name| seen.insert(*name)).map(str::to_owned);
        let named = |(each, number): (_, usize)| (names.next().unwrap_or_else(|| number.to_string()), each);
        Self(interceptors.into_iter().zip(1..).map(named).collect())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// See [`Interceptor::unstable_headers`].
    pub(super) fn unstable_headers(&self) -> Option<Vec<String>> {
        let each: Option<Vec<_>> = self.0.iter().map(|(_, each)| each.unstable_headers()).collect();
        Some(each?.concat())
    }

    /// See [`Interceptor::max_expansion`].
    pub(super) fn max_expansion(&self) -> Option<usize> {
        self.0.iter().try_fold(1, |all, (_, each)| each.max_expansion()?.max(1).checked_mul(all))
    }

    /// Gives the events that were kept, and what became of each of `events`, whose indices in the put are `origins`.
    pub(super) fn run<'a>(
        &self,
        events: &'a Batch,
        origins: impl Iterator<Item = usize>,
        buffers: &'a mut ChainBuffers,
        should_stop: &dyn Fn() -> bool,
    ) -> Result<(&'a Batch, &'a [Piece]), ChannelError> {
        let ChainBuffers { kept, next_kept, pieces, next_pieces, given, scratch } = buffers;
        pieces.clear();
        pieces.extend(origins.enumerate().map(|(at, origin)| Piece { origin, outcome: Outcome::Kept(at) }));
        for (step, (name, interceptor)) in self.0.iter().enumerate() {
            let input = if step == 0 { events } else { &*kept };
            next_kept.clear();
            given.clear();
            call(&**interceptor, input, &mut Verdicts { kept: next_kept, given, scratch, should_stop })
                .map_err(|cause| {
                    ChannelError::Unavailable(Arc::new(InterceptorOutage(name.clone(), cause)))
                })?;
            for Piece { origin, outcome } in pieces.drain(..) {
                let mut add = |outcome| next_pieces.push(Piece { origin, outcome });
                let Outcome::Kept(at) = outcome else {
                    add(outcome);
                    continue;
                };
                let Some((verdict, results)) = given.get_mut(at) else {
                    add(Outcome::CutShort);
                    continue;
                };
                match verdict {
                    Verdict::Keep if results.start < results.end => results.map(Outcome::Kept).for_each(add),
                    Verdict::Keep | Verdict::Drop => add(Outcome::Dropped),
                    Verdict::Reject(why) => {
                        let cause = Cause::Rejected(name.clone(), take(why));
                        add(Outcome::Rejected((input.at(at).to_event(), cause).into()));
                    }
                    Verdict::DeadLetter(why) => {
                        add(Outcome::Failed(Cause::Failed(name.clone(), take(why)).into()))
                    }
                }
            }
            swap(kept, next_kept);
            swap(pieces, next_pieces);
        }
        Ok((if self.is_empty() { events } else { kept }, pieces))
    }
}

/// Gets a verdict on every event, unless it has to stop. A bug costs only the events that bring it out on their own.
fn call(interceptor: &dyn Interceptor, events: &Batch, out: &mut Verdicts<'_>) -> Result<(), ComponentError> {
    if events.is_empty() || out.should_stop() {
        return Ok(());
    }
    let (given_before, kept_before) = (out.given.len(), out.kept.len());
    let returned = catch_panic(|| Ok(interceptor.intercept_batch(events, out)));
    let count = out.given.len() - given_before;
    let bug = match returned {
        Ok(Err(outage)) => return Err(outage),
        Ok(Ok(())) if count == events.len() || (count < events.len() && out.should_stop()) => return Ok(()),
        Ok(Ok(())) => format!("it gave {count} verdicts on one event, which is a bug"),
        Err(panic) => panic.to_string(),
    };
    out.given.truncate(given_before);
    out.kept.truncate(kept_before);
    if events.len() == 1 {
        out.give(Verdict::DeadLetter(bug), events.iter());
        return Ok(());
    }
    events.iter().try_for_each(|event| call(interceptor, &Batch::from_iter([event]), out))
}
