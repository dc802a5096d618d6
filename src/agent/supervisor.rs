//! Takes an agent from one plan to the next, in an order that loses nothing.
//!
//! Starting is the change from the empty plan, and stopping is the change to it.

use std::time::{Duration, Instant};

use super::AgentError;
use super::plan::{ChannelPlan, Plan, Signature};
use super::status::{AgentStatus, Part};
use crate::flow::runner::{Phase, Runner};

/// How long the sources wait for the sinks to start.
const SINK_PATIENCE: Duration = Duration::from_secs(2);
/// How long a start waits for a component, which then goes on trying by itself.
const START_PATIENCE: Duration = Duration::from_secs(30);
/// How long a source that is stuck in a put may hold up a stop.
const STOP_PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(5);

/// How to go about a change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Restart {
    /// Restart the sources and sinks that differ.
    Changed,
    /// Restart them all.
    All,
    /// Like `Changed`, with nothing to fall back on: what cannot start keeps trying.
    Regardless,
}

/// The thread of a source, or of a sink group.
struct Running {
    signature: Signature,
    channels: Vec<String>,
    runner: Runner,
}

struct OpenChannel {
    plan: ChannelPlan,
    /// None if opening it failed for good.
    keeper: Option<Runner>,
}

pub(super) struct Supervisor {
    status: AgentStatus,
    channels: Vec<OpenChannel>,
    sources: Vec<Running>,
    groups: Vec<Running>,
    drain_timeout: Duration,
}

impl Supervisor {
    pub(super) fn new(status: AgentStatus) -> Self {
        Self {
            status,
            channels: Vec::new(),
            sources: Vec::new(),
            groups: Vec::new(),
            drain_timeout: Duration::ZERO,
        }
    }

    /// After an error, some of the old or the new plan is missing: apply one again, or stop.
    pub(super) fn apply(&mut self, plan: Plan, restart: Restart) -> Result<(), AgentError> {
        let (sources, stranded) = self.wind_down(&plan, restart);
        drop(sources);
        if let Some((channel, events)) = stranded.into_iter().next() {
            return Err(AgentError::Undrained { channel, events });
        }
        self.release_channels(&plan);
        self.status.publish(plan.parts().cloned().collect());
        self.drain_timeout = plan.drain_timeout;
        self.start(plan, restart != Restart::Regardless)
    }

    pub(super) fn stop(&mut self) {
        let nothing = Plan::default();
        let (sources, stranded) = self.wind_down(&nothing, Restart::All);
        for (channel, events) in stranded {
            log::error!(
                "channel {channel} could not be drained: its {events} events are lost, unless their source reads them again"
            );
        }
        // Closing the channels frees a source that still waits for room in one.
        wait_until(STOP_PATIENCE, || sources.iter().all(|source| source.runner.has_ended()));
        self.release_channels(&nothing);
    }

    /// Stops the sinks that `next` does not keep, once they have drained the memory channels that it drops.
    /// Returns the sources, which are stopping, and what is left in those channels.
    fn wind_down(&mut self, next: &Plan, restart: Restart) -> (Vec<Running>, Vec<(String, u64)>) {
        let stays = |name: &String| {
            self.channels.iter().any(|open| open.plan.part.name == *name && open.is_kept_by(next))
        };
        let goes = |running: &Running, kept: bool| {
            restart == Restart::All || !kept || !running.channels.iter().all(stays)
        };
        let sources: Vec<Running> = self
            .sources
            .extract_if(.., |old| goes(old, next.sources.iter().any(|new| new.signature == old.signature)))
            .collect();
        let groups: Vec<Running> = self
            .groups
            .extract_if(.., |old| goes(old, next.groups.iter().any(|new| new.signature == old.signature)))
            .collect();

        sources.iter().chain(&groups).for_each(|running| running.runner.order(Phase::WindDown));
        let dropped =
            || self.channels.iter().filter(|open| open.plan.is_volatile() && open.successor(next).is_none());
        let has_sink =
            |open: &&OpenChannel| groups.iter().any(|group| group.channels.contains(&open.plan.part.name));
        self.drain(&sources, &dropped().filter(has_sink).collect::<Vec<_>>());

        groups.iter().for_each(|group| group.runner.order(Phase::Stop));
        drop(groups);
        sources.iter().for_each(|source| source.runner.order(Phase::Stop));
        let stranded = dropped()
            .map(|open| (open.plan.part.name.clone(), open.events()))
            .filter(|(_, events)| *events > 0);
        (sources, stranded.collect())
    }

    /// Waits until the sources are quiet and the channels are empty, or nothing has moved for the drain timeout.
    fn drain(&self, sources: &[Running], channels: &[&OpenChannel]) {
        let left = || channels.iter().map(|open| open.events()).sum::<u64>();
        let taken = || channels.iter().map(|open| open.plan.keeper.link.taken()).sum::<u64>();
        let is_done = || sources.iter().all(|source| source.runner.is_quiet()) && left() == 0;
        if let events @ 1.. = left() {
            log::info!("draining {events} events from memory");
        }
        let mut before = taken();
        while wait_until(self.drain_timeout, || is_done() || taken() > before) && !is_done() {
            before = taken();
            std::thread::sleep(POLL);
        }
    }

    /// Closes the channels that `next` drops, and stops watching those that it changes.
    fn release_channels(&mut self, next: &Plan) {
        for mut open in self.channels.extract_if(.., |open| !open.is_kept_by(next)).collect::<Vec<_>>() {
            open.keeper = None;
            let directories = open.plan.keeper.factory.directories();
            let successor = open.successor(next);
            let is_used = |new: &ChannelPlan| {
                new.keeper.factory.directories().iter().any(|dir| directories.contains(dir))
            };
            if let (Some(dir), events @ 1..) = (directories.first(), open.events())
                && !next.channels.is_empty()
                && !next.channels.iter().any(is_used)
            {
                log::warn!(
                    "channel {} leaves {events} events behind in {}",
                    open.plan.part.name,
                    dir.display()
                );
            }
            match successor {
                Some(_) => self.channels.push(open),
                None => open.plan.keeper.close(),
            }
        }
    }

    fn start(&mut self, plan: Plan, may_fail: bool) -> Result<(), AgentError> {
        for channel in plan.channels {
            let name = &channel.part.name;
            if !self.channels.iter().any(|open| open.plan.part.name == *name && open.keeper.is_some()) {
                self.channels.retain(|open| open.plan.part.name != *name);
                let mut open = OpenChannel { plan: channel, keeper: None };
                let spawned =
                    open.plan.keeper.clone().spawn(may_fail).map(|keeper| open.keeper = Some(keeper));
                self.channels.push(open);
                spawned?;
            }
        }
        for group in plan.groups {
            add(&mut self.groups, group.signature, &group.parts, || group.group.spawn(may_fail))?;
        }
        let began = Instant::now();
        self.groups.iter().try_for_each(|group| group.runner.await_first_start(began + SINK_PATIENCE))?;
        for source in plan.sources {
            add(&mut self.sources, source.signature, &[source.part], || source.runner.spawn(may_fail))?;
        }
        for running in self.sources.iter().chain(&self.groups) {
            running.runner.await_first_start(began + START_PATIENCE)?;
        }
        self.sources.iter_mut().chain(&mut self.groups).for_each(|running| running.runner.stop_awaiting());
        Ok(())
    }
}

impl OpenChannel {
    /// The channel in `next` that takes over this one's events.
    fn successor<'a>(&self, next: &'a Plan) -> Option<&'a ChannelPlan> {
        let Part { name, kind, .. } = &self.plan.part;
        next.channels.iter().find(|new| new.part.name == *name && new.part.kind == *kind)
    }

    fn is_kept_by(&self, next: &Plan) -> bool {
        self.keeper.is_some() && self.successor(next).is_some_and(|new| new.signature == self.plan.signature)
    }

    fn events(&self) -> u64 {
        self.plan.keeper.link.channel().map_or(0, |channel| channel.stats().events)
    }
}

/// Starts a runner, unless the same one is running.
fn add(
    running: &mut Vec<Running>,
    signature: Signature,
    parts: &[Part],
    spawn: impl FnOnce() -> Result<Runner, super::StartError>,
) -> Result<(), AgentError> {
    if !running.iter().any(|old| old.signature == signature) {
        let channels = parts.iter().flat_map(|part| part.channels.clone()).collect();
        running.push(Running { signature, channels, runner: spawn()? });
    }
    Ok(())
}

fn wait_until(patience: Duration, done: impl Fn() -> bool) -> bool {
    let began = Instant::now();
    while !done() {
        if began.elapsed() >= patience {
            return false;
        }
        std::thread::sleep(POLL);
    }
    true
}
