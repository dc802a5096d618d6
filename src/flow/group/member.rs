//! Keeps one sink running.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::turns::{Standing, Turns};
use crate::api::ComponentError;
use crate::backoff::Backoff;
use crate::flow::SinkDriver;
use crate::flow::runner::{Control, Phase, TICK};
use crate::flow::sink_driver::Pace;

/// The longest that a failed sink rests while the agent waits for it to drain a channel.
const HURRIED_PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct Member {
    pub(super) name: String,
    pub(super) backoff: Backoff,
    driver: SinkDriver,
    pub(super) control: Arc<Control>,
    failures: u32,
    failed_at: Option<Instant>,
    /// False in an agent that only drains its channels, where no more events will come.
    pub(crate) lingers: bool,
}

impl Member {
    pub(crate) fn new(name: &str, driver: SinkDriver, backoff: Backoff, control: Arc<Control>) -> Self {
        Self { name: name.to_owned(), driver, control, backoff, failures: 0, failed_at: None, lingers: true }
    }

    /// Runs the sink that has this `place` in its group.
    pub(super) fn run(mut self, turns: &Turns, place: usize) {
        let control = Arc::clone(&self.control);
        if control.health.is_running() {
            turns.end(place, Standing::Away, true);
        }
        let Some(_running) = control.take_over() else { return };
        control.health.progress.adopt_thread();
        self.start();
        control.first_start_is_over();
        while control.phase() != Phase::Stop {
            let rest = self.rest_left(control.phase());
            if rest.is_zero() && self.driver.is_started() {
                self.step(turns, place, &control);
                continue;
            }
            turns.end(place, Standing::Away, false);
            if rest.is_zero() {
                self.start();
            } else if self.driver.is_started() {
                // It has postponed all that is ready, and its files must still roll.
                control.idle(rest.min(TICK));
                self.attempt(SinkDriver::maintain);
            } else {
                control.idle(rest);
            }
        }
        turns.end(place, Standing::Away, true);
        control.health.stopped(control.health.watch(|| self.driver.stop()));
    }

    fn start(&mut self) {
        if self.attempt(SinkDriver::start).is_some() {
            self.control.health.started();
        }
    }

    fn step(&mut self, turns: &Turns, place: usize, control: &Control) {
        let standing = if control.health.has_failed() { Standing::OnTrial } else { Standing::Working };
        if !turns.wait(place, standing, TICK) {
            // A standby gets no batch to prove itself with, so starting must do.
            if self.attempt(SinkDriver::maintain).is_some() && turns.is_standby(place) {
                self.works();
            }
            return;
        }
        // After a failure the events have waited already, and the sink is failing until it delivers them.
        let lingers = self.lingers && standing == Standing::Working;
        let may_linger = || lingers && control.phase() == Phase::Run && !turns.is_trial_next();
        let pace = Pace {
            linger_limit: &|| if may_linger() { Duration::MAX } else { Duration::ZERO },
            is_stopping: &|| control.phase() == Phase::Stop,
            note_progress: &|| {
                control.health.progress.note();
                turns.renew(place);
            },
        };
        if let Some(events) = self.attempt(|driver| driver.step_at(pace, TICK)) {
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
    fn attempt<T>(&mut self, call: impl FnOnce(&mut SinkDriver) -> Result<T, ComponentError>) -> Option<T> {
        let outcome = self.control.health.watch(|| call(&mut self.driver));
        let failed = |error| {
            self.control.failed(error);
            self.failures = self.failures.saturating_add(1);
            self.failed_at = Some(Instant::now());
        };
        outcome.map_err(failed).ok()
    }

    fn works(&mut self) {
        self.failed_at = None;
        self.failures = 0;
        self.control.health.working();
    }
}
