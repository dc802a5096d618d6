//! What the tasks of any listener share: its stop, its counters, and the warnings that senders cause, of which there
//! must not be an endless number.

use std::fmt::Display;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::SetOnce;

use crate::api::{Counters, Fate};

/// For how long after a stop a listener still stores what has arrived.
const STOP_DEADLINE: Duration = Duration::from_secs(5);
const PERIOD: Duration = Duration::from_secs(60);
const PER_PERIOD: u32 = 20;

pub(crate) struct Status {
    pub name: String,
    pub counters: Counters,
    pub(super) stopped_at: SetOnce<Instant>,
    period: Mutex<(Instant, u32)>,
}

impl Status {
    pub(super) fn new(name: String, counters: Counters) -> Self {
        Self { name, counters, stopped_at: SetOnce::new(), period: Mutex::new((Instant::now(), 0)) }
    }

    pub fn is_stopping(&self) -> bool {
        self.stopped_at.get().is_some()
    }

    /// Whether a stop has no more time to store what has arrived.
    pub(super) fn is_past_deadline(&self) -> bool {
        self.stopped_at.get().is_some_and(|at| at.elapsed() > STOP_DEADLINE)
    }

    /// Whether it has no more time even to count it.
    pub(super) fn is_long_past_deadline(&self) -> bool {
        self.stopped_at.get().is_some_and(|at| at.elapsed() > 2 * STOP_DEADLINE)
    }

    /// The events and the unread bytes that were lost so far.
    pub(super) fn losses(&self) -> (u64, u64) {
        let events = self.counters.fate_values().into_iter().filter(|(fate, ..)| *fate == Fate::Lost);
        let bytes = self.counters.lost_byte_values().into_iter().map(|(_, count)| count);
        (events.map(|(.., count)| count).sum(), bytes.sum())
    }

    pub(super) fn warn(&self, message: impl Display) {
        let (start, count) = &mut *self.period.lock();
        if start.elapsed() > PERIOD {
            (*start, *count) = (Instant::now(), 0);
        }
        *count = count.saturating_add(1);
        match *count {
            ..PER_PERIOD => log::warn!("{}: {message}", self.name),
            PER_PERIOD => log::warn!("{}: {message} (the rest of this minute's are left out)", self.name),
            _ => log::debug!("{}: {message}", self.name),
        }
    }
}
