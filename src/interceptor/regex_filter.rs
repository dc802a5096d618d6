//! The `regex_filter` interceptor.

use super::failures::Failures;
use crate::api::{Environment, Interceptor};
use crate::config::{ConfigError, Context, InterceptorType};
use crate::event::Event;
use crate::java::Regex;

pub(super) const TYPES: &[InterceptorType] = &[InterceptorType {
    name: "regex_filter",
    aliases: &["org.apache.flume.interceptor.RegexFilteringInterceptor$Builder"],
    summary: "Keeps, or drops, the events whose body holds a match of a regular expression.",
    keys: &[Settings::KEYS],
    ignored: &[],
    build,
}];

crate::settings! {
    struct Settings {
        /// The regular expression to search the body for.
        "regex" regex: Regex = ".*";
        /// Whether to drop the events that match, rather than those that do not.
        "excludeEvents" exclude: bool = "false";
    }
}

struct RegexFilter {
    settings: Settings,
    failures: Failures,
}

fn build(context: &Context, env: &Environment) -> Result<Box<dyn Interceptor>, ConfigError> {
    let settings = Settings::read(context)?;
    if settings.exclude && context.text("regex").is_none() {
        return Err(context.error("regex", "must be set, or `excludeEvents` would drop every event"));
    }
    Ok(Box::new(RegexFilter { settings, failures: Failures::new(env) }))
}

impl Interceptor for RegexFilter {
    fn intercept(&self, event: &mut Event) -> bool {
        match self.settings.regex.find(&event.body) {
            Ok(found) => found != self.settings.exclude,
            Err(cause) => {
                self.failures.pass_unchecked(event, cause);
                true
            }
        }
    }

    fn unstable_headers(&self) -> Option<Vec<String>> {
        Some(Vec::new())
    }
}
