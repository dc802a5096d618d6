//! Keeps one sink running.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::turns::{Standing, Turns};
use crate::api::progress::Progress;
use crate::api::{ComponentError, Waker};
use crate::backoff::Backoff;
use crate::flow::SinkDriver;
use crate::flow::health::Health;
use crate::flow::runner::{Phase, Runner, RunnerControl, Shared, StartError, TICK};
use crate::flow::sink_driver::Pace;

/// The longest that a failed sink rests while the agent waits for it to drain a channel.
const HURRIED_PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct Member {
    pub(super) name: String,
    pub(super) backoff: Backoff,
    driver: SinkDriver,
    health: Health,
    failures: u32,
    failed_at: Option<Instant>,
    /// False in an agent that only drains its channels, where no more events will come.
    pub(crate) lingers: bool,
}

/// A sink's turn, as its driver sees it.
struct Turn<'a> {
    turns: &'a Turns,
    place: usize,
    control: &'a RunnerControl,
    progress: Progress,
    lingers: bool,
}

impl Pace for Turn<'_> {
    fn linger_limit(&self) -> Duration {
        let may_linger = self.lingers && self.control.phase() == Phase::Run && !self.turns.is_trial_next();
        if may_linger { Duration::MAX } else { Duration::ZERO }
    }

    fn is_stopping(&self) -> bool {
        self.control.phase() == Phase::Stop
    }

    fn note_progress(&self) {
        self.progress.note();
        self.turns.renew(self.place);
    }
}

impl Member {
    pub(crate) fn new(name: &str, driver: SinkDriver, backoff: Backoff, health: Health) -> Self {
        Self { name: name.to_owned(), driver, health, backoff, failures: 0, failed_at: None, lingers: true }
    }

    /// Runs the sink that has this `place` in its group.
    pub(super) fn spawn(self, turns: Arc<Turns>, place: usize, may_fail: bool) -> Result<Runner, StartError> {
        Runner::spawn(&self.health.label.clone(), Shared::new(Waker::default()), may_fail, move |control| {
            self.run(&turns, place, control)
        })
    }

    fn run(mut self, turns: &Turns, place: usize, mut control: RunnerControl) {
        let health = self.health.clone();
        if health.is_running() {
            turns.end(place, Standing::Away, true);
        }
        let Some(_running) = control.take_over(&health) else { return };
        health.progress.adopt_thread();
        self.start(&control);
        control.first_start_is_over();
        while control.phase() != Phase::Stop {
            let rest = self.rest_left(control.phase());
            if rest.is_zero() && self.driver.is_started() {
                self.step(turns, place, &control);
                continue;
            }
            turns.end(place, Standing::Away, false);
            if rest.is_zero() {
                self.start(&control);
            } else if self.driver.is_started() {
                // It has postponed all that is ready, and its files must still roll.
                control.idle(rest.min(TICK));
                self.attempt(&control, SinkDriver::maintain);
            } else {
                control.idle(rest);
            }
        }
        turns.end(place, Standing::Away, true);
        health.stopped(health.watch(|| self.driver.stop()));
    }

    fn start(&mut self, control: &RunnerControl) {
        if self.attempt(control, SinkDriver::start).is_some() {
            self.health.started();
        }
    }

    fn step(&mut self, turns: &Turns, place: usize, control: &RunnerControl) {
        let standing = if self.health.has_failed() { Standing::OnTrial } else { Standing::Working };
        if !turns.wait(place, standing, TICK) {
            // A standby gets no batch to prove itself with, so starting must do.
            if self.attempt(control, SinkDriver::maintain).is_some() && turns.is_standby(place) {
                self.works();
            }
            return;
        }
        // After a failure the events have waited already, and the sink is failing until it delivers them.
        let lingers = self.lingers && standing == Standing::Working;
        let turn = Turn { turns, place, control, progress: self.health.progress.clone(), lingers };
        if let Some(events) = self.attempt(control, |driver| driver.step_at(&turn, TICK)) {
            self.works();
            turns.end(place, Standing::Working, events == 0);
        }
    }

    fn rest_left(&self, phase: Phase) -> Duration {
        let longest = if phase == Phase::Run { Duration::MAX } else { HURRIED_PAUSE };
        let pause = self.backoff.pause(self.failures).min(longest);
        self.failed_at.map_or(Duration::ZERO, |at| pause.saturating_sub(at.elapsed()))
    }

    /// Makes the call, and records a failure.
    fn attempt<T>(
        &mut self,
        control: &RunnerControl,
        call: impl FnOnce(&mut SinkDriver) -> Result<T, ComponentError>,
    ) -> Option<T> {
        let outcome = self.health.watch(|| call(&mut self.driver));
        let failed = |error| {
            control.failed(&self.health, error);
            self.failures = self.failures.saturating_add(1);
            self.failed_at = Some(Instant::now());
        };
        outcome.map_err(failed).ok()
    }

    fn works(&mut self) {
        self.failed_at = None;
        self.failures = 0;
        self.health.working();
    }
}
