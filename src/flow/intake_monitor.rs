//! What monitoring and the log are told of a source's puts.

use std::time::Duration;

use super::interceptors::{Cause, InterceptorOutage};
use crate::api::{ChannelError, Counter, Counters, Environment, Fate, Stalls};

/// Without another try for this long, no sender is taken to wait for the interceptors or dead letters any more.
pub(crate) const STALL_LAPSE: Duration = Duration::from_secs(8);
const STALL_SUBJECT: &str = "interceptors";

pub(super) struct IntakeMonitor {
    /// Such as `source r1`.
    pub(super) label: String,
    all: Counters,
    received: Counter,
    accepted: Counter,
    write_failures: Counter,
    stalls: Stalls,
}

impl IntakeMonitor {
    pub(super) fn new(Environment { name, counters, stalls, .. }: &Environment) -> Self {
        Self {
            label: format!("source {name}"),
            all: counters.clone(),
            received: counters.named("EventReceivedCount"),
            accepted: counters.named("EventAcceptedCount"),
            write_failures: counters.named("ChannelWriteFail"),
            stalls: stalls.clone(),
        }
    }

    pub(super) fn count_put(&self, events: u64, error: Option<&ChannelError>) {
        self.received.add(events);
        let cause = match error {
            None => return self.accepted.add(events),
            Some(ChannelError::Full(_)) => "channel_full",
            Some(ChannelError::TooLarge(_)) => "too_large",
            Some(ChannelError::Unavailable(cause)) if cause.is::<InterceptorOutage>() => "interceptor",
            Some(_) => "channel_failed",
        };
        self.write_failures.add(1);
        self.count(Fate::Refused, cause, events);
    }

    pub(super) fn count_dead_letter(&self, cause: &Cause) {
        let cause = match cause {
            Cause::NoRoute => "no_route",
            Cause::Rejected(..) => "rejected",
            Cause::TooLarge(_) => "too_large",
            Cause::Stopping => "stopping",
            Cause::Failed(..) => {
                self.all.named("InterceptorFailCount").add(1);
                "interceptor"
            }
        };
        self.count(Fate::DeadLettered, cause, 1);
    }

    pub(super) fn count(&self, fate: Fate, cause: &'static str, events: u64) {
        if events > 0 {
            self.all.fate(fate, cause).add(events);
        }
    }

    /// Shows an interceptor's outage as a stall. A listener only has its senders try again, so nothing else would.
    pub(super) fn note_interceptors(&self, outage: Option<&ChannelError>) {
        let Some(error) = outage else {
            self.stalls.clear(STALL_SUBJECT);
            return;
        };
        if self.stalls.report_for(STALL_LAPSE, STALL_SUBJECT, error.to_string()) {
            log::warn!("{} refuses events: {error}", self.label);
        }
    }
}
