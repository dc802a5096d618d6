//! Interceptors: edits and filters between a source and its channels.

mod extraction;
pub(crate) mod java;
mod json;
mod redact;
mod regex_extractor;
mod regex_filter;
mod remove_header;
mod search_replace;
mod stamp;

use std::error::Error;

use crate::api::{Interceptor, Verdict};
use crate::config::{ConfigError, InterceptorType};
use crate::event::Event;

/// Every built-in interceptor type.
pub const BUILT_IN: &[&[InterceptorType]] = &[
    stamp::TYPES,
    remove_header::TYPES,
    search_replace::TYPES,
    regex_filter::TYPES,
    regex_extractor::TYPES,
    json::TYPES,
    redact::TYPES,
];

/// The types that can take secrets out of an event, and do not run on dead letters.
pub(crate) const MASKS: [&str; 2] = ["search_replace", "remove_header"];

crate::settings! {
    pub(crate) struct FilterSettings {
        /// Whether to dead-letter the events that it rejects, as earlier interceptors left them, rather than drop them.
        "deadLetterRejected" dead_letter: bool = "false";
    }
}

impl FilterSettings {
    fn reject(&self, reason: &str) -> Verdict {
        if self.dead_letter { Verdict::Reject(reason.into()) } else { Verdict::Drop }
    }
}

type Built = Result<Box<dyn Interceptor>, ConfigError>;
/// An error dead-letters the event.
type Decision = Result<Verdict, Box<dyn Error>>;

/// Makes an interceptor of a function whose result, but for `unstable_headers`, depends on the event alone.
fn per_event(
    unstable_headers: Vec<String>,
    decide: impl Fn(&mut Event) -> Decision + Send + Sync + 'static,
) -> Box<dyn Interceptor> {
    Box::new(PerEvent { decide, unstable_headers })
}

struct PerEvent<F> {
    decide: F,
    unstable_headers: Vec<String>,
}

impl<F: Fn(&mut Event) -> Decision + Send + Sync> Interceptor for PerEvent<F> {
    fn intercept(&self, event: &mut Event) -> bool {
        self.decide(event) == Verdict::Keep
    }

    fn decide(&self, event: &mut Event) -> Verdict {
        (self.decide)(event).unwrap_or_else(|cause| Verdict::DeadLetter(cause.to_string()))
    }

    fn unstable_headers(&self) -> Option<Vec<String>> {
        Some(self.unstable_headers.clone())
    }
}
