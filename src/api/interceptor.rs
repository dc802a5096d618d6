//! Interceptors.

use std::ops::Range;

use super::{ComponentError, catch_panic};
use crate::event::{Batch, Event, EventRef};

/// Changes, drops, adds or dead-letters events on their way from a source to its channels.
///
/// Implement one of the first three methods. The flow calls the third, and by default each calls the one before it.
/// An event that makes an interceptor panic is dead-lettered.
pub trait Interceptor: Send + Sync {
    /// Edits one event in place, and says whether it flows on. The caller reuses the event's buffers.
    fn intercept(&self, _event: &mut Event) -> bool {
        unimplemented!("an interceptor needs `intercept`, `decide` or `intercept_batch`")
    }

    /// Like [`intercept`](Self::intercept), but it can also dead-letter the event.
    fn decide(&self, event: &mut Event) -> Verdict {
        if self.intercept(event) { Verdict::Keep } else { Verdict::Drop }
    }

    /// Gives `verdicts` one verdict for each of the events, in order.
    ///
    /// An error is an outage: the verdicts are forgotten, the put is refused, and the source tries again.
    /// After a panic, or with the wrong number of verdicts, each event is given again in a batch of its own.
    fn intercept_batch(&self, events: &Batch, verdicts: &mut Verdicts<'_>) -> Result<(), ComponentError> {
        let mut edited = std::mem::take(verdicts.scratch);
        let should_stop = verdicts.should_stop;
        for event in events.iter().take_while(|_| !should_stop()) {
            edited.headers.assign(event.headers);
            event.body.clone_into(&mut edited.body);
            let verdict = catch_panic(|| Ok(self.decide(&mut edited)));
            verdicts.give(verdict.unwrap_or_else(|panic| Verdict::DeadLetter(panic.to_string())), [&edited]);
        }
        *verdicts.scratch = edited;
        Ok(())
    }

    /// The headers whose values may differ when the same event comes again, such as a time stamp.
    /// `None` if anything may, including whether the event is kept, or if the rest of its batch plays a part.
    fn unstable_headers(&self) -> Option<Vec<String>> {
        None
    }

    /// The most events that it makes of one, if there is a limit. Sources shorten their batches by this factor.
    /// A batch that outgrows a transaction even so is committed in parts, which a crash can repeat.
    fn max_expansion(&self) -> Option<usize> {
        Some(1)
    }
}

/// What an interceptor has decided for one event. A reason is logged and stored, so quote no content in it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It flows on, as the interceptor left it.
    Keep,
    /// It is dropped, and counted as filtered.
    Drop,
    /// It is not wanted, and goes to the source's dead letters as the interceptors before this one left it.
    Reject(String),
    /// The interceptor failed on it. It goes to the source's dead letters as the source gave it, and
    /// nothing that was split from it flows on.
    DeadLetter(String),
}

/// Collects an interceptor's verdicts on a batch.
pub struct Verdicts<'a> {
    pub(crate) kept: &'a mut Batch,
    /// Each verdict, with the places of its events in `kept`.
    pub(crate) given: &'a mut Vec<(Verdict, Range<usize>)>,
    pub(crate) scratch: &'a mut Event,
    pub(crate) should_stop: &'a dyn Fn() -> bool,
}

impl Verdicts<'_> {
    /// Gives the verdict on the next event. With [`Verdict::Keep`], `events` flow on in its place: the event
    /// itself, an edited copy, its pieces, or it and new ones. To keep none is to drop it.
    pub fn give<'e, E: Into<EventRef<'e>>>(&mut self, verdict: Verdict, events: impl IntoIterator<Item = E>) {
        let start = self.kept.len();
        if matches!(verdict, Verdict::Keep) {
            events.into_iter().for_each(|event| self.kept.push(event));
        }
        self.given.push((verdict, start..self.kept.len()));
    }

    /// Whether the source must stop, and can wait no longer. A slow interceptor asks now and then, and returns
    /// `Ok` if so. The events that have no verdict are then read again later, or dead-lettered.
    pub fn should_stop(&self) -> bool {
        (self.should_stop)()
    }
}
