//! Keeps one source running.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::health::{Health, catch_panic};
use super::reloadable_intake::ReloadableIntake;
use super::runner::{Orders, Phase, Runner, Shared, StartError, TICK};
use super::{ChannelProcessor, Routing};
use crate::api::{ChannelError, ComponentError, Counters, Environment, Intake, Source, Status};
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

impl SourceRunner {
    /// Starts its thread. For a source that outlasts reloads, it also gives the intake to redirect.
    pub(crate) fn spawn(self, may_fail: bool) -> Result<(Runner, Option<Arc<ReloadableIntake>>), StartError> {
        let replays = self.replays();
        let Self { source, environment, routing, backoff, health } = self;
        let (label, shared) = (health.label.clone(), Shared::new(environment.waker.clone()));
        let counters = environment.counters.clone();
        let processors = Processors { environment, runner: Arc::clone(&shared) };
        let outlasts_reloads = match &source {
            Source::Pollable(source) => source.outlasts_reloads(),
            Source::EventDriven(source) => source.outlasts_reloads(),
        };
        let (route, intake) = if outlasts_reloads {
            let intake = Arc::new(ReloadableIntake::new(processors, health.clone(), routing));
            (Route::Reloadable(Arc::clone(&intake)), Some(intake))
        } else {
            (Route::Fixed(processors, routing), None)
        };
        let thread = SourceThread { source, replays, counters, route, backoff, health };
        Ok((Runner::spawn(&label, shared, may_fail, |orders| thread.run(orders))?, intake))
    }

    pub(crate) fn replays(&self) -> bool {
        matches!(&self.source, Source::Pollable(source) if source.replays())
    }
}

/// Makes the processors of one running source.
pub(super) struct Processors {
    environment: Environment,
    runner: Arc<Shared>,
}

impl Processors {
    pub(super) fn make(&self, routing: &Arc<Routing>) -> Result<Arc<ChannelProcessor>, ChannelError> {
        let processor = ChannelProcessor::with_routing(&self.environment, Arc::clone(routing))?;
        let runner = Arc::clone(&self.runner);
        Ok(Arc::new(processor.with_stop_signal(INTERCEPTOR_GRACE, move || runner.is_stopping())))
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.runner.is_stopping()
    }
}

enum Route {
    Fixed(Processors, Arc<Routing>),
    Reloadable(Arc<ReloadableIntake>),
}

/// What a started source puts into.
enum Connected {
    /// The source is started again when one of these channels is replaced.
    Fixed(Arc<ChannelProcessor>),
    Reloadable(Arc<ReloadableIntake>),
}

impl Route {
    fn connect(&self) -> Result<Connected, ChannelError> {
        Ok(match self {
            Self::Fixed(processors, routing) => Connected::Fixed(processors.make(routing)?),
            Self::Reloadable(intake) => {
                intake.follow_channels()?;
                Connected::Reloadable(Arc::clone(intake))
            }
        })
    }
}

impl Connected {
    fn intake(&self) -> Arc<dyn Intake> {
        match self {
            Self::Fixed(processor) => processor.clone(),
            Self::Reloadable(intake) => intake.clone(),
        }
    }

    /// Fails once the source must be started again.
    fn check(&self) -> Result<(), ChannelError> {
        match self {
            Self::Fixed(processor) => processor.check(),
            // A channel is briefly absent during a reload. If that lasts, it and the puts report it.
            Self::Reloadable(intake) => intake.follow_channels().or(Ok(())),
        }
    }

    fn wait_for_puts(&self) -> Result<(), ChannelError> {
        match self {
            Self::Fixed(processor) => processor.settle().map(drop),
            Self::Reloadable(_) => Ok(()),
        }
    }
}

struct SourceThread {
    source: Source,
    replays: bool,
    counters: Counters,
    route: Route,
    backoff: Backoff,
    health: Health,
}

impl SourceThread {
    fn run(mut self, mut orders: Orders) {
        let health = self.health.clone();
        let Some(_running) = orders.take_over(&health) else { return };
        let mut failures = 0_u32;
        while orders.phase() == Phase::Run {
            let error = match self.route.connect() {
                Err(error) => error.into(),
                Ok(connected) => match self.serve(&connected, &mut orders, &mut failures) {
                    Ok(()) => return self.finish(&connected, &mut orders),
                    Err(error) => {
                        if let Err(also) = self.stop(&connected) {
                            log::debug!("{} did not stop cleanly after failing: {also}", health.label);
                        }
                        error
                    }
                },
            };
            if !matches!(error, ComponentError::Channel(_)) {
                self.counters.named("GenericProcessingFail").add(1);
            }
            orders.failed(&health, error);
            health.stalls.clear_all();
            orders.first_start_is_over();
            failures = failures.saturating_add(1);
            orders.rest(self.backoff.pause(failures));
        }
        health.stopped(Ok(()));
    }

    /// Starts the source, and runs it until it fails or is told to wind down.
    fn serve(
        &mut self,
        connected: &Connected,
        orders: &mut Orders,
        failures: &mut u32,
    ) -> Result<(), ComponentError> {
        let intake = connected.intake();
        self.refresh_if_told(orders);
        self.call(|source| match source {
            Source::Pollable(source) => source.start(&*intake),
            Source::EventDriven(source) => source.start(Arc::clone(&intake)),
        })?;
        self.health.started();
        orders.first_start_is_over();
        let started = Instant::now();
        while orders.phase() == Phase::Run {
            connected.check()?;
            self.refresh_if_told(orders);
            let status = match &mut self.source {
                Source::Pollable(source) => self.health.watch(|| catch_panic(|| source.poll(&*intake))),
                // Not watched, since its returns would pass for progress of puts that hang.
                Source::EventDriven(source) => catch_panic(|| source.check()).map(|()| Status::Idle(TICK)),
            };
            match status {
                Ok(Status::Ready) => {}
                Ok(Status::Idle(pause)) => {
                    orders.idle(if *failures > 0 { pause.min(PROBATION) } else { pause })
                }
                Err(full @ ComponentError::Channel(ChannelError::Full(_))) => {
                    self.health.note(&full);
                    orders.rest(FULL_PAUSE);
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

    fn refresh_if_told(&mut self, orders: &Orders) {
        if !orders.should_refresh() {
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
    fn finish(mut self, connected: &Connected, orders: &mut Orders) {
        if self.replays {
            orders.stand_by();
        }
        let stopped = self.stop(connected);
        self.health.stopped(stopped);
    }

    fn stop(&mut self, connected: &Connected) -> Result<(), ComponentError> {
        let stopped = self.call(|source| match source {
            Source::Pollable(source) => source.stop(&*connected.intake()),
            Source::EventDriven(source) => source.stop(),
        });
        let settled = connected.wait_for_puts();
        stopped.and(settled.map_err(Into::into))
    }

    fn call(
        &mut self,
        call: impl FnOnce(&mut Source) -> Result<(), ComponentError>,
    ) -> Result<(), ComponentError> {
        self.health.watch(|| catch_panic(|| call(&mut self.source)))
    }
}
