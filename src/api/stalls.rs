//! Work that waits in a component which otherwise runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

/// What a running component cannot move just now, such as one unreadable file among many.
///
/// The component counts as failing for as long as it has a stall. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Stalls(Arc<Mutex<BTreeMap<String, Stall>>>);

/// One piece of work that waits.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stall {
    /// When it was first reported.
    pub since: Instant,
    /// What waits, why, and what to do.
    pub message: String,
}

impl Stalls {
    /// Records that `subject`, such as a path, is stalled. Says whether that is news, and so worth a log line.
    pub fn report(&self, subject: &str, message: impl Into<String>) -> bool {
        let (mut stalls, message) = (self.0.lock(), message.into());
        let since = stalls.get(subject).map_or_else(Instant::now, |stall| stall.since);
        let stall = Stall { since, message: message.clone() };
        stalls.insert(subject.to_owned(), stall).is_none_or(|earlier| earlier.message != message)
    }

    /// Records that `subject` moves again, or is gone. Says whether it was stalled.
    pub fn clear(&self, subject: &str) -> bool {
        self.0.lock().remove(subject).is_some()
    }

    /// Forgets every stall. The runner does this when the component stops.
    pub fn clear_all(&self) {
        self.0.lock().clear();
    }

    /// The stall that has lasted longest, and how many there are.
    pub fn oldest(&self) -> Option<(Stall, usize)> {
        let stalls = self.0.lock();
        stalls.values().min_by_key(|stall| stall.since).map(|stall| (stall.clone(), stalls.len()))
    }
}
