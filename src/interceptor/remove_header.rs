//! The `remove_header` interceptor.

use super::{Built, per_event};
use crate::api::{Environment, Verdict};
use crate::config::{Context, InterceptorType};
use crate::java::Regex;

pub(super) const TYPES: &[InterceptorType] = &[InterceptorType {
    name: "remove_header",
    aliases: &["org.apache.flume.interceptor.RemoveHeaderInterceptor$Builder"],
    summary: "Removes headers by name or by pattern.",
    keys: &[Settings::KEYS],
    ignored: &[],
    build,
}];

crate::settings! {
    struct Settings {
        /// A header to remove.
        "withName" name: Option<String>;
        /// A list of headers to remove.
        "fromList" list: Option<String>;
        /// A regular expression for what separates the names in `fromList`.
        "fromListSeparator" separator: Regex = r"\s*,\s*";
        /// A regular expression; headers whose whole name matches it are removed.
        "matching" matching: Option<Regex>;
    }
}

fn build(context: &Context, _: &Environment) -> Built {
    let Settings { name, list, separator, matching } = Settings::read(context)?;
    let listed = separator.split(list.as_deref().unwrap_or_default());
    let listed = listed.map_err(|cause| context.error("fromListSeparator", cause))?;
    let names: Vec<String> = listed.into_iter().map(str::to_owned).chain(name).collect();
    if names.is_empty() && matching.is_none() {
        context.warn("type", "removes nothing; set `withName`, `fromList` or `matching`");
    }
    Ok(per_event(Vec::new(), move |event| {
        for name in &names {
            event.headers.remove(name);
        }
        let (Some(regex), headers) = (&matching, event.headers.view()) else { return Ok(Verdict::Keep) };
        let mut matching = regex.matches_among(headers.iter().map(|(key, _)| key))?.into_iter().peekable();
        if matching.peek().is_some() {
            event.headers = headers.iter().filter(|(key, _)| matching.next_if_eq(key).is_none()).collect();
        }
        Ok(Verdict::Keep)
    }))
}
