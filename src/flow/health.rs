//! How one component is doing. Its runner writes this, and monitoring reads it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;

use crate::api::{ComponentError, LifecycleState, Stalls};

#[derive(Clone, Debug, Default)]
pub(crate) struct Condition {
    pub(crate) state: LifecycleState,
    pub(crate) started: Option<SystemTime>,
    pub(crate) stopped: Option<SystemTime>,
    pub(crate) failing_since: Option<Instant>,
    pub(crate) last_error: Option<(SystemTime, String)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Health {
    /// Such as `sink k1`.
    pub(crate) label: Arc<str>,
    pub(crate) stalls: Stalls,
    condition: Arc<Mutex<Condition>>,
}

impl Health {
    pub(crate) fn new(label: &str) -> Self {
        Self { label: label.into(), stalls: Stalls::default(), condition: Arc::default() }
    }

    pub(crate) fn condition(&self) -> Condition {
        let mut condition = self.condition.lock().clone();
        if let (None, Some((stall, count))) = (condition.failing_since, self.stalls.oldest()) {
            let others = if count > 1 { format!(" (and {} more)", count - 1) } else { String::new() };
            condition.failing_since = Some(stall.since);
            condition.last_error = Some((stall.reported, stall.message + &others));
        }
        condition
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
