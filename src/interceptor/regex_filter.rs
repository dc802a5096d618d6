//! The `regex_filter` interceptor.

use super::{Built, FilterSettings, per_event};
use crate::api::{Environment, Verdict};
use crate::config::{Context, InterceptorType};
use crate::java::Regex;

pub(super) const TYPES: &[InterceptorType] = &[InterceptorType {
    name: "regex_filter",
    aliases: &["org.apache.flume.interceptor.RegexFilteringInterceptor$Builder"],
    summary: "Keeps, or rejects, the events whose body holds a match of a regular expression.",
    keys: &[Settings::KEYS, FilterSettings::KEYS],
    ignored: &[],
    build,
}];

crate::settings! {
    struct Settings {
        /// The regular expression to search the body for.
        "regex" regex: Regex = ".*";
        /// Whether to reject the events that match, rather than those that do not.
        "excludeEvents" exclude: bool = "false";
    }
}

fn build(context: &Context, _: &Environment) -> Built {
    let (Settings { regex, exclude }, filter) = (Settings::read(context)?, FilterSettings::read(context)?);
    if exclude && context.text("regex").is_none() {
        return Err(context.error("regex", "must be set, or `excludeEvents` would reject every event"));
    }
    let reason = if exclude { "the body matches `regex`" } else { "the body does not match `regex`" };
    Ok(per_event(Vec::new(), move |event| {
        Ok(if regex.find(&event.body)? == exclude { filter.reject(reason) } else { Verdict::Keep })
    }))
}
