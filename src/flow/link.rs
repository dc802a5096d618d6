//! A named channel, as its sources and sinks see it.

use std::sync::Arc;

use parking_lot::RwLock;

use crate::api::{Channel, ChannelError, Counter, Counters};

/// A channel with its name and counters. Clones share them, and follow the channel when it is reopened.
#[derive(Clone)]
pub struct Link(Arc<Shared>);

struct Shared {
    name: String,
    channel: RwLock<Option<Arc<dyn Channel>>>,
    traffic: Traffic,
}

/// Flume's counters of a channel.
pub(super) struct Traffic {
    pub(super) put_attempts: Counter,
    pub(super) puts: Counter,
    pub(super) take_attempts: Counter,
    pub(super) takes: Counter,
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
            take_attempts: counters.named("EventTakeAttemptCount"),
            takes: counters.named("EventTakeSuccessCount"),
        };
        Self(Arc::new(Shared { name: name.to_owned(), channel: RwLock::new(None), traffic }))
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

    pub(super) fn traffic(&self) -> &Traffic {
        &self.0.traffic
    }
}
