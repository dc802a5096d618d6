//! The `regex_filter` interceptor.

use crate::api::{Environment, Interceptor, Verdict};
use crate::config::{ConfigError, Context, InterceptorType};
use crate::event::Event;
use crate::java::Regex;

pub(super) const TYPES: &[InterceptorType] = &[InterceptorType {
    name: "regex_filter",
    aliases: &["org.apache.flume.interceptor.RegexFilteringInterceptor$Builder"],
    summary: "Keeps, or drops, the events whose body holds a match of a regular expression.",
    keys: &[RegexFilter::KEYS],
    ignored: &[],
    build,
}];

crate::settings! {
    struct RegexFilter {
        /// The regular expression to search the body for.
        "regex" regex: Regex = ".*";
        /// Whether to drop the events that match, rather than those that do not.
        "excludeEvents" exclude: bool = "false";
    }
}

fn build(context: &Context, _: &Environment) -> Result<Box<dyn Interceptor>, ConfigError> {
    let filter = RegexFilter::read(context)?;
    if filter.exclude && context.text("regex").is_none() {
        return Err(context.error("regex", "must be set, or `excludeEvents` would drop every event"));
    }
    Ok(Box::new(filter))
}

impl Interceptor for RegexFilter {
    fn intercept(&self, event: &mut Event) -> bool {
        self.decide(event) == Verdict::Keep
    }

    fn decide(&self, event: &mut Event) -> Verdict {
        match self.regex.find(&event.body) {
            Ok(found) => Verdict::keep_if(found != self.exclude),
            Err(cause) => Verdict::DeadLetter(cause.to_string()),
        }
    }

    fn unstable_headers(&self) -> Option<Vec<String>> {
        Some(Vec::new())
    }
}
