//! Warnings that senders cause, of which there must not be an endless number.

use std::fmt::Display;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::api::{Counters, Fate};

const PERIOD: Duration = Duration::from_secs(60);
const PER_PERIOD: u32 = 20;

#[derive(Debug)]
pub(super) struct Warnings {
    name: String,
    period: Mutex<(Instant, u32)>,
}

impl Warnings {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), period: Mutex::new((Instant::now(), 0)) }
    }

    /// Runs a stop, and logs the sum of what it drops, whatever other warnings were left out.
    pub fn sum_up_losses<T>(&self, counters: &Counters, stop: impl FnOnce() -> T) -> T {
        let losses = || -> (u64, u64) {
            let events = counters.fate_values().into_iter().filter(|(fate, ..)| *fate == Fate::Lost);
            (
                events.map(|(.., count)| count).sum(),
                counters.lost_byte_values().iter().map(|(_, count)| count).sum(),
            )
        };
        let (before, outcome, after) = (losses(), stop(), losses());
        if after != before {
            let (events, bytes) = (after.0 - before.0, after.1 - before.1);
            log::warn!("{}: stopped without storing {events} events and {bytes} unread bytes", self.name);
        }
        outcome
    }

    pub fn warn(&self, message: impl Display) {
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
