//! How an agent's components stand, for monitoring.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use parking_lot::RwLock;

use crate::api::{ChannelStats, Counters, Guarantee, LifecycleState};
use crate::flow::Link;
use crate::flow::health::{Condition, Health, STUCK_AFTER};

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
    /// Where it is in its life.
    pub state: LifecycleState,
    /// When it first started after being idle or stopped.
    pub started: Option<SystemTime>,
    /// When it stopped, unless it has started since.
    pub stopped: Option<SystemTime>,
    /// Since when it has not worked, across the attempts to restart it. That includes work that waits
    /// while nothing moves: a full channel that nothing leaves, a sink that is stuck, a stopped file.
    pub failing_since: Option<Instant>,
    /// Its last error, which stays after it has recovered.
    pub last_error: Option<(SystemTime, String)>,
    /// Its counters, which are live and last across reloads.
    pub counters: Counters,
    /// For an open channel, how it stands.
    pub stats: Option<ChannelStats>,
}

/// A view of a running agent. It is cheap to clone, and stays valid across reloads.
#[derive(Clone, Default)]
pub struct AgentStatus {
    name: Arc<str>,
    parts: Arc<RwLock<Vec<Part>>>,
    /// Those of the parts, and of components that a reload removed while their threads were stuck in a call.
    handles: Arc<RwLock<BTreeMap<(Role, String), Handles>>>,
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
    /// See [`Sink::deduplicated_by`](crate::api::Sink::deduplicated_by).
    pub(super) deduplicated_by: Option<String>,
    pub(super) handles: Handles,
}

/// What a component keeps across reloads.
#[derive(Clone)]
pub(super) struct Handles {
    pub(super) counters: Counters,
    pub(super) health: Health,
    /// Attached only for a channel.
    pub(super) link: Link,
}

impl AgentStatus {
    pub(super) fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// The agent's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The sources, then the channels, then the sinks.
    pub fn components(&self) -> Vec<ComponentStatus> {
        let parts = self.parts();
        parts.iter().map(|part| part.status(&parts)).collect()
    }

    pub(super) fn parts(&self) -> Vec<Part> {
        self.parts.read().clone()
    }

    /// When the last reload failed, unless one has succeeded since. The log has the cause, which may quote the file.
    pub fn reload_failed(&self) -> Option<SystemTime> {
        *self.reload_failed.read()
    }

    pub(super) fn reloaded(&self, succeeded: bool) {
        *self.reload_failed.write() = (!succeeded).then(SystemTime::now);
    }

    pub(super) fn publish(&self, parts: Vec<Part>) {
        let mut handles = self.handles.write();
        handles.retain(|_, old| old.health.is_running());
        handles.extend(parts.iter().map(|part| ((part.role, part.name.clone()), part.handles.clone())));
        *self.parts.write() = parts;
    }

    pub(super) fn find(&self, role: Role, name: &str) -> Option<Handles> {
        self.handles.read().get(&(role, name.to_owned())).cloned()
    }
}

impl Handles {
    pub(super) fn new(role: Role, name: &str) -> Self {
        let counters = Counters::default();
        role.counters().iter().for_each(|name| drop(counters.named(name)));
        let link =
            Link::detached(name, &if role == Role::Channel { counters.clone() } else { Counters::default() });
        Self { health: Health::new(&format!("{} {name}", role.name())), counters, link }
    }
}

impl Part {
    fn condition(&self, all: &[Part]) -> Condition {
        let mut condition = self.handles.health.condition();
        if condition.stopped.is_some() {
            return condition;
        }
        if let Some(full) = self.handles.link.backpressure() {
            condition.or_failing(full.since, full.message);
        }
        let is_its_channel = |part: &&Part| part.role == Role::Channel && self.channels.contains(&part.name);
        if self.role == Role::Sink
            && let Some(channel) = all.iter().find(is_its_channel)
            && let (Some(waiting), Some(started)) = (channel.handles.link.waiting_since(), condition.started)
            && let waiting = channel.last_sent(all).map_or(waiting, |sent| sent.max(waiting))
            && waiting.elapsed().min(started.elapsed().unwrap_or_default()) >= STUCK_AFTER
        {
            condition
                .or_failing(waiting, format!("events are waiting in {}, and none leaves it", channel.name));
        }
        condition
    }

    /// When a sink of this channel last sent a part of a request.
    fn last_sent(&self, all: &[Part]) -> Option<Instant> {
        let its_own = all.iter().filter(|part| part.channels.contains(&self.name));
        its_own.filter_map(|part| part.handles.health.last_sent()).max()
    }

    fn status(&self, all: &[Part]) -> ComponentStatus {
        let Condition { state, started, stopped, failing_since, last_error } = self.condition(all);
        let Self { role, name, kind, channels, handles: Handles { counters, link, .. }, .. } = self.clone();
        let stats = link.channel().ok().map(|channel| channel.stats());
        ComponentStatus {
            role,
            name,
            kind,
            channels,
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
