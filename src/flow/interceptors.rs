//! A source's interceptors, run in order, and the time that they take.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::health::contain;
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
            let cause = match contain(|| Ok(interceptor.decide(edited))) {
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
    /// How long interceptors may yet work, in all, once their source is stopping.
    grace_left: Mutex<Duration>,
}

/// Times one batch.
pub(super) struct Timer<'a> {
    watchdog: &'a Watchdog,
    started: Instant,
    latest: Instant,
}

impl Watchdog {
    pub(super) fn new(stalls: Stalls) -> Self {
        Self { stalls, is_stopping: Box::new(|| false), grace_left: Mutex::default() }
    }

    pub(super) fn watch_for_stop(
        &mut self,
        grace: Duration,
        is_stopping: Box<dyn Fn() -> bool + Send + Sync>,
    ) {
        (self.grace_left, self.is_stopping) = (Mutex::new(grace), is_stopping);
    }

    pub(super) fn start(&self) -> Timer<'_> {
        let now = Instant::now();
        Timer { watchdog: self, started: now, latest: now }
    }
}

impl Timer<'_> {
    /// Says whether the interceptors may begin on another event.
    pub(super) fn may_go_on(&mut self) -> bool {
        let (Watchdog { stalls, is_stopping, grace_left }, now) = (self.watchdog, Instant::now());
        let spent = now - std::mem::replace(&mut self.latest, now);
        if self.is_slow() {
            stalls.report(STALL_SUBJECT, "a batch waits for slow interceptors; simplify their patterns");
        }
        if !is_stopping() {
            return true;
        }
        let mut left = grace_left.lock();
        *left = left.saturating_sub(spent);
        !left.is_zero()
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
    }
}
