//! How one component is doing. Its runner writes this, and monitoring reads it.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Mutex, MutexGuard};

use crate::api::progress::Progress;
use crate::api::{ComponentError, LifecycleState, Stalls};

/// Work that has not moved for this long is stuck, though nothing has reported an error.
pub(crate) const STUCK_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub(crate) struct Condition {
    pub(crate) state: LifecycleState,
    pub(crate) started: Option<SystemTime>,
    pub(crate) stopped: Option<SystemTime>,
    pub(crate) failing_since: Option<Instant>,
    pub(crate) last_error: Option<(SystemTime, String)>,
}

impl Condition {
    /// Counts the component as failing since `since` at the latest. A cause that is known already stays.
    pub(crate) fn or_failing(&mut self, since: Instant, message: impl Into<String>) {
        if self.failing_since.is_none() {
            self.last_error = Some((SystemTime::now(), message.into()));
        }
        self.failing_since = Some(self.failing_since.map_or(since, |known| known.min(since)));
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Health {
    /// Such as `sink k1`.
    pub(crate) label: Arc<str>,
    pub(crate) stalls: Stalls,
    pub(super) progress: Progress,
    condition: Arc<Mutex<Condition>>,
    calls: Arc<Mutex<Option<Calls>>>,
    /// Held by the thread that runs the component, which can outlast the reload that replaced it.
    running: Arc<Mutex<()>>,
}

/// The calls that are under way in a component.
#[derive(Debug)]
struct Calls {
    count: usize,
    /// When one last returned, or the first began.
    moved: Instant,
}

impl Health {
    pub(crate) fn new(label: &str) -> Self {
        Self { label: label.into(), ..Self::default() }
    }

    pub(crate) fn condition(&self) -> Condition {
        let mut condition = self.condition.lock().clone();
        if let Some((stall, count)) = self.stalls.oldest() {
            let others = if count > 1 { format!(" (and {} more)", count - 1) } else { String::new() };
            condition.or_failing(stall.since, stall.message + &others);
        }
        let moved =
            self.calls.lock().as_ref().and_then(|calls| Some(calls.moved).max(self.progress.last_sent()));
        if let Some(moved) = moved.filter(|moved| moved.elapsed() >= STUCK_AFTER) {
            condition.or_failing(moved, "it is stuck, waiting for a peer or a disk that does not answer");
        }
        condition
    }

    /// Whether it has failed and not worked since, even if a reload has restarted it in between.
    pub(super) fn has_failed(&self) -> bool {
        self.condition.lock().failing_since.is_some()
    }

    /// When it last sent a part of a request, unless it is failing and may just be sending the same again.
    pub(crate) fn last_sent(&self) -> Option<Instant> {
        self.progress.last_sent().filter(|_| !self.has_failed())
    }

    /// Makes a call that should return soon. The component is failing while such calls hang.
    pub(crate) fn watch<T>(&self, call: impl FnOnce() -> T) -> T {
        struct UnderWay<'a>(&'a Mutex<Option<Calls>>);

        impl Drop for UnderWay<'_> {
            fn drop(&mut self) {
                let mut calls = self.0.lock();
                let count = calls.as_ref().map_or(0, |calls| calls.count - 1);
                *calls = (count > 0).then(|| Calls { count, moved: Instant::now() });
            }
        }

        self.calls.lock().get_or_insert_with(|| Calls { count: 0, moved: Instant::now() }).count += 1;
        let _under_way = UnderWay(&self.calls);
        call()
    }

    /// The right to run the component, unless a thread that a reload left behind still has it.
    pub(crate) fn try_run(&self, patience: Duration) -> Option<MutexGuard<'_, ()>> {
        self.running.try_lock_for(patience)
    }

    pub(crate) fn is_running(&self) -> bool {
        self.running.is_locked()
    }

    /// It has started, which does not yet show that it works.
    pub(crate) fn started(&self) {
        let mut condition = self.condition.lock();
        if condition.started.is_none() || condition.stopped.take().is_some() {
            condition.started = Some(SystemTime::now());
        }
        condition.state = LifecycleState::Started;
    }

    pub(crate) fn working(&self) {
        let failing_since = self.condition.lock().failing_since.take();
        if let Some(since) = failing_since {
            log::info!("{} works again after {} s", self.label, since.elapsed().as_secs());
        }
    }

    pub(crate) fn failed(&self, error: &ComponentError) {
        log::error!("{} failed: {error}", self.label);
        self.note(error);
        let mut condition = self.condition.lock();
        condition.state = LifecycleState::Error;
        condition.failing_since.get_or_insert_with(Instant::now);
    }

    /// Records trouble that is not the component's own failure.
    pub(crate) fn note(&self, error: &ComponentError) {
        self.condition.lock().last_error = Some((SystemTime::now(), error.to_string()));
    }

    pub(crate) fn stopped(&self, result: Result<(), ComponentError>) {
        if let Err(error) = result {
            log::error!("{} did not stop cleanly: {error}", self.label);
            self.note(&error);
        }
        self.stalls.clear_all();
        let mut condition = self.condition.lock();
        condition.state = LifecycleState::Stopped;
        condition.stopped = Some(SystemTime::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hang(health: &Health) {
        *health.calls.lock() = Some(Calls { count: 1, moved: Instant::now() - STUCK_AFTER });
    }

    #[test]
    fn a_component_that_hangs_as_it_starts_again_is_failing() {
        let health = Health::new("sink k1");
        health.stopped(Ok(()));
        hang(&health);
        assert!(health.condition().failing_since.is_some());
    }

    #[test]
    fn a_standstill_does_not_hide_the_error_that_causes_it() {
        let health = Health::new("sink k1");
        hang(&health);
        health.failed(&ComponentError::outage("the table is locked"));
        let condition = health.condition();
        assert!(condition.failing_since.unwrap().elapsed() >= STUCK_AFTER);
        assert_eq!(condition.last_error.unwrap().1, "the table is locked");
    }

    #[test]
    #[cfg(feature = "network")]
    fn a_sink_whose_request_moves_is_not_stuck() {
        let health = Health::new("sink k1");
        health.progress.adopt_thread();
        hang(&health);
        crate::api::progress::note_sent();
        assert_eq!(health.condition().failing_since, None);
    }
}
