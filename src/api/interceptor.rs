//! Interceptors.

use crate::event::Event;

/// Changes or drops events on their way from a source to its channels.
pub trait Interceptor: Send + Sync {
    /// Edits the event in place, and says whether to keep it. The caller reuses the event's buffers.
    fn intercept(&self, event: &mut Event) -> bool;

    /// The headers whose values may differ when the same event comes again, such as a time stamp.
    /// `None` if anything may, including whether the event is kept.
    fn unstable_headers(&self) -> Option<Vec<String>> {
        None
    }
}
