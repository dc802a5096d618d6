//! How one component is doing. Its runner writes this, and monitoring reads it.

use std::cell::OnceCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Mutex, MutexGuard};

use crate::api::{ComponentError, LifecycleState, Stalls};

/// Work that has not moved for this long is stuck, though nothing has reported an error.
pub(crate) const STUCK_AFTER: Duration = Duration::from_secs(10);

thread_local! {
    /// The sink that this thread runs.
    static SINK: OnceCell<Health> = const { OnceCell::new() };
}

/// Notes that this thread has sent a part of a request, so that a slow link does not pass for a stuck sink.
#[cfg(feature = "network")]
pub(crate) fn note_sent() {
    SINK.with(|sink| sink.get().map(|health| health.condition.lock().last_sent = Some(Instant::now())));
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Condition {
    pub(crate) state: LifecycleState,
    pub(crate) started: Option<SystemTime>,
    pub(crate) stopped: Option<SystemTime>,
    pub(crate) failing_since: Option<Instant>,
    pub(crate) last_error: Option<(SystemTime, String)>,
    last_sent: Option<Instant>,
}

impl Condition {
    /// Counts the component as failing since `since`, unless it has been failing for longer.
    pub(crate) fn or_failing(&mut self, since: Instant, message: impl Into<String>) {
        if self.failing_since.is_none_or(|known| since < known) {
            (self.failing_since, self.last_error) = (Some(since), Some((SystemTime::now(), message.into())));
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Health {
    /// Such as `sink k1`.
    pub(crate) label: Arc<str>,
    pub(crate) stalls: Stalls,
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
        let (stalls, condition, calls, running) = Default::default();
        Self { label: label.into(), stalls, condition, calls, running }
    }

    pub(crate) fn condition(&self) -> Condition {
        let mut condition = self.condition.lock().clone();
        if let Some((stall, count)) = self.stalls.oldest() {
            let others = if count > 1 { format!(" (and {} more)", count - 1) } else { String::new() };
            condition.or_failing(stall.since, stall.message + &others);
        }
        let moved = self.calls.lock().as_ref().and_then(|calls| Some(calls.moved).max(condition.last_sent));
        if let Some(moved) = moved.filter(|moved| moved.elapsed() >= STUCK_AFTER) {
            condition.or_failing(moved, "it is stuck, waiting for a peer or a disk that does not answer");
        }
        condition
    }

    /// Lets this thread note what it sends as this sink's progress.
    pub(super) fn adopt_thread(&self) {
        SINK.with(|sink| _ = sink.set(self.clone()));
    }

    /// When it last sent a part of a request, unless it is failing and may just be sending the same again.
    pub(crate) fn last_sent(&self) -> Option<Instant> {
        let condition = self.condition.lock();
        condition.last_sent.filter(|_| condition.failing_since.is_none())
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
        condition.failing_since = None;
    }
}

/// Turns a component's panic into a failure like any other.
pub(crate) fn contain<T>(call: impl FnOnce() -> Result<T, ComponentError>) -> Result<T, ComponentError> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(ComponentError::outage(format!("it panicked, which is a bug: {}", text.unwrap_or("no message"))))
    })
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
    #[cfg(feature = "network")]
    fn a_sink_whose_request_moves_is_not_stuck() {
        let health = Health::new("sink k1");
        health.adopt_thread();
        hang(&health);
        note_sent();
        assert_eq!(health.condition().failing_since, None);
    }
}
