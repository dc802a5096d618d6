//! A sink under the real runner, which joins takes, searches refused batches and keeps dead letters.

use std::sync::Arc;
use std::time::Duration;

use logchute::api::{Channel, ComponentError, Environment};
use logchute::flow::{DeadLetters, Link, SinkDriver};

use super::{build, memory, take_all, text};

pub struct DrivenSink {
    driver: SinkDriver,
    channel: Arc<dyn Channel>,
    dead_letters: Arc<dyn Channel>,
}

impl DrivenSink {
    /// `settings` has `;` for a line end.
    pub fn new(kind: &str, settings: &str, channel: Arc<dyn Channel>, environment: &Environment) -> Self {
        let sink = build(logchute::sink::BUILT_IN, kind, settings, environment).unwrap();
        let dead_letters = memory(10_000, 10_000);
        let kept = Arc::clone(&dead_letters);
        let driver = SinkDriver::new(environment, sink, Link::new("c1", Arc::clone(&channel)))
            .with_dead_letters(DeadLetters::new("memory", move || Ok(Arc::clone(&kept))));
        Self { driver, channel, dead_letters }
    }

    /// Empties the channel, or stops at the first failure.
    pub fn drain(&mut self) -> Result<(), ComponentError> {
        while self.channel.stats().events > 0 {
            self.driver.step(Duration::ZERO)?;
        }
        Ok(())
    }

    /// Takes the dead letters: each one's body, and its headers as text.
    pub fn dead_letters(&self) -> Vec<(String, String)> {
        let letters = take_all(&*self.dead_letters);
        letters.iter().map(|it| (text(it.body), format!("{:?}", it.headers))).collect()
    }
}
