//! How an agent's components stand, for monitoring.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use parking_lot::RwLock;

use super::embedded::Inlet;
use crate::api::{ChannelStats, Counters, Guarantee, LifecycleState};
use crate::flow::Link;
use crate::flow::health::{Condition, Health};

/// What a component is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// It puts events into channels.
    Source,
    /// It holds events.
    Channel,
    /// It takes events from a channel.
    Sink,
}

impl Role {
    /// `source`, `channel` or `sink`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Channel => "channel",
            Self::Sink => "sink",
        }
    }

    /// The counters that Flume shows for the role, whether or not anything has counted yet.
    fn counters(self) -> &'static [&'static str] {
        match self {
            Self::Source => &[
                "AppendAcceptedCount",
                "AppendBatchAcceptedCount",
                "AppendBatchReceivedCount",
                "AppendReceivedCount",
                "ChannelWriteFail",
                "EventAcceptedCount",
                "EventReadFail",
                "EventReceivedCount",
                "GenericProcessingFail",
                "OpenConnectionCount",
            ],
            Self::Channel => &[],
            Self::Sink => &[
                "ChannelReadFail",
                "ConnectionClosedCount",
                "ConnectionCreatedCount",
                "ConnectionFailedCount",
                "EventWriteFail",
            ],
        }
    }
}

/// One component at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ComponentStatus {
    /// Source, channel or sink.
    pub role: Role,
    /// Its name in the configuration.
    pub name: String,
    /// The short name of its type.
    pub kind: &'static str,
    /// The channels that it puts into or takes from.
    pub channels: Vec<String>,
    /// What it promises on its own.
    pub guarantee: Guarantee,
    /// Where it is in its life.
    pub state: LifecycleState,
    /// When it first started after being idle or stopped.
    pub started: Option<SystemTime>,
    /// When it stopped, unless it has started since.
    pub stopped: Option<SystemTime>,
    /// Since when it has not worked, across the attempts to restart it. That includes a channel that
    /// refuses puts for lack of room while nothing leaves it.
    pub failing_since: Option<Instant>,
    /// Its last error, which stays after it has recovered.
    pub last_error: Option<(SystemTime, String)>,
    /// Its counters, which are live and last across reloads.
    pub counters: Counters,
    /// For an open channel, how it stands.
    pub stats: Option<ChannelStats>,
}

/// A view of a running agent. It is cheap to clone, and stays valid across reloads.
#[derive(Clone)]
pub struct AgentStatus {
    name: Arc<str>,
    parts: Arc<RwLock<Vec<Part>>>,
    reload_failed: Arc<RwLock<Option<SystemTime>>>,
}

/// A configured component, as far as it is the same for every role.
#[derive(Clone)]
pub(super) struct Part {
    pub(super) role: Role,
    pub(super) name: String,
    pub(super) kind: &'static str,
    pub(super) channels: Vec<String>,
    pub(super) guarantee: Guarantee,
    pub(super) lasting: Lasting,
}

/// What a component keeps across reloads.
#[derive(Clone)]
pub(super) struct Lasting {
    pub(super) counters: Counters,
    pub(super) health: Health,
    /// Attached only for a channel.
    pub(super) link: Link,
    /// Attached only for an `embedded` source.
    pub(super) inlet: Inlet,
}

impl AgentStatus {
    pub(super) fn new(name: &str) -> Self {
        Self { name: name.into(), parts: Arc::default(), reload_failed: Arc::default() }
    }

    /// The agent's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The sources, then the channels, then the sinks.
    pub fn components(&self) -> Vec<ComponentStatus> {
        let parts = self.parts.read().clone();
        parts.into_iter().map(Part::status).collect()
    }

    /// When the last reload failed, unless one has succeeded since. The log has the cause, which may quote the file.
    pub fn reload_failed(&self) -> Option<SystemTime> {
        *self.reload_failed.read()
    }

    pub(super) fn reloaded(&self, succeeded: bool) {
        *self.reload_failed.write() = (!succeeded).then(SystemTime::now);
    }

    pub(super) fn publish(&self, parts: Vec<Part>) {
        *self.parts.write() = parts;
    }

    pub(super) fn find(&self, role: Role, name: &str) -> Option<Lasting> {
        self.parts
            .read()
            .iter()
            .find(|part| part.role == role && part.name == name)
            .map(|part| part.lasting.clone())
    }
}

impl Lasting {
    pub(super) fn new(role: Role, name: &str) -> Self {
        let counters = Counters::default();
        role.counters().iter().for_each(|name| drop(counters.named(name)));
        let link =
            Link::detached(name, &if role == Role::Channel { counters.clone() } else { Counters::default() });
        Self {
            health: Health::new(&format!("{} {name}", role.name())),
            counters,
            link,
            inlet: Inlet::default(),
        }
    }
}

impl Part {
    fn status(self) -> ComponentStatus {
        let Self { role, name, kind, channels, guarantee, lasting: Lasting { counters, health, link, .. } } =
            self;
        let Condition { state, started, stopped, mut failing_since, mut last_error } = health.condition();
        if let Some(jam) = link.jam().filter(|_| failing_since.is_none() && stopped.is_none()) {
            (failing_since, last_error) = (Some(jam.since), Some(jam.error));
        }
        let stats = link.channel().ok().map(|channel| channel.stats());
        ComponentStatus {
            role,
            name,
            kind,
            channels,
            guarantee,
            state,
            started,
            stopped,
            failing_since,
            last_error,
            counters,
            stats,
        }
    }
}
