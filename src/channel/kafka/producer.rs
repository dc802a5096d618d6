//! The producer that all of an agent's puts share.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::ChannelConfig;
use crate::api::ChannelError;
use crate::event::Batch;
use crate::kafka::{Publisher, Route};

const STALL: &str = "puts";
/// Puts that wait for no longer than this are no stall.
const STALL_AFTER: Duration = Duration::from_secs(5);
/// Without another put to tell, Kafka is taken to work again this long after one failed.
const FAILURE_LAPSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct SharedProducer(Mutex<State>);

#[derive(Default)]
struct State {
    /// Made by the first put, so that an agent that only takes needs no right to write.
    publisher: Option<Arc<Publisher>>,
    is_closed: bool,
    under_way: usize,
    /// Since when puts have been tried and none has succeeded.
    waiting_since: Option<Instant>,
    last_failure: Option<(Instant, String)>,
}

impl SharedProducer {
    /// Returns the events that Kafka refuses for good.
    pub fn publish(&self, config: &ChannelConfig, batch: &Batch) -> Result<Batch, ChannelError> {
        let (publisher, started) = (self.begin(config)?, Instant::now());
        let route = |index| Route { index, topic: Cow::Borrowed(&*config.topic), own_topic: false };
        let outcome = publisher.publish(batch, (0..batch.len()).map(route));
        config.env.counters.named("KafkaEventSendTimer").add(started.elapsed().as_millis() as u64);
        self.end(outcome.outage.as_ref().map(ToString::to_string));
        if let Some(outage) = outcome.outage {
            return Err(ChannelError::Unknown(Arc::new(outage)));
        }
        if let Some((_, reason)) = outcome.rejected.first() {
            let (name, count, dir) = (&config.env.name, outcome.rejected.len(), config.state_dir.display());
            log::error!("channel {name}: setting {count} events aside in {dir}; the first because {reason}");
        }
        Ok(outcome.rejected.iter().filter_map(|(index, _)| batch.get(*index)).collect())
    }

    fn begin(&self, config: &ChannelConfig) -> Result<Arc<Publisher>, ChannelError> {
        let mut state = self.0.lock();
        if state.is_closed {
            return Err(ChannelError::Closed);
        }
        state.waiting_since.get_or_insert_with(Instant::now);
        let publisher = match &state.publisher {
            Some(publisher) => Arc::clone(publisher),
            None => Publisher::new(&config.producer, config.layout.clone())
                .inspect_err(|error| state.last_failure = Some((Instant::now(), error.to_string())))?
                .into(),
        };
        state.under_way += 1;
        Ok(Arc::clone(state.publisher.insert(publisher)))
    }

    fn end(&self, failure: Option<String>) {
        let mut state = self.0.lock();
        state.under_way -= 1;
        if failure.is_none() {
            state.waiting_since = (state.under_way > 0).then(Instant::now);
        }
        state.last_failure = failure.map(|failure| (Instant::now(), failure));
    }

    /// Reports a stall for as long as puts wait or fail.
    pub fn report_stall(&self, config: &ChannelConfig) {
        let mut state = self.0.lock();
        if state.under_way == 0 {
            state.last_failure.take_if(|(at, _)| at.elapsed() >= FAILURE_LAPSE);
            state.waiting_since = state.waiting_since.filter(|_| state.last_failure.is_some());
        }
        if state.waiting_since.is_some_and(|since| since.elapsed() >= STALL_AFTER) {
            let failure = state.last_failure.as_ref().map(|(_, failure)| failure.as_str());
            config.env.stalls.report(STALL, failure.unwrap_or("a put waits for Kafka's answer"));
        } else {
            config.env.stalls.clear(STALL);
        }
    }

    pub fn close(&self) {
        let mut state = self.0.lock();
        state.is_closed = true;
        state.publisher.take().inspect(|publisher| publisher.give_up());
    }
}
