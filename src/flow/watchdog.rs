//! Keeps a batch that is slow in the interceptors from going unnoticed, and from holding up a stop.
//! Each event's time with them is bounded, but a batch can hold thousands of slow ones.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::api::Stalls;

/// A batch that has been with the interceptors for this long is reported as stalled.
const SLOW_BATCH: Duration = Duration::from_secs(2);
const STALL_SUBJECT: &str = "slow interceptors";

pub(super) struct Watchdog {
    stalls: Stalls,
    pub(super) is_stopping: Box<dyn Fn() -> bool + Send + Sync>,
    /// How long a batch may take once its source is stopping.
    pub(super) grace: Duration,
    /// Set once one has taken longer, so that those behind it do not each take as long.
    has_given_up: AtomicBool,
}

impl Watchdog {
    pub(super) fn new(stalls: Stalls) -> Self {
        Self { stalls, is_stopping: Box::new(|| false), grace: Duration::MAX, has_given_up: false.into() }
    }

    pub(super) fn has_given_up(&self) -> bool {
        self.has_given_up.load(Relaxed)
    }

    /// Times one batch in one stage of the chain. `intercept` is given a test for whether it must stop.
    pub(super) fn watch<T>(&self, intercept: impl FnOnce(&dyn Fn() -> bool) -> T) -> T {
        self.watch_since(now(), intercept)
    }

    fn watch_since<T>(&self, started: Duration, intercept: impl FnOnce(&dyn Fn() -> bool) -> T) -> T {
        let result = intercept(&|| self.should_stop(now() - started));
        if now() - started >= SLOW_BATCH {
            self.stalls.clear(STALL_SUBJECT);
        }
        result
    }

    fn should_stop(&self, elapsed: Duration) -> bool {
        if elapsed >= SLOW_BATCH {
            self.stalls.report(STALL_SUBJECT, "a batch waits for slow interceptors; simplify their patterns");
        }
        let is_out_of_time = elapsed >= self.grace && (self.is_stopping)();
        if is_out_of_time {
            self.has_given_up.store(true, Relaxed);
        }
        is_out_of_time
    }
}

/// It is read for every event, and the coarse clock costs a fraction of the exact one.
fn now() -> Duration {
    clock_gettime(ClockId::MonotonicCoarse).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_batch_is_a_stall_and_is_cut_short_only_by_a_stop() {
        let (mut watchdog, long) = (Watchdog::new(Stalls::default()), Duration::from_secs(10));
        watchdog.grace = long;
        let is_stalled = || watchdog.stalls.oldest().is_some();
        assert!(watchdog.watch_since(now() - long, |should_stop| !should_stop() && is_stalled()));
        assert!(!is_stalled());

        watchdog.is_stopping = Box::new(|| true);
        assert!((0..64).all(|_| !watchdog.should_stop(long / 10)), "quick batches do not add up");
        assert!(!watchdog.has_given_up());
        assert!(watchdog.should_stop(long) && watchdog.has_given_up());
    }
}
