//! Interceptors.

use crate::event::Event;

/// Changes, drops or dead-letters events on their way from a source to its channels.
///
/// An event that makes an interceptor panic is dead-lettered.
pub trait Interceptor: Send + Sync {
    /// Edits the event in place, and says whether it flows on. The caller reuses the event's buffers.
    fn intercept(&self, event: &mut Event) -> bool;

    /// Like [`intercept`](Self::intercept), but it can also fail. This is what the flow calls, so an interceptor
    /// that can fail does its work here, and its `intercept` is `self.decide(event) == Verdict::Keep`.
    fn decide(&self, event: &mut Event) -> Verdict {
        Verdict::keep_if(self.intercept(event))
    }

    /// The headers whose values may differ when the same event comes again, such as a time stamp.
    /// `None` if anything may, including whether the event is kept.
    fn unstable_headers(&self) -> Option<Vec<String>> {
        None
    }
}

/// What an interceptor has decided for one event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It flows on, as the interceptor left it.
    Keep,
    /// It is dropped, and counted as filtered.
    Drop,
    /// It goes to the source's dead letters, as the source gave it. The reason is logged, so quote no secret.
    DeadLetter(String),
}

impl Verdict {
    /// A filter's verdict.
    pub fn keep_if(is_wanted: bool) -> Self {
        if is_wanted { Self::Keep } else { Self::Drop }
    }
}
