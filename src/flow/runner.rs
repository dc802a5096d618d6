//! The thread that runs a source or a sink, and the control that it follows.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::health::Health;
use crate::api::{ComponentError, Waker};

/// How often a runner with nothing to do looks up.
pub(crate) const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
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
    /// Records a failed first start. An outage is no error, since it may pass.
    pub(crate) fn judge(health: &Health, cause: ComponentError) -> Result<(), Self> {
        if matches!(cause, ComponentError::Setup(_) | ComponentError::File(_)) {
            health.note(&cause);
            return Err(Self { component: health.label.to_string(), cause });
        }
        health.failed(&cause);
        Ok(())
    }
}

/// What a [`Runner`] and its thread share.
pub(super) struct Shared {
    phase: Mutex<Phase>,
    quiet: AtomicBool,
    refresh: AtomicBool,
    waker: Waker,
}

impl Shared {
    pub(super) fn new(waker: Waker) -> Arc<Self> {
        let (quiet, refresh) = Default::default();
        Arc::new(Self { phase: Mutex::new(Phase::Run), quiet, refresh, waker })
    }

    pub(super) fn is_stopping(&self) -> bool {
        *self.phase.lock() != Phase::Run
    }
}

/// The thread's side of a [`Runner`].
pub(crate) struct RunnerControl {
    shared: Arc<Shared>,
    first_start: Option<Sender<StartError>>,
    may_fail: bool,
}

impl RunnerControl {
    pub(super) fn phase(&self) -> Phase {
        *self.shared.phase.lock()
    }

    /// Whether the component was told, since the last call, to refresh itself in place of a restart.
    pub(super) fn should_refresh(&self) -> bool {
        self.shared.refresh.swap(false, Ordering::Relaxed)
    }

    /// Waits until the component's waker is woken, or the phase changes.
    pub(super) fn idle(&self, timeout: Duration) {
        self.shared.waker.wait(timeout);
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
    pub(super) fn take_over<'a>(&mut self, health: &'a Health) -> Option<MutexGuard<'a, ()>> {
        if let Some(running) = health.try_run(Duration::ZERO) {
            return Some(running);
        }
        self.first_start_is_over();
        log::warn!("{} starts again once the call that it is stuck in has returned", health.label);
        std::iter::repeat_with(|| health.try_run(TICK))
            .take_while(|_| self.phase() != Phase::Stop)
            .flatten()
            .next()
    }

    /// Records a failure. While the first start is awaited, that may be the agent's end.
    pub(super) fn failed(&self, health: &Health, error: ComponentError) {
        let Some(first_start) = self.first_start.as_ref().filter(|_| self.may_fail) else {
            return health.failed(&error);
        };
        if let Err(fatal) = StartError::judge(health, error)
            && let Err(unheard) = first_start.send(fatal)
        {
            health.failed(&unheard.0.cause);
        }
    }

    pub(super) fn first_start_is_over(&mut self) {
        self.first_start = None;
    }

    /// Says that no more events will come in, and waits for the order to stop.
    pub(super) fn stand_by(&mut self) {
        self.first_start_is_over();
        self.shared.quiet.store(true, Ordering::Release);
        while self.phase() != Phase::Stop {
            self.idle(Duration::from_secs(60));
        }
    }
}

/// Dropping it stops the thread, and waits for it.
pub(crate) struct Runner {
    shared: Arc<Shared>,
    first_start: Option<Receiver<StartError>>,
    thread: Option<JoinHandle<()>>,
}

impl Runner {
    /// With `may_fail`, a first start that needs a person is reported rather than just logged.
    pub(super) fn spawn(
        label: &str,
        shared: Arc<Shared>,
        may_fail: bool,
        run: impl FnOnce(RunnerControl) + Send + 'static,
    ) -> Result<Self, StartError> {
        let (sender, receiver) = channel();
        let control = RunnerControl { shared: Arc::clone(&shared), first_start: Some(sender), may_fail };
        let thread = std::thread::Builder::new().name(label.replace('\0', "")).spawn(|| run(control));
        let thread = thread
            .map_err(|error| StartError { component: label.into(), cause: ComponentError::setup(error) })?;
        Ok(Self { shared, first_start: Some(receiver), thread: Some(thread) })
    }

    /// Whether the first attempt to start is over. It is an error if that needs a person.
    pub(crate) fn has_tried_to_start(&self) -> Result<bool, StartError> {
        match self.first_start.as_ref().map(Receiver::try_recv) {
            Some(Ok(error)) => Err(error),
            Some(Err(TryRecvError::Empty)) => Ok(false),
            Some(Err(TryRecvError::Disconnected)) | None => Ok(true),
        }
    }

    pub(crate) fn stop_awaiting(&mut self) {
        self.first_start = None;
    }

    pub(crate) fn order(&self, phase: Phase) {
        *self.shared.phase.lock() = phase;
        self.shared.waker.wake();
    }

    pub(crate) fn order_refresh(&self) {
        self.shared.refresh.store(true, Ordering::Relaxed);
        self.shared.waker.wake();
    }

    pub(crate) fn is_quiet(&self) -> bool {
        self.shared.quiet.load(Ordering::Acquire) || self.has_ended()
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
