//! The `search_replace` interceptor.

use super::{Built, per_event};
use crate::api::{Environment, Verdict};
use crate::config::{Context, InterceptorType};
use crate::java::{Charset, DecodeErrorPolicy, Regex, Replacement};

pub(super) const TYPES: &[InterceptorType] = &[InterceptorType {
    name: "search_replace",
    aliases: &["org.apache.flume.interceptor.SearchAndReplaceInterceptor$Builder"],
    summary: "Replaces every match of a regular expression in the body.",
    keys: &[Settings::KEYS],
    ignored: &[],
    build,
}];

crate::settings! {
    struct Settings {
        /// The regular expression to search for.
        "searchPattern" pattern: Regex;
        /// What replaces each match, with `$1` or `${name}` for a group; unset, nothing.
        "replaceString" replacement: Option<String>;
        /// The character set of the bodies.
        "charset" charset: Charset = "UTF-8";
    }
}

fn build(context: &Context, _: &Environment) -> Built {
    let Settings { pattern, replacement, charset } = Settings::read(context)?;
    let text = replacement.unwrap_or_default();
    if !charset.encode(&text, &mut Vec::new()) {
        return Err(context.error("replaceString", format!("cannot be written in {}", charset.name())));
    }
    let replacement =
        Replacement::new(&text, &pattern).map_err(|cause| context.error("replaceString", cause))?;
    let replace = move |body: &[u8]| pattern.replace_all(body, &replacement);
    Ok(per_event(Vec::new(), move |event| {
        if charset == Charset::UTF_8 {
            if let Some(replaced) = replace(&event.body)? {
                event.body = replaced;
            }
            return Ok(Verdict::Keep);
        }
        let not_text = || format!("the body is not {} text; check `charset`", charset.name());
        let mut text = String::new();
        if !charset.decode(&event.body, DecodeErrorPolicy::Fail, &mut text) {
            return Err(not_text().into());
        }
        // Encoding writes a byte order mark where the character set has one.
        if let Some(replaced) = replace(text.strip_prefix('\u{feff}').unwrap_or(&text).as_bytes())? {
            event.body.clear();
            if !charset.encode(&String::from_utf8_lossy(&replaced), &mut event.body) {
                return Err(not_text().into());
            }
        }
        Ok(Verdict::Keep)
    }))
}
