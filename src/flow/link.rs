//! A named channel, as its sources and sinks see it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use crate::api::{Channel, ChannelError, Counter, Counters, Stall, Stalls};

/// Without another put to tell, a channel is taken to have room again this long after it refused one.
const REFUSAL_LAPSE: Duration = Duration::from_secs(30);
const FULL: &str = "full";

/// A channel with its name and counters. Clones share them, and follow the channel when it is reopened.
#[derive(Clone)]
pub struct Link(Arc<Shared>);

#[derive(Default)]
struct Shared {
    name: String,
    channel: RwLock<Option<Arc<dyn Channel>>>,
    traffic: Traffic,
    backpressure: Stalls,
    waiting_since: Mutex<Option<Instant>>,
}

/// Flume's counters of a channel.
#[derive(Default)]
pub(super) struct Traffic {
    pub(super) put_attempts: Counter,
    puts: Counter,
    put_errors: Counter,
    pub(super) take_attempts: Counter,
    takes: Counter,
    pub(super) take_errors: Counter,
}

impl Link {
    /// Names an open channel.
    pub fn new(name: &str, channel: Arc<dyn Channel>) -> Self {
        let link = Self::detached(name, &Counters::default());
        link.attach(Some(channel));
        link
    }

    pub(crate) fn detached(name: &str, counters: &Counters) -> Self {
        let traffic = Traffic {
            put_attempts: counters.named("EventPutAttemptCount"),
            puts: counters.named("EventPutSuccessCount"),
            put_errors: counters.named("EventPutErrorCount"),
            take_errors: counters.named("EventTakeErrorCount"),
            take_attempts: counters.named("EventTakeAttemptCount"),
            takes: counters.named("EventTakeSuccessCount"),
        };
        Self(Arc::new(Shared { name: name.to_owned(), traffic, ..Shared::default() }))
    }

    /// The channel's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The channel, if it is open.
    pub fn channel(&self) -> Result<Arc<dyn Channel>, ChannelError> {
        self.0.channel.read().clone().ok_or(ChannelError::Closed)
    }

    pub(crate) fn attach(&self, channel: Option<Arc<dyn Channel>>) {
        *self.0.channel.write() = channel;
    }

    /// The events that have left the channel so far.
    pub(crate) fn taken(&self) -> u64 {
        self.0.traffic.takes.get()
    }

    pub(super) fn count_put(&self, events: u64) {
        if events > 0 {
            self.0.traffic.puts.add(events);
            self.0.backpressure.clear(FULL);
        }
    }

    /// Call it only for a take of at least one event.
    pub(super) fn count_taken(&self, events: u64) {
        self.0.traffic.takes.add(events);
        self.0.backpressure.clear(FULL);
        *self.0.waiting_since.lock() = None;
    }

    pub(super) fn put_failed(&self, error: &ChannelError) {
        match error {
            ChannelError::Full(_) => {
                _ = self.0.backpressure.report_for(REFUSAL_LAPSE, FULL, error.to_string())
            }
            ChannelError::Unavailable(_) | ChannelError::Unknown(_) => self.0.traffic.put_errors.add(1),
            ChannelError::TooLarge(_) | ChannelError::Closed => {}
        }
    }

    /// Set if the channel has refused puts for lack of room, and no event has gone in or out since.
    pub(crate) fn backpressure(&self) -> Option<Stall> {
        self.0.backpressure.oldest().map(|(stall, _)| stall)
    }

    /// Notes whether events are waiting just now. Call it about once a second.
    pub(super) fn observe(&self, has_events: bool) {
        let mut since = self.0.waiting_since.lock();
        *since = has_events.then(|| since.unwrap_or_else(Instant::now));
    }

    /// Since when events have waited with none leaving.
    pub(crate) fn waiting_since(&self) -> Option<Instant> {
        *self.0.waiting_since.lock()
    }

    pub(super) fn traffic(&self) -> &Traffic {
        &self.0.traffic
    }
}
