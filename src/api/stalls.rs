//! Work that waits in a component which otherwise runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// What a running component cannot move just now, such as one unreadable file among many.
///
/// The component counts as failing for as long as it has a stall. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Stalls(Arc<Mutex<BTreeMap<String, Stall>>>);

/// One piece of work that waits.
#[derive(Clone, Debug)]
pub struct Stall {
    /// When it was first reported.
    pub since: Instant,
    /// What waits, why, and what to do.
    pub message: String,
    lapses: Option<Instant>,
}

impl Stall {
    fn is_current(&self) -> bool {
        self.lapses.is_none_or(|lapses| Instant::now() < lapses)
    }
}

impl Stalls {
    /// Records that `subject`, such as a path, is stalled. Says whether that is news, and so worth a log line.
    pub fn report(&self, subject: &str, message: impl Into<String>) -> bool {
        self.report_for(Duration::MAX, subject, message.into())
    }

    /// The same, for a stall that only shows in attempts. It ends by itself unless it is reported again within `lapse`.
    pub(crate) fn report_for(&self, lapse: Duration, subject: &str, message: String) -> bool {
        let (mut stalls, now) = (self.0.lock(), Instant::now());
        let earlier = stalls.remove(subject).filter(Stall::is_current);
        let is_news = earlier.as_ref().is_none_or(|earlier| earlier.message != message);
        let since = earlier.map_or(now, |earlier| earlier.since);
        stalls.insert(subject.to_owned(), Stall { since, message, lapses: now.checked_add(lapse) });
        is_news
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
        let mut stalls = self.0.lock();
        stalls.retain(|_, stall| stall.is_current());
        stalls.values().min_by_key(|stall| stall.since).map(|stall| (stall.clone(), stalls.len()))
    }
}
