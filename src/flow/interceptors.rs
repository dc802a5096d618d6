//! Runs a batch through a source's interceptors, and keeps track of what becomes of each event.

use std::mem::{swap, take};
use std::ops::Range;
use std::sync::Arc;

use super::watchdog::Watchdog;
use crate::api::{
    BatchInterceptor, ChannelError, ComponentError, Interceptor, Limit, Verdict, Verdicts, catch_panic,
};
use crate::event::{Batch, Event, EventRef};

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
    /// Its number, if it was made from a whole batch. Such a *joint* piece may hold something of any event, so it
    /// comes before all others, has the first event's origin, and meets its fate by itself.
    pub(super) joint: Option<u32>,
}

impl Piece {
    /// What becomes of it, given what an interceptor has made of its `event`.
    fn followed_by(&self, outcome: Outcome, event: EventRef<'_>) -> Self {
        let outcome = match outcome {
            Outcome::Failed(cause) if self.joint.is_some() => {
                Outcome::Rejected((event.to_event(), *cause).into())
            }
            outcome => outcome,
        };
        Self { outcome, ..*self }
    }
}

pub(super) enum Outcome {
    /// It is at this index among the kept events.
    Kept(usize),
    Dropped,
    /// It has gone into the joint pieces.
    Absorbed,
    Rejected(Box<(Event, Cause)>),
    /// The whole event is dead-lettered, as the source gave it.
    Failed(Box<Cause>),
}

/// What one stage hands to the next. It is used again, so that no event costs an allocation.
#[derive(Default)]
pub(super) struct ChainBuffers {
    kept: Batch,
    next_kept: Batch,
    pieces: Vec<Piece>,
    next_pieces: Vec<Piece>,
    given: Vec<(Verdict, Range<usize>)>,
    edited: Event,
}

struct Named {
    name: String,
    interceptor: Box<dyn Interceptor>,
}

/// A source's interceptors. A *stage* is one that takes batches, or all those in a row that take single events.
#[derive(Default)]
pub(crate) struct Chain(Vec<Named>);

impl Chain {
    /// `listed` is the source's `interceptors` key. One that it does not name goes by its number.
    pub(super) fn new(listed: &str, interceptors: Vec<Box<dyn Interceptor>>) -> Self {
        let mut seen = std::collections::HashSet::new();
        let mut names = listed.split_whitespace().filter(|name| seen.insert(*name)).map(str::to_owned);
        let named = |(interceptor, number): (_, usize)| Named {
            name: names.next().unwrap_or_else(|| number.to_string()),
            interceptor,
        };
        Self(interceptors.into_iter().zip(1..).map(named).collect())
    }

    pub(super) fn push(&mut self, name: &str, interceptor: Box<dyn Interceptor>) {
        self.0.push(Named { name: name.into(), interceptor });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// See [`Interceptor::unstable_headers`].
    pub(super) fn unstable_headers(&self) -> Option<Vec<String>> {
        let each: Option<Vec<_>> = self.0.iter().map(|each| each.interceptor.unstable_headers()).collect();
        Some(each?.concat())
    }

    /// See [`BatchInterceptor::max_expansion`].
    pub(crate) fn max_expansion(&self) -> Option<usize> {
        let mut of_batches = self.0.iter().filter_map(Named::for_batches);
        of_batches.try_fold(1, |all, it| it.max_expansion()?.max(1).checked_mul(all))
    }

    /// A dead letter, with the masks of the interceptors whose work it lacks.
    pub(super) fn masked(&self, letter: EventRef<'_>, cause: &Cause) -> Event {
        let has_run = |each: &Named| matches!(cause, Cause::Rejected(name, _) if *name == each.name);
        let mut letter = letter.to_event();
        for Named { name, interceptor } in
            &self.0[self.0.iter().position(has_run).map_or(0, |last| last + 1)..]
        {
            let masked = catch_panic(|| {
                interceptor.mask(&mut letter);
                Ok(())
            });
            masked.unwrap_or_else(|panic| {
                log::error!("interceptor {name} could not mask a dead letter: {panic}")
            });
        }
        letter
    }

    /// Gives the events that were kept, and what became of each of `events`, whose indices in the put are `origins`.
    pub(super) fn run<'a>(
        &self,
        events: &'a Batch,
        origins: impl Iterator<Item = usize>,
        buffers: &'a mut ChainBuffers,
        watchdog: &Watchdog,
    ) -> Result<(&'a Batch, &'a [Piece]), ChannelError> {
        let ChainBuffers { kept, next_kept, pieces, next_pieces, given, edited } = buffers;
        let has_given_up = watchdog.has_given_up();
        let outcome = |at| if has_given_up { cut_short() } else { Outcome::Kept(at) };
        pieces.clear();
        pieces.extend(origins.enumerate().map(|(at, origin)| Piece {
            origin,
            outcome: outcome(at),
            joint: None,
        }));
        if self.is_empty() || has_given_up {
            return Ok((events, pieces));
        }
        let share_a_stage = |one: &Named, next: &Named| one.for_batches().or(next.for_batches()).is_none();
        for (number, stage) in self.0.chunk_by(share_a_stage).enumerate() {
            let input = if number == 0 { events } else { &*kept };
            next_kept.clear();
            given.clear();
            // Each stage has its own time, so what a slow one has passed before a stop can still go through the rest.
            let ran = watchdog.watch(|is_out_of_time| {
                let mut out = Verdicts {
                    kept: next_kept,
                    given,
                    is_out_of_time,
                    was_stopped: false.into(),
                    is_joint: false,
                };
                let first = &stage[0];
                let Some(interceptor) = first.for_batches() else {
                    for piece in pieces.iter_mut() {
                        let Outcome::Kept(at) = piece.outcome else { continue };
                        *piece =
                            piece.followed_by(decide(stage, input.at(at), edited, &mut out), input.at(at));
                    }
                    return Ok(());
                };
                call(interceptor, input, &mut out)
                    .map_err(|cause| InterceptorOutage(first.name.clone(), cause))?;
                match out.is_joint {
                    true => join(pieces, input.len(), out.kept.len(), next_pieces),
                    false => {
                        pieces.drain(..).for_each(|piece| first.apply(piece, input, &mut out, next_pieces))
                    }
                }
                swap(pieces, next_pieces);
                Ok(())
            });
            ran.map_err(|outage: InterceptorOutage| ChannelError::Unavailable(Arc::new(outage)))?;
            swap(kept, next_kept);
        }
        let joint = pieces.iter_mut().map_while(|piece| piece.joint.as_mut());
        joint.zip(0..).for_each(|(slot, number)| *slot = number);
        Ok((kept, pieces))
    }
}

fn cut_short() -> Outcome {
    Outcome::Failed(Cause::Stopping.into())
}

/// Takes one event through interceptors of single events, which all work on the one copy in `edited`.
#[inline]
fn decide(stage: &[Named], event: EventRef<'_>, edited: &mut Event, out: &mut Verdicts<'_>) -> Outcome {
    if out.should_stop() {
        return cut_short();
    }
    edited.headers.assign(event.headers);
    event.body.clone_into(&mut edited.body);
    for each in stage {
        let verdict = catch_panic(|| Ok(each.interceptor.decide(edited)));
        return match verdict.unwrap_or_else(|panic| Verdict::DeadLetter(panic.to_string())) {
            Verdict::Keep => continue,
            Verdict::Drop => Outcome::Dropped,
            Verdict::Reject(why) => each.rejected(edited.clone(), why),
            Verdict::DeadLetter(why) => each.failed(why),
        };
    }
    out.kept.push(&*edited);
    Outcome::Kept(out.kept.len() - 1)
}

/// Moves the `pieces` to `results`, behind the joint ones that were `made` from the `given` ones that were kept.
fn join(pieces: &mut Vec<Piece>, given: usize, made: usize, results: &mut Vec<Piece>) {
    let origin = pieces.first().map_or(0, |first| first.origin);
    results.extend((0..made).map(|at| Piece { origin, outcome: Outcome::Kept(at), joint: Some(0) }));
    let mut fates = (0..given).map(|number| if number < made { Outcome::Absorbed } else { Outcome::Dropped });
    for piece in pieces.iter_mut().filter(|piece| matches!(piece.outcome, Outcome::Kept(_))) {
        piece.outcome = fates.next().unwrap_or(Outcome::Absorbed);
    }
    results.append(pieces);
}

/// Gets a verdict on every event, unless it has to stop. A bug costs only the events that bring it out on their own.
fn call(
    interceptor: &dyn BatchInterceptor,
    events: &Batch,
    out: &mut Verdicts<'_>,
) -> Result<(), ComponentError> {
    if events.is_empty() || out.should_stop() {
        return Ok(());
    }
    let (given_before, kept_before) = (out.given.len(), out.kept.len());
    let returned = catch_panic(|| Ok(interceptor.intercept_batch(events, out)));
    let count = out.given.len() - given_before;
    let is_complete =
        out.is_joint || count == events.len() || (count < events.len() && out.was_stopped.get());
    let bug = match returned {
        Ok(Ok(())) if !is_complete => format!("it gave {count} verdicts on one event, which is a bug"),
        Ok(outcome) => return outcome,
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

impl Named {
    fn for_batches(&self) -> Option<&dyn BatchInterceptor> {
        self.interceptor.for_batches()
    }

    /// Adds to `results` what the verdicts on `input` make of one piece.
    fn apply(&self, piece: Piece, input: &Batch, verdicts: &mut Verdicts<'_>, results: &mut Vec<Piece>) {
        let Outcome::Kept(at) = piece.outcome else { return results.push(piece) };
        let mut add = |outcome| results.push(piece.followed_by(outcome, input.at(at)));
        let Some((verdict, kept)) = verdicts.given.get_mut(at) else { return add(cut_short()) };
        let most = self.for_batches().and_then(|it| it.max_expansion());
        match verdict {
            // The batch would no longer fit one transaction, on which the flow's guarantee rests.
            Verdict::Keep if most.is_some_and(|most| kept.len() > most.max(1)) => {
                add(self.failed(format!("it made {} events of one, past its `max_expansion`", kept.len())))
            }
            Verdict::Keep if kept.start < kept.end => kept.map(Outcome::Kept).for_each(add),
            Verdict::Keep | Verdict::Drop => add(Outcome::Dropped),
            Verdict::Reject(why) => add(self.rejected(input.at(at).to_event(), take(why))),
            Verdict::DeadLetter(why) => add(self.failed(take(why))),
        }
    }

    fn rejected(&self, event: Event, why: String) -> Outcome {
        Outcome::Rejected((event, Cause::Rejected(self.name.clone(), why)).into())
    }

    fn failed(&self, why: String) -> Outcome {
        Outcome::Failed(Cause::Failed(self.name.clone(), why).into())
    }
}
