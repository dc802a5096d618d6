//! What is counted of a source's puts.

use super::routing::{Sorted, Unmatched};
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

    pub(super) fn count_diverted(&self, sorted: &Sorted, unmatched: Unmatched) {
        if sorted.filtered > 0 {
            self.all.fate(Fate::Filtered, "interceptor").add(sorted.filtered);
        }
        if !sorted.unmatched.is_empty() {
            let fate = if unmatched == Unmatched::Drop { Fate::Filtered } else { Fate::DeadLettered };
            self.all.fate(fate, "no_route").add(sorted.unmatched.len() as u64);
        }
    }

    pub(super) fn count_missed(&self, events: u64) {
        self.all.fate(Fate::Lost, "optional_channel").add(events);
    }
}
