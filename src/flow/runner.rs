//! The thread that runs a source or a sink, and the control that it follows.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::health::Health;
use crate::api::{ComponentError, Waker};

/// How often a runner with nothing to do looks up.
pub(crate) const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Run,
    /// Sources take in nothing more, and failed sinks try again sooner.
    WindDown,
    Stop,
}

/// A component could not start, for a reason that a person must put right.
#[derive(Debug, thiserror::Error)]
#[error("{component} cannot start: {cause}")]
#[non_exhaustive]
pub struct StartError {
    /// The component's role and name, such as `source r1`.
    pub component: String,
    /// Why.
    pub cause: ComponentError,
}

impl StartError {
    /// Records a failure. It is an error only if the start `may_fail`, and never for an outage, which may pass.
    pub(crate) fn judge(health: &Health, cause: ComponentError, may_fail: bool) -> Result<(), Self> {
        if may_fail && matches!(cause, ComponentError::Setup(_) | ComponentError::File(_)) {
            health.note(&cause);
            return Err(Self { component: health.label.to_string(), cause });
        }
        health.failed(&cause);
        Ok(())
    }
}

#[derive(Default)]
struct FirstStart {
    is_awaited: bool,
    may_fail: bool,
    error: Option<StartError>,
}

/// What a [`Runner`] and its thread share. It serves one instance of a component, whose health outlasts it.
#[derive(Default)]
pub(crate) struct Control {
    pub(super) health: Health,
    phase: Mutex<Phase>,
    first_start: Mutex<FirstStart>,
    quiet: AtomicBool,
    refresh: AtomicBool,
    waker: Waker,
}

impl Control {
    pub(crate) fn new(health: &Health, waker: Waker) -> Arc<Self> {
        Arc::new(Self { health: health.clone(), waker, ..Self::default() })
    }

    pub(super) fn phase(&self) -> Phase {
        *self.phase.lock()
    }

    /// Whether the component was told, since the last call, to refresh itself in place of a restart.
    pub(super) fn should_refresh(&self) -> bool {
        self.refresh.swap(false, Ordering::Relaxed)
    }

    /// Waits until the component's waker is woken, or the phase changes.
    pub(super) fn idle(&self, timeout: Duration) {
        self.waker.wait(timeout);
    }

    /// Waits out `pause`, unless the runner is told to wind down or stop.
    pub(super) fn rest(&self, pause: Duration) {
        let until = Instant::now() + pause;
        while self.phase() == Phase::Run && Instant::now() < until {
            self.idle(until.saturating_duration_since(Instant::now()));
        }
    }

    /// Waits until the component's previous instance has ended, since two would undo each other's work.
    /// Gives `None` if this one is told to stop first.
    pub(super) fn take_over(&self) -> Option<MutexGuard<'_, ()>> {
        self.health.try_run(Duration::ZERO).or_else(|| {
            self.first_start_is_over();
            log::warn!("{} starts again once the call that it is stuck in has returned", self.health.label);
            let tries = std::iter::repeat_with(|| self.health.try_run(TICK));
            tries.take_while(|_| self.phase() != Phase::Stop).flatten().next()
        })
    }

    /// Records a failure. While the first start is awaited, that may be the agent's end.
    pub(super) fn failed(&self, error: ComponentError) {
        let mut first_start = self.first_start.lock();
        let may_fail = first_start.is_awaited && first_start.may_fail;
        if let Err(fatal) = StartError::judge(&self.health, error, may_fail) {
            first_start.error = Some(fatal);
        }
    }

    pub(super) fn first_start_is_over(&self) {
        self.first_start.lock().is_awaited = false;
    }

    /// Says that no more events will come in, and waits for the order to stop.
    pub(super) fn stand_by(&self) {
        self.quiet.store(true, Ordering::Release);
        while self.phase() != Phase::Stop {
            self.idle(Duration::from_secs(60));
        }
    }
}

/// Dropping it stops the thread, and waits for it.
pub(crate) struct Runner {
    control: Arc<Control>,
    thread: Option<JoinHandle<()>>,
}

impl Runner {
    /// With `may_fail`, a first start that needs a person is reported rather than just logged.
    pub(super) fn spawn(
        control: Arc<Control>,
        may_fail: bool,
        run: impl FnOnce() + Send + 'static,
    ) -> Result<Self, StartError> {
        *control.first_start.lock() = FirstStart { is_awaited: true, may_fail, error: None };
        let component = control.health.label.to_string();
        let thread = std::thread::Builder::new().name(component.replace('\0', "")).spawn(run);
        let thread = thread.map_err(|error| StartError { component, cause: ComponentError::setup(error) })?;
        Ok(Self { control, thread: Some(thread) })
    }

    /// Whether the first attempt to start is over. It is an error if that needs a person.
    pub(crate) fn has_tried_to_start(&self) -> Result<bool, StartError> {
        let mut first_start = self.control.first_start.lock();
        first_start.error.take().map_or(Ok(!first_start.is_awaited || self.has_ended()), Err)
    }

    pub(crate) fn stop_awaiting(&self) {
        *self.control.first_start.lock() = FirstStart::default();
    }

    pub(crate) fn order(&self, phase: Phase) {
        *self.control.phase.lock() = phase;
        self.control.waker.wake();
    }

    pub(crate) fn order_refresh(&self) {
        self.control.refresh.store(true, Ordering::Relaxed);
        self.control.waker.wake();
    }

    pub(crate) fn is_quiet(&self) -> bool {
        self.control.quiet.load(Ordering::Acquire) || self.has_ended()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Stops the thread without waiting for it.
    pub(crate) fn abandon(mut self) {
        self.thread.take_if(|thread| !thread.is_finished());
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.order(Phase::Stop);
        if self.thread.take().is_some_and(|thread| thread.join().is_err()) {
            log::error!("a runner's thread ended in a panic, which is a bug");
        }
    }
}
