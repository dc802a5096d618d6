//! What the extractors share: setting a header to a part of the body, and noting a body that has no such part.

use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::api::{Counter, Environment};
use crate::event::{HeaderBuf, MAX_HEADER_BYTES};

/// The most bytes that the lengths of a header's key and value take.
const LENGTH_BYTES: usize = 6;

/// The bodies that an extractor could read, and found no usable value in. Their events flow on.
pub(super) struct Misses {
    name: String,
    seen: AtomicU64,
    counter: Counter,
}

impl Misses {
    pub(super) fn new(env: &Environment) -> Self {
        let counter = env.counters.named("InterceptorFailCount");
        Self { name: env.name.clone(), seen: AtomicU64::new(0), counter }
    }

    /// Counts a miss. Logs the first, the tenth, the hundredth and so on.
    pub(super) fn note(&self, what: impl Display) {
        self.counter.add(1);
        let seen = self.seen.fetch_add(1, Ordering::Relaxed) + 1;
        if seen == 10_u64.pow(seen.ilog10()) {
            log::warn!("interceptor {}: {what} (failure {seen}; the event is kept)", self.name);
        }
    }

    /// Sets a header, or notes why there is no value for it. A value that does not fit is an error, since the event
    /// would be routed or filed wrongly without it.
    pub(super) fn set_header(
        &self,
        headers: &mut HeaderBuf,
        key: &str,
        value: Result<&str, impl Display>,
    ) -> Result<(), String> {
        match value {
            Ok(value) => {
                headers.remove(key);
                let size = headers.view().encoded().len() + key.len() + value.len() + LENGTH_BYTES;
                if size > MAX_HEADER_BYTES {
                    let limit = "an event's headers are limited to 1 MiB";
                    return Err(format!("the value for the header `{key}` does not fit, since {limit}"));
                }
                headers.set(key, value);
            }
            Err(cause) => self.note(format_args!("header `{key}` is not set: {cause}")),
        }
        Ok(())
    }
}
