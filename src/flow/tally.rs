//! What is counted of a source's puts.

use super::sorting::{Cause, Sorted};
use crate::api::{ChannelError, Counter, Counters, Fate};

pub(super) struct Tally {
    all: Counters,
    received: Counter,
    accepted: Counter,
    write_failures: Counter,
}

impl Tally {
    pub(super) fn new(counters: &Counters) -> Self {
        Self {
            all: counters.clone(),
            received: counters.named("EventReceivedCount"),
            accepted: counters.named("EventAcceptedCount"),
            write_failures: counters.named("ChannelWriteFail"),
        }
    }

    pub(super) fn count(&self, events: u64, error: Option<&ChannelError>) {
        self.received.add(events);
        let Some(error) = error else {
            return self.accepted.add(events);
        };
        let cause = match error {
            ChannelError::Full(_) => "channel_full",
            ChannelError::TooLarge(_) => "too_large",
            _ => "channel_failed",
        };
        self.write_failures.add(1);
        self.all.fate(Fate::Refused, cause).add(events);
    }

    pub(super) fn count_filtered(&self, sorted: &Sorted) {
        for (cause, events) in [("interceptor", sorted.filtered), ("no_route", sorted.unrouted)] {
            if events > 0 {
                self.all.fate(Fate::Filtered, cause).add(events);
            }
        }
    }

    pub(super) fn count_dead_letter(&self, cause: &Cause) {
        let cause = match cause {
            Cause::NoRoute => "no_route",
            Cause::TooLarge(_) => "too_large",
            Cause::Stopping => "stopping",
            Cause::Interceptor(_) => {
                self.all.named("InterceptorFailCount").add(1);
                "interceptor"
            }
        };
        self.all.fate(Fate::DeadLettered, cause).add(1);
    }

    pub(super) fn count_missed(&self, events: u64) {
        self.all.fate(Fate::Lost, "optional_channel").add(events);
    }
}
