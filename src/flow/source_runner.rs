//! Keeps one source running.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::backoff::Backoff;
use super::health::{Health, contain};
use super::runner::{Orders, Phase, Runner, StartError, TICK};
use super::{ChannelProcessor, Routing};
use crate::api::{ChannelError, ComponentError, Environment, Source, Status};

/// A source counts as working once it has run this long, so that one that keeps dying stays "failing".
const PROBATION: Duration = Duration::from_secs(1);
/// Keeps a source from spinning on a full channel whose `keep-alive` is 0.
const FULL_PAUSE: Duration = Duration::from_millis(10);

pub(crate) struct SourceRunner {
    pub(crate) source: Source,
    pub(crate) environment: Environment,
    pub(crate) routing: Arc<Routing>,
    pub(crate) backoff: Backoff,
    pub(crate) health: Health,
}

impl SourceRunner {
    pub(crate) fn spawn(self, may_fail: bool) -> Result<Runner, StartError> {
        Runner::spawn(&self.health.label.clone(), self.environment.waker.clone(), may_fail, |orders| {
            self.run(orders)
        })
    }

    pub(crate) fn replays(&self) -> bool {
        matches!(&self.source, Source::Pollable(source) if source.replays())
    }

    fn run(mut self, mut orders: Orders) {
        let mut failures = 0_u32;
        while orders.phase() == Phase::Run {
            let intake =
                ChannelProcessor::with_routing(&self.environment, Arc::clone(&self.routing)).map(Arc::new);
            let error = match intake {
                Err(error) => error.into(),
                Ok(intake) => match self.serve(&intake, &mut orders, &mut failures) {
                    Ok(()) => return self.finish(&intake, &mut orders),
                    Err(error) => {
                        if let Err(also) = self.stop(&intake) {
                            log::debug!("{} did not stop cleanly after failing: {also}", self.health.label);
                        }
                        error
                    }
                },
            };
            if !matches!(error, ComponentError::Channel(_)) {
                self.environment.counters.named("GenericProcessingFail").add(1);
            }
            orders.failed(&self.health, error);
            orders.first_start_is_over();
            failures = failures.saturating_add(1);
            orders.rest(self.backoff.pause(failures));
        }
        self.health.stopped(Ok(()));
    }

    /// Starts the source, and runs it until it fails or is told to wind down.
    fn serve(
        &mut self,
        intake: &Arc<ChannelProcessor>,
        orders: &mut Orders,
        failures: &mut u32,
    ) -> Result<(), ComponentError> {
        contain(|| match &mut self.source {
            Source::Pollable(source) => source.start(&**intake),
            Source::EventDriven(source) => source.start(intake.clone()),
        })?;
        self.health.started();
        orders.first_start_is_over();
        let started = Instant::now();
        while orders.phase() == Phase::Run {
            intake.check()?;
            let status = contain(|| match &mut self.source {
                Source::Pollable(source) => source.poll(&**intake),
                Source::EventDriven(source) => source.check().map(|()| Status::Idle(TICK)),
            });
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

    /// A source that replays stops after the sinks, so that it can act on what their draining made safe.
    fn finish(mut self, intake: &ChannelProcessor, orders: &mut Orders) {
        if self.replays() {
            orders.stand_by();
        }
        let stopped = self.stop(intake);
        self.health.stopped(stopped);
    }

    fn stop(&mut self, intake: &ChannelProcessor) -> Result<(), ComponentError> {
        let stopped = contain(|| match &mut self.source {
            Source::Pollable(source) => source.stop(intake),
            Source::EventDriven(source) => source.stop(),
        });
        let settled = intake.settle();
        stopped.and(settled.map(drop).map_err(Into::into))
    }
}
