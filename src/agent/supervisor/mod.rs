//! Takes an agent from one plan to the next, in an order that loses nothing.
//!
//! Starting is the change from the empty plan, and stopping is the change to it.

mod running;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use self::running::Running;
use super::plan::{ChannelPlan, GroupPlan, Plan, SourcePlan};
use super::status::{AgentStatus, Part};
use super::{AgentError, StartError};
use crate::flow::reloadable_intake::ReloadableIntake;
use crate::flow::runner::{Phase, Runner};

/// How long new sources wait for the sinks to start, and the sources that run on for the new ones.
const TURN_PATIENCE: Duration = Duration::from_secs(2);
/// How long the agent's start, and a reload, wait for a component, which then goes on trying by itself.
const START_PATIENCE: Duration = Duration::from_secs(30);
const RELOAD_PATIENCE: Duration = Duration::from_secs(5);
/// The least that a component which shows no progress is given to stop.
const STOP_PATIENCE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(5);

/// How to go about a change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Restart {
    /// Restart the sources and sinks that differ.
    Changed,
    /// Restart them all, but for the sources that outlast reloads, which read their certificates again.
    All,
    /// Like `Changed`, with nothing to fall back on: what cannot start keeps trying.
    Regardless,
}

struct OpenChannel {
    plan: ChannelPlan,
    /// None if opening it failed for good.
    keeper: Option<Runner>,
}

#[derive(Default)]
pub(super) struct Supervisor {
    pub(super) status: AgentStatus,
    channels: Vec<OpenChannel>,
    sources: Vec<Running>,
    groups: Vec<Running>,
    drain_timeout: Duration,
    /// Set when the agent is about to be stopped, so that a start is no longer waited for.
    is_stopping: Arc<AtomicBool>,
}

impl Supervisor {
    pub(super) fn new(status: AgentStatus, is_stopping: Arc<AtomicBool>) -> Self {
        Self { status, is_stopping, ..Self::default() }
    }

    /// The intake of the source that has this name and type, and outlasts reloads.
    pub(super) fn intake(&self, name: &str, kind: &str) -> Option<&ReloadableIntake> {
        self.sources.iter().find(|it| it.parts[0].name == name && it.parts[0].kind == kind)?.intake.as_deref()
    }

    /// After an error, some of the old or the new plan is missing: apply one again, or stop.
    pub(super) fn apply(&mut self, plan: Plan, restart: Restart) -> Result<(), AgentError> {
        let patience = if self.channels.is_empty() { START_PATIENCE } else { RELOAD_PATIENCE };
        if restart == Restart::Regardless
            && let Some(open) = self.channels.iter().find(|open| open.is_locked_out_by(&plan))
        {
            return Err(AgentError::Rekeyed(open.plan.part.name.clone()));
        }
        running::release(self.wind_down(&plan, restart));
        if let Some((channel, events)) = self.stranded(&plan).next() {
            return Err(AgentError::Undrained { channel: channel.to_owned(), events });
        }
        self.pause_sources(|open| !open.is_kept_by(&plan));
        self.release_channels(&plan);
        self.status.publish(plan.parts().cloned().collect());
        self.drain_timeout = plan.drain_timeout;
        let started = self.start(plan, restart, patience);
        // Also after a failure, or the next change would take a second component's for its own.
        let all = self.sources.iter().chain(&self.groups);
        all.flat_map(|running| &running.runners).for_each(Runner::stop_awaiting);
        Ok(started?)
    }

    pub(super) fn stop(&mut self) {
        let nothing = Plan::default();
        let sources = self.wind_down(&nothing, Restart::All);
        for (channel, events) in self.stranded(&nothing) {
            log::error!(
                "channel {channel} could not be drained: its {events} events are lost, unless their source reads them again"
            );
        }
        // Closing the channels frees a source that still waits for room in one.
        self.release_channels(&nothing);
        running::stop(&sources, STOP_PATIENCE);
        running::release(sources);
    }

    /// Stops the sinks that `next` does not keep, once they have drained the memory channels that it drops,
    /// and then the sources. Returns those, since one may be stuck in a put.
    fn wind_down(&mut self, next: &Plan, restart: Restart) -> Vec<Running> {
        let stays = |name: &String| {
            self.channels.iter().any(|open| open.plan.part.name == *name && open.is_kept_by(next))
        };
        let goes = |old: &Running, kept: bool| restart == Restart::All || !kept || !old.channels().all(stays);
        let source_goes = |old: &mut Running| {
            goes(old, next.sources.iter().any(|new| new.signature == old.signature))
                && !next.sources.iter().any(|new| old.outlasts(new, self.status.name()))
        };
        let group_goes =
            |old: &mut Running| goes(old, next.groups.iter().any(|new| new.signature == old.signature));
        let sources: Vec<Running> = self.sources.extract_if(.., source_goes).collect();
        let groups: Vec<Running> = self.groups.extract_if(.., group_goes).collect();
        let closes_their_channel = !groups.iter().flat_map(Running::channels).all(stays);
        // After a reload that failed, a source may still be paused, and could not finish its puts.
        sources.iter().flat_map(|source| &source.intake).for_each(|intake| intake.resume());

        let is_drained = self.drain(&sources, &groups, next);
        // A sink whose channel stays open can finish its batch after the reload.
        let patience = self.drain_timeout.max(STOP_PATIENCE);
        running::stop(&groups, if closes_their_channel && is_drained { patience } else { STOP_PATIENCE });
        running::release(groups);
        running::stop(&sources, patience);
        wait_until(|| self.paused_sources_are_quiet(), patience, || false);
        sources
    }

    /// Has the sinks empty the memory channels that `next` drops. It gives up once nothing has moved for
    /// the drain timeout, and says whether they are empty.
    fn drain(&self, going: &[Running], groups: &[Running], next: &Plan) -> bool {
        let has_sink = |open: &&OpenChannel| groups.iter().any(|group| open.is_used_by(group));
        let channels: Vec<&OpenChannel> =
            self.channels.iter().filter(|open| open.is_emptied_for(next)).filter(has_sink).collect();
        // Any other source takes events in for as long as it can.
        let feeds = |source: &&Running| {
            next.channels.is_empty() || channels.iter().any(|open| open.is_used_by(source))
        };
        let going: Vec<&Running> = going.iter().filter(feeds).collect();
        going.iter().copied().chain(groups).for_each(|running| running.order(Phase::WindDown));
        self.pause_sources(|open| open.is_emptied_for(next));

        let left = || channels.iter().map(|open| open.events()).sum::<u64>();
        let taken = || channels.iter().map(|open| open.plan.keeper.link.taken()).sum::<u64>();
        let is_done = || {
            going.iter().flat_map(|source| &source.runners).all(Runner::is_quiet)
                && self.paused_sources_are_quiet()
                && left() == 0
        };
        if let events @ 1.. = left() {
            log::info!("draining {events} events from memory");
        }
        let drains = |sink: &&Part| channels.iter().any(|open| sink.channels.contains(&open.plan.part.name));
        let sinks = || groups.iter().flat_map(|group| &group.parts).filter(drains);
        let progress = || (taken(), sinks().filter_map(|sink| sink.handles.health.last_sent()).max());
        let mut furthest = progress();
        wait_until(is_done, self.drain_timeout, || {
            let before = furthest;
            furthest = before.max(progress());
            furthest > before
        });
        left() == 0
    }

    /// The memory channels that `next` drops and that still hold events, with how many.
    fn stranded<'a>(&'a self, next: &'a Plan) -> impl Iterator<Item = (&'a str, u64)> {
        let dropped = self.channels.iter().filter(|open| open.is_emptied_for(next));
        dropped.map(|open| (open.plan.part.name.as_str(), open.events())).filter(|(_, events)| *events > 0)
    }

    /// Makes the sources that keep running wait with their puts into some channels, until they are redirected.
    fn pause_sources(&self, is_affected: impl Fn(&OpenChannel) -> bool) {
        for open in self.channels.iter().filter(|open| is_affected(open)) {
            let sources = self.sources.iter().filter(|source| open.is_used_by(source));
            sources.flat_map(|source| &source.intake).for_each(|intake| intake.pause());
        }
    }

    fn paused_sources_are_quiet(&self) -> bool {
        !self.sources.iter().flat_map(|source| &source.intake).any(|intake| intake.is_pausing())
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
                let (name, dir) = (&open.plan.part.name, dir.display());
                log::warn!("channel {name} leaves {events} events behind in {dir}");
            }
            match successor {
                Some(_) => self.channels.push(open),
                None => open.plan.keeper.close(),
            }
        }
    }

    fn start(&mut self, plan: Plan, restart: Restart, patience: Duration) -> Result<(), StartError> {
        let may_fail = restart != Restart::Regardless;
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
        for GroupPlan { signature, parts, group, .. } in plan.groups {
            if !self.groups.iter().any(|old| old.signature == signature) {
                self.groups.push(Running { signature, parts, runners: group.spawn(may_fail)?, intake: None });
            }
        }
        self.await_first_starts(self.groups.iter(), TURN_PATIENCE)?;
        let mut kept = Vec::new();
        for source in plan.sources {
            if let Some(index) = self.sources.iter().position(|old| old.parts[0].name == source.part.name) {
                kept.push((index, source));
                continue;
            }
            let SourcePlan { part, signature, runner } = source;
            let intake = runner.outlasts_reloads().then(|| Arc::clone(&runner.intake));
            let runners = vec![runner.spawn(may_fail)?];
            self.sources.push(Running { signature, parts: vec![part], runners, intake });
        }
        // Last, since events would be left behind in the channels of a flow that turns out not to start.
        self.await_first_starts(self.sources.iter(), TURN_PATIENCE)?;
        for (index, new) in kept {
            self.sources[index].follow(new, restart == Restart::All);
        }
        self.await_first_starts(self.groups.iter().chain(&self.sources), patience)
    }

    fn await_first_starts<'a>(
        &self,
        of: impl Iterator<Item = &'a Running> + Clone,
        patience: Duration,
    ) -> Result<(), StartError> {
        let began = Instant::now();
        loop {
            let mut runners = of.clone().flat_map(|running| &running.runners);
            let is_over = runners.try_fold(true, |all, runner| Ok(all & runner.has_tried_to_start()?))?;
            if is_over || began.elapsed() >= patience || self.is_stopping.load(Ordering::Relaxed) {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(1));
        }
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

    /// Whether `next` would open its directories without the key that it encrypts with.
    fn is_locked_out_by(&self, next: &Plan) -> bool {
        let (Some(_), Some(new)) = (&self.keeper, self.successor(next)) else { return false };
        let (ours, theirs) = (&self.plan.keeper.factory, &new.keeper.factory);
        let is_lacking = |secret| !theirs.keys().iter().any(|key| key.secret == secret);
        ours.directories() == theirs.directories()
            && ours.keys().active().is_some_and(|key| is_lacking(key.secret.clone()))
    }

    /// Whether `next` would lose the events in it.
    fn is_emptied_for(&self, next: &Plan) -> bool {
        self.plan.is_volatile() && self.successor(next).is_none()
    }

    fn is_used_by(&self, running: &Running) -> bool {
        running.channels().any(|name| *name == self.plan.part.name)
    }

    fn events(&self) -> u64 {
        self.plan.keeper.link.channel().map_or(0, |channel| channel.stats().events)
    }
}

/// Waits until `is_done`, but gives up once `has_moved` has been false for `patience`.
fn wait_until(is_done: impl Fn() -> bool, patience: Duration, mut has_moved: impl FnMut() -> bool) {
    let mut moved = Instant::now();
    while !is_done() && moved.elapsed() < patience {
        std::thread::sleep(POLL);
        if has_moved() {
            moved = Instant::now();
        }
    }
}
