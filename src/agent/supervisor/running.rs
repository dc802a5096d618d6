//! The threads of a running source or sink group.

use std::sync::Arc;
use std::time::Duration;

use super::wait_until;
use crate::agent::plan::{Signature, SourcePlan};
use crate::agent::status::{Part, Role};
use crate::flow::reloadable_intake::ReloadableIntake;
use crate::flow::runner::{Phase, Runner};

/// The first words of a source's keys that concern the way from it into its channels.
const ROUTING_KEYS: [&str; 4] = ["channels", "interceptors", "selector", "deadLetterDir"];

pub(super) struct Running {
    pub(super) signature: Signature,
    /// The source, or the group's sinks.
    pub(super) parts: Vec<Part>,
    /// One for each part.
    pub(super) runners: Vec<Runner>,
    /// Set for a source that outlasts reloads.
    pub(super) intake: Option<Arc<ReloadableIntake>>,
}

impl Running {
    pub(super) fn channels(&self) -> impl Iterator<Item = &String> {
        self.parts.iter().flat_map(|part| &part.channels)
    }

    pub(super) fn order(&self, phase: Phase) {
        self.runners.iter().for_each(|runner| runner.order(phase));
    }

    /// Whether this source can keep running as `new`, with only its intake redirected.
    pub(super) fn outlasts(&self, new: &SourcePlan, agent: &str) -> bool {
        let prefix = format!("{agent}.sources.{}.", new.part.name);
        let is_own = |(key, _): &&(String, String)| {
            let word = key.strip_prefix(&prefix).and_then(|key| key.split('.').next());
            !word.is_some_and(|word| ROUTING_KEYS.contains(&word))
        };
        self.intake.is_some() && self.signature.iter().filter(is_own).eq(new.signature.iter().filter(is_own))
    }

    /// Has a source that outlasts reloads go on as `new`, and perhaps read its certificates again.
    pub(super) fn follow(&mut self, new: SourcePlan, should_refresh: bool) {
        let Some(intake) = &self.intake else { return };
        // A route that has not changed stays, since it remembers how far refused puts had got.
        if should_refresh || new.signature != self.signature || intake.is_paused() {
            intake.redirect(new.runner.intake.routing());
            (self.signature, self.parts) = (new.signature, vec![new.part]);
        }
        self.runners.iter().filter(|_| should_refresh).for_each(Runner::order_refresh);
    }

    fn unfinished(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().zip(&self.runners).filter(|(_, runner)| !runner.has_ended()).map(|(part, _)| part)
    }
}

/// Stops the threads, and waits until they have ended or their counters have not moved for `patience`.
pub(super) fn stop(all: &[Running], patience: Duration) {
    all.iter().for_each(|running| running.order(Phase::Stop));
    let unfinished = || all.iter().flat_map(Running::unfinished);
    let activity = || {
        let counters = unfinished().flat_map(|part| part.handles.counters.named_values());
        counters.fold(0, |sum: u64, (_, count)| sum.wrapping_add(count))
    };
    let mut seen = activity();
    wait_until(
        || unfinished().next().is_none(),
        patience,
        || std::mem::replace(&mut seen, activity()) != seen,
    );
}

/// Lets go of stopped threads. One that is stuck ends by itself when its call returns.
pub(super) fn release(all: Vec<Running>) {
    for running in all {
        for part in running.unfinished() {
            let outcome = match part.role {
                Role::Source => "what it has yet to store may be lost, unless it is sent or read again",
                _ => "what it had under way may be sent again",
            };
            log::warn!("{} is stuck in a call, and is not waited for; {outcome}", part.handles.health.label);
        }
        running.runners.into_iter().for_each(Runner::abandon);
    }
}
