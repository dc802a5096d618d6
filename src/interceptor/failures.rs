//! What an interceptor does when it cannot do its work: it keeps the event, and says so.

use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::api::{Counter, Environment};
use crate::event::{Event, HeaderBuf, MAX_HEADER_BYTES};

/// Marks an event that a filter or replacement did not get to check, so that a selector can set it aside.
const UNCHECKED_HEADER: &str = "logchute.unchecked";
/// The most bytes that the lengths of a header's key and value take.
const LENGTH_BYTES: usize = 6;

pub(super) struct Failures {
    name: String,
    seen: AtomicU64,
    counter: Counter,
}

impl Failures {
    pub(super) fn new(env: &Environment) -> Self {
        let counter = env.counters.named("InterceptorFailCount");
        Self { name: env.name.clone(), seen: AtomicU64::new(0), counter }
    }

    /// Counts a failure. Logs the first, the tenth, the hundredth and so on.
    pub(super) fn note(&self, what: impl Display) {
        self.counter.add(1);
        let seen = self.seen.fetch_add(1, Ordering::Relaxed) + 1;
        if seen == 10_u64.pow(seen.ilog10()) {
            log::warn!("interceptor {}: {what} (failure {seen}; the event is kept)", self.name);
        }
    }

    pub(super) fn pass_unchecked(&self, event: &mut Event, cause: impl Display) {
        self.note(format_args!("an event passes with the header {UNCHECKED_HEADER}, since {cause}"));
        event.headers.set(UNCHECKED_HEADER, "true");
    }

    /// Sets a header to a part of the body, unless no channel would accept the event with it.
    pub(super) fn set_header(&self, headers: &mut HeaderBuf, key: &str, value: Result<&str, impl Display>) {
        let room = MAX_HEADER_BYTES.saturating_sub(headers.view().encoded().len() + key.len() + LENGTH_BYTES);
        match value {
            Ok(value) if value.len() <= room => headers.set(key, value),
            Ok(_) => self.note(format_args!("header `{key}` is not set: headers are limited to 1 MiB")),
            Err(cause) => self.note(format_args!("header `{key}` is not set: {cause}")),
        }
    }
}
