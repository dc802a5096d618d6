//! Keeps one source running.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::health::Health;
use super::reloadable_intake::ReloadableIntake;
use super::runner::{Phase, Runner, RunnerControl, Shared, StartError, TICK};
use super::{ChannelProcessor, Routing};
use crate::api::{ChannelError, ComponentError, Environment, Intake, Source, Status, catch_panic};
use crate::backoff::Backoff;

/// A source counts as working once it has run this long, so that one that keeps dying stays "failing".
const PROBATION: Duration = Duration::from_secs(1);
/// Keeps a source from spinning on a full channel whose `keep-alive` is 0.
const FULL_PAUSE: Duration = Duration::from_millis(10);
/// How long a batch may be with the interceptors once its source has been told to stop.
const INTERCEPTOR_GRACE: Duration = Duration::from_secs(2);

/// A source with all that it needs to run.
pub(crate) struct SourceRunner {
    pub(crate) source: Source,
    pub(crate) environment: Environment,
    pub(crate) routing: Arc<Routing>,
    pub(crate) backoff: Backoff,
    pub(crate) health: Health,
}

/// What a started source puts into.
enum Connection {
    /// The source is started again when one of these channels is replaced.
    Fixed(Arc<ChannelProcessor>),
    Reloadable(Arc<ReloadableIntake>),
}

impl Connection {
    fn intake(&self) -> Arc<dyn Intake> {
        match self {
            Self::Fixed(processor) => processor.clone(),
            Self::Reloadable(intake) => intake.clone(),
        }
    }

    /// Fails once the source must be started again.
    fn check(&self) -> Result<(), ChannelError> {
        match self {
            Self::Fixed(processor) => {
                processor.maintain();
                processor.required.check()
            }
            // A channel is briefly absent during a reload. If that lasts, it and the puts report it.
            Self::Reloadable(intake) => intake.follow_channels().or(Ok(())),
        }
    }

    fn wait_for_puts(&self) -> Result<(), ChannelError> {
        match self {
            Self::Fixed(processor) => processor.wait(&processor.required.latest()),
            Self::Reloadable(_) => Ok(()),
        }
    }
}

impl SourceRunner {
    /// Starts its thread. For a source that outlasts reloads, it also gives the intake to redirect.
    pub(crate) fn spawn(
        mut self,
        may_fail: bool,
    ) -> Result<(Runner, Option<Arc<ReloadableIntake>>), StartError> {
        let (label, shared) = (self.health.label.clone(), Shared::new(self.environment.waker.clone()));
        let (environment, runner) = (self.environment.clone(), Arc::clone(&shared));
        let processor = move |routing: &Arc<Routing>| {
            let (processor, runner) =
                (ChannelProcessor::with_routing(&environment, routing.clone())?, runner.clone());
            Ok(processor.with_stop_signal(INTERCEPTOR_GRACE, move || runner.is_stopping()))
        };
        let outlasts_reloads = match &self.source {
            Source::Pollable(source) => source.outlasts_reloads(),
            Source::EventDriven(source) => source.outlasts_reloads(),
        };
        let intake = outlasts_reloads.then(|| {
            // The runner must not keep the first route, and its dead letters, open after a reload.
            let routing = std::mem::replace(&mut self.routing, Routing::replicating(Vec::new()).into());
            Arc::new(ReloadableIntake::new(
                Box::new(processor.clone()),
                shared.clone(),
                self.health.clone(),
                routing,
            ))
        });
        let reloadable = intake.clone();
        let connect = move |routing: &Arc<Routing>| match &reloadable {
            Some(intake) => intake.follow_channels().map(|()| Connection::Reloadable(Arc::clone(intake))),
            None => Ok(Connection::Fixed(Arc::new(processor(routing)?))),
        };
        Ok((Runner::spawn(&label, shared, may_fail, |control| self.run(connect, control))?, intake))
    }

    pub(crate) fn replays(&self) -> bool {
        matches!(&self.source, Source::Pollable(source) if source.replays())
    }

    fn run(
        mut self,
        connect: impl Fn(&Arc<Routing>) -> Result<Connection, ChannelError>,
        mut control: RunnerControl,
    ) {
        let health = self.health.clone();
        let Some(_running) = control.take_over(&health) else { return };
        let mut failures = u32::from(health.has_failed());
        while control.phase() == Phase::Run {
            let error = match connect(&self.routing) {
                Err(error) => error.into(),
                Ok(connection) => match self.serve(&connection, &mut control, &mut failures) {
                    Ok(()) => return self.finish(&connection, &mut control),
                    Err(error) => {
                        if let Err(also) = self.stop(&connection) {
                            log::debug!("{} did not stop cleanly after failing: {also}", health.label);
                        }
                        error
                    }
                },
            };
            if !matches!(error, ComponentError::Channel(_)) {
                self.environment.counters.named("GenericProcessingFail").add(1);
            }
            control.failed(&health, error);
            health.stalls.clear_all();
            control.first_start_is_over();
            failures = failures.saturating_add(1);
            control.rest(self.backoff.pause(failures));
        }
        health.stopped(Ok(()));
    }

    /// Starts the source, and runs it until it fails or is told to wind down.
    fn serve(
        &mut self,
        connection: &Connection,
        control: &mut RunnerControl,
        failures: &mut u32,
    ) -> Result<(), ComponentError> {
        let intake = connection.intake();
        self.refresh_if_told(control);
        self.call(|source| match source {
            Source::Pollable(source) => source.start(&*intake),
            Source::EventDriven(source) => source.start(Arc::clone(&intake)),
        })?;
        self.health.started();
        control.first_start_is_over();
        let started = Instant::now();
        while control.phase() == Phase::Run {
            connection.check()?;
            self.refresh_if_told(control);
            let status = match &mut self.source {
                Source::Pollable(source) => self.health.watch(|| catch_panic(|| source.poll(&*intake))),
                // Not watched, since its returns would pass for progress of puts that hang.
                Source::EventDriven(source) => catch_panic(|| source.check()).map(|()| Status::Idle(TICK)),
            };
            match status {
                Ok(Status::Ready) => {}
                Ok(Status::Idle(pause)) => {
                    control.idle(if *failures > 0 { pause.min(PROBATION) } else { pause })
                }
                Err(full @ ComponentError::Channel(ChannelError::Full(_))) => {
                    self.health.note(&full);
                    control.rest(FULL_PAUSE);
                }
                Err(error) => return Err(error),
            }
            if *failures > 0 && started.elapsed() >= PROBATION {
                *failures = 0;
                self.health.working();
            }
        }
        Ok(())
    }

    fn refresh_if_told(&mut self, control: &RunnerControl) {
        if !control.should_refresh() {
            return;
        }
        let refreshed = self.call(|source| match source {
            Source::Pollable(source) => source.refresh(),
            Source::EventDriven(source) => source.refresh(),
        });
        if let Err(error) = refreshed {
            log::error!("{} runs on as it was: {error}", self.health.label);
            self.health.note(&error);
        }
    }

    /// A source that replays stops after the sinks, so that it can act on what their draining made safe.
    fn finish(mut self, connection: &Connection, control: &mut RunnerControl) {
        if self.replays() {
            control.stand_by();
        }
        let stopped = self.stop(connection);
        self.health.stopped(stopped);
    }

    fn stop(&mut self, connection: &Connection) -> Result<(), ComponentError> {
        let stopped = self.call(|source| match source {
            Source::Pollable(source) => source.stop(&*connection.intake()),
            Source::EventDriven(source) => source.stop(),
        });
        stopped.and(connection.wait_for_puts().map_err(Into::into))
    }

    fn call(
        &mut self,
        call: impl FnOnce(&mut Source) -> Result<(), ComponentError>,
    ) -> Result<(), ComponentError> {
        self.health.watch(|| catch_panic(|| call(&mut self.source)))
    }
}
