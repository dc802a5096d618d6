//! A source's interceptors, run in order, and the time that they take.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::health::catch_panic;
use crate::api::{Interceptor, Stalls, Verdict};
use crate::event::{Event, EventRef};

/// A batch that has been with the interceptors for this long is reported as stalled.
const SLOW_BATCH: Duration = Duration::from_secs(2);
const STALL_SUBJECT: &str = "interceptors";

/// Interceptors with their names.
#[derive(Default)]
pub(super) struct Chain(Vec<(String, Box<dyn Interceptor>)>);

impl Chain {
    /// `listed` is the source's `interceptors` key. One that it does not name goes by its number.
    pub(super) fn new(listed: &str, interceptors: Vec<Box<dyn Interceptor>>) -> Self {
        let mut seen = std::collections::HashSet::new();
        let mut names = listed.split_whitespace().filter(|name| seen.insert(*name)).map(str::to_owned);
        let named = |(each, number): (_, usize)| (names.next().unwrap_or_else(|| number.to_string()), each);
        Self(interceptors.into_iter().zip(1..).map(named).collect())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// See [`Interceptor::unstable_headers`].
    pub(super) fn unstable_headers(&self) -> Option<Vec<String>> {
        let each: Option<Vec<_>> = self.0.iter().map(|(_, each)| each.unstable_headers()).collect();
        Some(each?.concat())
    }

    /// Runs the interceptors on a copy of `event` in `edited`, until one does not keep it.
    pub(super) fn run(&self, event: EventRef<'_>, edited: &mut Event) -> Verdict {
        edited.headers.assign(event.headers);
        edited.body.clear();
        edited.body.extend_from_slice(event.body);
        for (name, interceptor) in &self.0 {
            let cause = match catch_panic(|| Ok(interceptor.decide(edited))) {
                Ok(Verdict::Keep) => continue,
                Ok(Verdict::Drop) => return Verdict::Drop,
                Ok(Verdict::DeadLetter(cause)) => cause,
                Err(panic) => panic.to_string(),
            };
            return Verdict::DeadLetter(format!("interceptor {name} failed: {cause}"));
        }
        Verdict::Keep
    }
}

/// Each event's time with the interceptors is bounded, but a batch can hold thousands of slow ones.
/// This keeps such a batch from going unnoticed, and from holding up a stop.
pub(super) struct Watchdog {
    stalls: Stalls,
    is_stopping: Box<dyn Fn() -> bool + Send + Sync>,
    /// How long a batch may take once its source is stopping.
    grace: Duration,
    /// Set once one has taken longer, so that those behind it do not each take as long.
    has_given_up: AtomicBool,
}

/// Times one batch.
pub(super) struct Timer<'a> {
    watchdog: &'a Watchdog,
    started: Instant,
    latest: Instant,
}

impl Watchdog {
    pub(super) fn new(stalls: Stalls) -> Self {
        Self { stalls, is_stopping: Box::new(|| false), grace: Duration::ZERO, has_given_up: false.into() }
    }

    pub(super) fn watch_for_stop(
        &mut self,
        grace: Duration,
        is_stopping: Box<dyn Fn() -> bool + Send + Sync>,
    ) {
        (self.grace, self.is_stopping) = (grace, is_stopping);
    }

    pub(super) fn start(&self) -> Timer<'_> {
        let now = Instant::now();
        Timer { watchdog: self, started: now, latest: now }
    }
}

impl Timer<'_> {
    /// Says whether the interceptors may begin on another event.
    pub(super) fn may_go_on(&mut self) -> bool {
        let Watchdog { stalls, is_stopping, grace, has_given_up } = self.watchdog;
        self.latest = Instant::now();
        if self.is_slow() {
            stalls.report(STALL_SUBJECT, "a batch waits for slow interceptors; simplify their patterns");
        }
        if self.latest - self.started >= *grace && is_stopping() {
            has_given_up.store(true, Relaxed);
        }
        !has_given_up.load(Relaxed)
    }

    fn is_slow(&self) -> bool {
        self.latest - self.started >= SLOW_BATCH
    }
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        if self.is_slow() {
            self.watchdog.stalls.clear(STALL_SUBJECT);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_batch_is_a_stall_and_is_cut_short_only_by_a_stop() {
        let mut watchdog = Watchdog::new(Stalls::default());
        let long_ago = Instant::now() - Duration::from_secs(10);
        let mut timer = Timer { watchdog: &watchdog, started: long_ago, latest: long_ago };
        assert!(timer.may_go_on() && watchdog.stalls.oldest().is_some());
        drop(timer);
        assert!(watchdog.stalls.oldest().is_none());

        watchdog.watch_for_stop(Duration::from_secs(10), Box::new(|| true));
        assert!(watchdog.start().may_go_on());
        assert!(!Timer { watchdog: &watchdog, started: long_ago, latest: long_ago }.may_go_on());
        assert!(!watchdog.start().may_go_on());
    }

    #[test]
    fn a_stop_does_not_cut_short_quick_batches_that_run_side_by_side() {
        let mut watchdog = Watchdog::new(Stalls::default());
        watchdog.watch_for_stop(Duration::from_secs(60), Box::new(|| true));
        let began = Instant::now() - Duration::from_secs(1);
        assert!((0..64).all(|_| Timer { watchdog: &watchdog, started: began, latest: began }.may_go_on()));
    }
}
