//! Keeps one source running.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ChannelProcessor;
use super::reloadable_intake::ReloadableIntake;
use super::runner::{Control, Phase, Runner, StartError, TICK};
use crate::api::{ChannelError, ComponentError, Intake, Source, Status, catch_panic};
use crate::backoff::Backoff;

/// A source counts as working once it has run this long, so that one that keeps dying stays "failing".
const PROBATION: Duration = Duration::from_secs(1);
/// Keeps a source from spinning on a full channel whose `keep-alive` is 0.
const FULL_PAUSE: Duration = Duration::from_millis(10);

/// A source with all that it needs to run.
pub(crate) struct SourceRunner {
    pub(crate) source: Source,
    /// A source that outlasts reloads puts into this. Any other gets a processor from it at each start.
    pub(crate) intake: Arc<ReloadableIntake>,
    /// That processor. The source is started again when one of its channels is replaced.
    fixed: Option<Arc<ChannelProcessor>>,
    backoff: Backoff,
    control: Arc<Control>,
}

impl SourceRunner {
    pub(crate) fn new(source: Source, intake: ReloadableIntake, backoff: Backoff) -> Self {
        Self { source, control: Arc::clone(&intake.control), intake: Arc::new(intake), fixed: None, backoff }
    }

    pub(crate) fn spawn(self, may_fail: bool) -> Result<Runner, StartError> {
        Runner::spawn(Arc::clone(&self.control), may_fail, || self.run())
    }

    pub(crate) fn outlasts_reloads(&self) -> bool {
        match &self.source {
            Source::Pollable(source) => source.outlasts_reloads(),
            Source::EventDriven(source) => source.outlasts_reloads(),
        }
    }

    pub(crate) fn replays(&self) -> bool {
        matches!(&self.source, Source::Pollable(source) if source.replays())
    }

    fn run(mut self) {
        let control = Arc::clone(&self.control);
        let Some(_running) = control.take_over() else { return };
        let mut failures = u32::from(control.health.has_failed());
        while control.phase() == Phase::Run {
            let Err(error) = self.run_once(&mut failures) else { return };
            if !matches!(error, ComponentError::Channel(_)) {
                self.intake.source.counters.named("GenericProcessingFail").add(1);
            }
            control.failed(error);
            control.health.stalls.clear_all();
            control.first_start_is_over();
            failures = failures.saturating_add(1);
            control.rest(self.backoff.pause(failures));
        }
        control.health.stopped(Ok(()));
    }

    /// Connects the source to its channels, serves it, and stops it.
    fn run_once(&mut self, failures: &mut u32) -> Result<(), ComponentError> {
        let intake: Arc<dyn Intake> = match self.outlasts_reloads() {
            true => self.intake.follow_channels().map(|()| self.intake.clone())?,
            false => self.fixed.insert(self.intake.connect()?).clone(),
        };
        if let Err(error) = self.serve(&intake, failures) {
            if let Err(also) = self.stop(&*intake) {
                log::debug!("{} did not stop cleanly after failing: {also}", self.control.health.label);
            }
            return Err(error);
        }
        // A source that replays stops after the sinks, so that it can act on what their draining made safe.
        if self.replays() {
            self.control.stand_by();
        }
        let stopped = self.stop(&*intake);
        self.control.health.stopped(stopped);
        Ok(())
    }

    /// Starts the source, and runs it until it fails or is told to wind down.
    fn serve(&mut self, intake: &Arc<dyn Intake>, failures: &mut u32) -> Result<(), ComponentError> {
        let control = Arc::clone(&self.control);
        self.refresh_if_told();
        self.call(|source| match source {
            Source::Pollable(source) => source.start(&**intake),
            Source::EventDriven(source) => source.start(Arc::clone(intake)),
        })?;
        control.health.started();
        control.first_start_is_over();
        let started = Instant::now();
        while control.phase() == Phase::Run {
            self.check_channels()?;
            self.refresh_if_told();
            let status = match &mut self.source {
                Source::Pollable(source) => control.health.watch(|| catch_panic(|| source.poll(&**intake))),
                // Not watched, since its returns would pass for progress of puts that hang.
                Source::EventDriven(source) => catch_panic(|| source.check()).map(|()| Status::Idle(TICK)),
            };
            match status {
                Ok(Status::Ready) => {}
                Ok(Status::Idle(pause)) if *failures > 0 => control.idle(pause.min(PROBATION)),
                Ok(Status::Idle(pause)) => control.idle(pause),
                Err(full @ ComponentError::Channel(ChannelError::Full(_))) => {
                    control.health.note(&full);
                    control.rest(FULL_PAUSE);
                }
                Err(error) => return Err(error),
            }
            if *failures > 0 && started.elapsed() >= PROBATION {
                *failures = 0;
                control.health.working();
            }
        }
        Ok(())
    }

    /// Fails once the source must be started again.
    fn check_channels(&self) -> Result<(), ChannelError> {
        // A channel is briefly absent during a reload. If that lasts, it and the puts report it.
        let Some(processor) = &self.fixed else { return self.intake.follow_channels().or(Ok(())) };
        processor.maintain();
        processor.required.check()
    }

    fn refresh_if_told(&mut self) {
        if !self.control.should_refresh() {
            return;
        }
        let refreshed = self.call(|source| match source {
            Source::Pollable(source) => source.refresh(),
            Source::EventDriven(source) => source.refresh(),
        });
        if let Err(error) = refreshed {
            log::error!("{} runs on as it was: {error}", self.control.health.label);
            self.control.health.note(&error);
        }
    }

    fn stop(&mut self, intake: &dyn Intake) -> Result<(), ComponentError> {
        let stopped = self.call(|source| match source {
            Source::Pollable(source) => source.stop(intake),
            Source::EventDriven(source) => source.stop(),
        });
        let puts = self.fixed.take().map_or(Ok(()), |processor| processor.wait(&processor.required.latest()));
        stopped.and(puts.map_err(Into::into))
    }

    fn call(
        &mut self,
        call: impl FnOnce(&mut Source) -> Result<(), ComponentError>,
    ) -> Result<(), ComponentError> {
        self.control.health.watch(|| catch_panic(|| call(&mut self.source)))
    }
}
