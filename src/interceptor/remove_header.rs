//! The `remove_header` interceptor.

use super::failures::Failures;
use crate::api::{Environment, Interceptor};
use crate::config::{ConfigError, Context, InterceptorType};
use crate::event::Event;
use crate::java::{Regex, TooComplex};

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
    failures: Failures,
}

fn build(context: &Context, env: &Environment) -> Result<Box<dyn Interceptor>, ConfigError> {
    let Settings { name, list, separator, matching } = Settings::read(context)?;
    let listed = separator.split(list.as_deref().unwrap_or_default());
    let listed = listed.map_err(|cause| context.error("fromListSeparator", cause))?;
    let names: Vec<String> = listed.into_iter().map(str::to_owned).chain(name).collect();
    if names.is_empty() && matching.is_none() {
        context.warn("type", "removes nothing; set `withName`, `fromList` or `matching`");
    }
    Ok(Box::new(RemoveHeader { names, matching, failures: Failures::new(env) }))
}

impl Interceptor for RemoveHeader {
    fn intercept(&self, event: &mut Event) -> bool {
        for name in &self.names {
            event.headers.remove(name);
        }
        let Some(regex) = &self.matching else { return true };
        let mut gave_up: Option<TooComplex> = None;
        let mut stays =
            |key: &str| regex.matches(key).inspect_err(|cause| gave_up = Some(*cause)) != Ok(true);
        if !event.headers.view().iter().all(|(key, _)| stays(key)) {
            event.headers = event.headers.view().iter().filter(|(key, _)| stays(key)).collect();
        }
        if let Some(cause) = gave_up {
            self.failures.pass_unchecked(event, cause);
        }
        true
    }

    fn unstable_headers(&self) -> Option<Vec<String>> {
        Some(Vec::new())
    }
}
