//! Warnings that senders cause, of which there must not be an endless number.

use std::fmt::Display;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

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
