//! Interceptors.

use std::cell::Cell;
use std::ops::Range;

use super::ComponentError;
use crate::event::{Batch, Event, EventRef};

/// Changes, drops or dead-letters events, one at a time, on their way from a source to its channels.
///
/// An event that makes an interceptor panic is dead-lettered.
pub trait Interceptor: Send + Sync {
    /// Edits one event in place, and says whether it flows on. The caller reuses the event's buffers.
    fn intercept(&self, event: &mut Event) -> bool;

    /// Like [`intercept`](Self::intercept), but it can also dead-letter the event. This is what the flow calls, so
    /// where the work is done here, `intercept` is `self.decide(event) == Verdict::Keep`.
    fn decide(&self, event: &mut Event) -> Verdict {
        if self.intercept(event) { Verdict::Keep } else { Verdict::Drop }
    }

    /// Takes secrets out of an event that becomes a dead letter without this interceptor's work.
    fn mask(&self, _event: &mut Event) {}

    /// The headers whose values may differ when the same event comes again, such as a time stamp.
    /// `None` if anything may, including whether the event is kept.
    fn unstable_headers(&self) -> Option<Vec<String>> {
        None
    }

    /// What to give whole batches to, in place of calling `decide`. Every [`BatchInterceptor`] answers with itself.
    fn for_batches(&self) -> Option<&dyn BatchInterceptor> {
        None
    }
}

/// An interceptor that takes whole batches, and can split or add events. That costs a copy of each event, which
/// interceptors of single events share. It serves wherever an [`Interceptor`] is asked for.
pub trait BatchInterceptor: Send + Sync {
    /// Gives `verdicts` one verdict for each of the events, in order.
    ///
    /// An error is an outage: the verdicts are forgotten, the put is refused, and the source tries again.
    /// After a panic, or with the wrong number of verdicts, each event is given again in a batch of its own.
    fn intercept_batch(&self, events: &Batch, verdicts: &mut Verdicts<'_>) -> Result<(), ComponentError>;

    /// See [`Interceptor::unstable_headers`]. It is also `None` if the rest of an event's batch plays a part.
    fn unstable_headers(&self) -> Option<Vec<String>> {
        None
    }

    /// The most events that it makes of one. Sources shorten their batches by this factor, and an event that
    /// passes it is dead-lettered. With `None`, a batch may be committed in parts, which a crash can repeat.
    fn max_expansion(&self) -> Option<usize> {
        Some(1)
    }
}

impl<T: BatchInterceptor> Interceptor for T {
    fn intercept(&self, _: &mut Event) -> bool {
        panic!("an interceptor of batches must be called through `for_batches`")
    }

    fn unstable_headers(&self) -> Option<Vec<String>> {
        BatchInterceptor::unstable_headers(self)
    }

    fn for_batches(&self) -> Option<&dyn BatchInterceptor> {
        Some(self)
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
    /// It is not wanted, and goes to the source's dead letters as the interceptors before this one left it,
    /// with any edits that `decide` has made.
    Reject(String),
    /// The interceptor failed on it. It goes to the source's dead letters as the source gave it, but for
    /// each interceptor's [`mask`](Interceptor::mask), and nothing that was split from it flows on.
    DeadLetter(String),
}

/// Collects an interceptor's verdicts on a batch.
pub struct Verdicts<'a> {
    pub(crate) kept: &'a mut Batch,
    /// Each verdict, with the places of its events in `kept`.
    pub(crate) given: &'a mut Vec<(Verdict, Range<usize>)>,
    pub(crate) is_out_of_time: &'a dyn Fn() -> bool,
    /// Whether `should_stop` has said so. Nothing else excuses a missing verdict.
    pub(crate) was_stopped: Cell<bool>,
    /// Whether `kept` stands for the batch as a whole, and no verdicts are given.
    #[cfg_attr(not(feature = "agent"), expect(dead_code, reason = "only a flow reads it"))]
    pub(crate) is_joint: bool,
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

    /// Has `events` flow on in the place of the whole batch, where nothing says which was made from which.
    #[cfg(feature = "agent")]
    pub(crate) fn replace_all(&mut self, events: &Batch) {
        events.iter().for_each(|event| self.kept.push(event));
        self.is_joint = true;
    }

    /// Whether the source must stop, and can wait no longer. A slow interceptor asks now and then, and returns
    /// `Ok` if so. The events that have no verdict are then read again later, or dead-lettered.
    pub fn should_stop(&self) -> bool {
        self.was_stopped.set(self.was_stopped.get() || (self.is_out_of_time)());
        self.was_stopped.get()
    }
}
