//! Choosing events and records.

use std::time::SystemTime;

use regex::bytes::Regex;

use super::{Numbers, Time};
use crate::event::EventRef;

/// Which events or records a command applies to: those that meet every condition that is set.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Sequence numbers.
    pub numbers: Option<Numbers>,
    /// Committed at or after this time.
    pub since: Option<SystemTime>,
    /// Committed before this time.
    pub until: Option<SystemTime>,
    /// Headers that must be there, each with the value that it must have, if any.
    pub headers: Vec<(String, Option<String>)>,
    /// A pattern that is found in the body.
    pub body: Option<Regex>,
}

impl Filter {
    pub(super) fn needs_time(&self) -> bool {
        self.since.is_some() || self.until.is_some()
    }

    pub(super) fn needs_event(&self) -> bool {
        !self.headers.is_empty() || self.body.is_some()
    }

    pub(super) fn admits_number(&self, seq: u64) -> bool {
        self.numbers.as_ref().is_none_or(|numbers| numbers.contains(seq))
    }

    /// An unknown time meets no condition on the time.
    pub(super) fn admits_time(&self, time: Option<Time>) -> bool {
        self.since.is_none_or(|since| time.is_some_and(|time| time.0 >= since))
            && self.until.is_none_or(|until| time.is_some_and(|time| time.0 < until))
    }

    pub(super) fn admits_event(&self, event: EventRef<'_>) -> bool {
        let has = |(key, wanted): &(String, Option<String>)| {
            event.headers.get(key).is_some_and(|value| wanted.as_deref().is_none_or(|wanted| wanted == value))
        };
        self.headers.iter().all(has) && self.body.as_ref().is_none_or(|pattern| pattern.is_match(event.body))
    }
}
