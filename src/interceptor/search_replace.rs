//! The `search_replace` interceptor.

use crate::api::{Environment, Interceptor, Verdict};
use crate::config::{ConfigError, Context, InterceptorType};
use crate::event::Event;
use crate::java::{Charset, DecodeErrorPolicy, Regex, Replacement, TooComplex};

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

struct SearchReplace {
    pattern: Regex,
    replacement: Replacement,
    charset: Charset,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    TooComplex(#[from] TooComplex),
    #[error("the body is not {0} text; check `charset`")]
    Charset(&'static str),
}

fn build(context: &Context, _: &Environment) -> Result<Box<dyn Interceptor>, ConfigError> {
    let Settings { pattern, replacement, charset } = Settings::read(context)?;
    let text = replacement.unwrap_or_default();
    if !charset.encode(&text, &mut Vec::new()) {
        return Err(context.error("replaceString", format!("cannot be written in {}", charset.name())));
    }
    let replacement =
        Replacement::new(&text, &pattern).map_err(|cause| context.error("replaceString", cause))?;
    Ok(Box::new(SearchReplace { pattern, replacement, charset }))
}

impl SearchReplace {
    fn replace(&self, body: &[u8]) -> Result<Option<Vec<u8>>, Failure> {
        if self.charset == Charset::UTF_8 {
            return Ok(self.pattern.replace_all(body, &self.replacement)?);
        }
        let (mut text, mut encoded) = (String::new(), Vec::new());
        let lossless = |kept: bool| if kept { Ok(()) } else { Err(Failure::Charset(self.charset.name())) };
        lossless(self.charset.decode(body, DecodeErrorPolicy::Fail, &mut text))?;
        // Encoding writes a byte order mark where the character set has one.
        let text = text.strip_prefix('\u{feff}').unwrap_or(&text);
        let Some(replaced) = self.pattern.replace_all(text.as_bytes(), &self.replacement)? else {
            return Ok(None);
        };
        lossless(self.charset.encode(&String::from_utf8_lossy(&replaced), &mut encoded))?;
        Ok(Some(encoded))
    }
}

impl Interceptor for SearchReplace {
    fn intercept(&self, event: &mut Event) -> bool {
        self.decide(event) == Verdict::Keep
    }

    fn decide(&self, event: &mut Event) -> Verdict {
        match self.replace(&event.body) {
            Ok(Some(body)) => event.body = body,
            Ok(None) => {}
            Err(cause) => return Verdict::DeadLetter(cause.to_string()),
        }
        Verdict::Keep
    }

    fn unstable_headers(&self) -> Option<Vec<String>> {
        Some(Vec::new())
    }
}
