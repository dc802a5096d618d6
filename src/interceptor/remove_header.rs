//! The `remove_header` interceptor.

use crate::api::{Environment, Interceptor, Verdict};
use crate::config::{ConfigError, Context, InterceptorType};
use crate::event::Event;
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

struct RemoveHeader {
    names: Vec<String>,
    matching: Option<Regex>,
}

fn build(context: &Context, _: &Environment) -> Result<Box<dyn Interceptor>, ConfigError> {
    let Settings { name, list, separator, matching } = Settings::read(context)?;
    let listed = separator.split(list.as_deref().unwrap_or_default());
    let listed = listed.map_err(|cause| context.error("fromListSeparator", cause))?;
    let names: Vec<String> = listed.into_iter().map(str::to_owned).chain(name).collect();
    if names.is_empty() && matching.is_none() {
        context.warn("type", "removes nothing; set `withName`, `fromList` or `matching`");
    }
    Ok(Box::new(RemoveHeader { names, matching }))
}

impl Interceptor for RemoveHeader {
    fn intercept(&self, event: &mut Event) -> bool {
        self.decide(event) == Verdict::Keep
    }

    fn decide(&self, event: &mut Event) -> Verdict {
        for name in &self.names {
            event.headers.remove(name);
        }
        let (Some(regex), headers) = (&self.matching, event.headers.view()) else { return Verdict::Keep };
        match regex.matches_among(headers.iter().map(|(key, _)| key)) {
            Ok(matching) if matching.is_empty() => {}
            Ok(matching) => {
                let mut matching = matching.into_iter().peekable();
                event.headers =
                    headers.iter().filter(|(key, _)| matching.next_if_eq(key).is_none()).collect();
            }
            Err(cause) => return Verdict::DeadLetter(cause.to_string()),
        }
        Verdict::Keep
    }

    fn unstable_headers(&self) -> Option<Vec<String>> {
        Some(Vec::new())
    }
}
