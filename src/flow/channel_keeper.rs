//! Keeps one channel open.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Link;
use super::health::Health;
use super::runner::{Control, Phase, Runner, StartError, TICK};
use crate::api::{ChannelFactory, ComponentError, Waker, catch_panic};
use crate::backoff::Backoff;

const BACKOFF: Backoff =
    Backoff::Linear { increment: Duration::from_millis(500), longest: Duration::from_secs(5) };
/// How often it looks whether events are waiting.
const OBSERVATION_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct ChannelKeeper {
    pub(crate) factory: Arc<dyn ChannelFactory>,
    pub(crate) link: Link,
    pub(crate) health: Health,
}

impl ChannelKeeper {
    /// Opens the channel, in place of the linked one if there is one, and watches it from a thread.
    pub(crate) fn spawn(self, may_fail: bool) -> Result<Runner, StartError> {
        let opened = self.open();
        let failures = u32::from(opened.is_err());
        opened.or_else(|error| StartError::judge(&self.health, error, may_fail))?;
        let control = Control::new(&self.health, Waker::default());
        Runner::spawn(Arc::clone(&control), false, move || self.watch(&control, failures))
    }

    pub(crate) fn close(&self) {
        let closed = self.link.channel().map_or(Ok(()), |channel| catch_panic(|| Ok(channel.close()?)));
        self.link.attach(None);
        self.link.observe(false);
        self.health.stopped(closed);
    }

    fn open(&self) -> Result<(), ComponentError> {
        let channel = catch_panic(|| match self.link.channel() {
            Ok(previous) => self.factory.reopen(&previous),
            Err(_) => self.factory.open(),
        })?;
        self.link.attach(Some(channel));
        self.health.started();
        self.health.working();
        Ok(())
    }

    fn check(&self, observed: &mut Instant) -> Result<(), ComponentError> {
        let channel = self.link.channel()?;
        channel.check()?;
        if observed.elapsed() >= OBSERVATION_INTERVAL {
            *observed = Instant::now();
            self.link.observe(channel.stats().events > 0);
        }
        Ok(())
    }

    fn watch(&self, control: &Control, mut failures: u32) {
        let mut observed = Instant::now();
        loop {
            control.rest(if failures == 0 { TICK } else { BACKOFF.pause(failures) });
            if control.phase() != Phase::Run {
                return;
            }
            let check = || catch_panic(|| self.check(&mut observed));
            let result = if failures == 0 { self.health.watch(check) } else { self.open() };
            failures = result.map(|()| 0).unwrap_or_else(|error| {
                self.health.failed(&error);
                failures.saturating_add(1)
            });
        }
    }
}
