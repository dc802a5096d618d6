//! The `multiline.*` keys, and what they say of a line: whether it starts a record or continues one.

use std::time::Duration;

use super::MAX_HELD_BYTES;
use super::traces::{Languages, Trace};
use crate::config::{ConfigError, Context, Key, Millis, Value};
use crate::java::Regex;
use crate::source::reading::{Charset, DecodeErrorPolicy};

crate::settings! {
    struct Settings {
        /// What makes records of several lines: a regular expression that is found in a record's first line, or any
        /// of `java`, `python` and `go`, to join their stack traces. Unset, each line is a record.
        "multiline.start" start: Option<Start>;
        /// Milliseconds without a further line after which the last record is taken to be whole.
        "multiline.timeout" timeout: Millis = "1000";
        /// The size past which a record's further lines go on in the next event; at most 32 MiB.
        "multiline.maxBytes" max_bytes: usize = "1048576";
    }
}

#[derive(Clone)]
enum Start {
    Pattern(Regex),
    Traces(Languages),
}

impl Value for Start {
    fn parse(text: &str) -> Result<Self, String> {
        let is_words = text.chars().all(|next| next.is_ascii_lowercase() || ", ".contains(next));
        if is_words && Languages::parse(text).is_none() {
            return Err(format!(
                "`{text}` is not among `java`, `python` and `go`; if it is a regular expression, begin it with `^`"
            ));
        }
        Languages::parse(text)
            .map_or_else(|| Regex::parse(text).map(Self::Pattern), |all| Ok(Self::Traces(all)))
    }
}

/// How lines are joined into records.
#[derive(Clone)]
pub(crate) struct Multiline {
    start: Start,
    pub(super) timeout: Duration,
    pub(super) max_bytes: usize,
}

impl Multiline {
    pub const KEYS: &[Key] = Settings::KEYS;
    pub const START_KEY: &str = "multiline.start";

    /// `None` if each line is a record.
    pub fn read(context: &Context) -> Result<Option<Self>, ConfigError> {
        let Settings { start, timeout, max_bytes } = Settings::read(context)?;
        if !(1..=MAX_HELD_BYTES).contains(&max_bytes) {
            return Err(context.error("multiline.maxBytes", format!("must be from 1 to {MAX_HELD_BYTES}")));
        }
        if start.is_none() {
            let set = ["multiline.timeout", "multiline.maxBytes"]
                .into_iter()
                .filter(|key| context.text(key).is_some());
            set.for_each(|key| context.warn(key, "has no effect, since `multiline.start` is not set"));
        }
        Ok(start.map(|start| Self { start, timeout: timeout.0, max_bytes }))
    }

    /// Whether `line` belongs to the record before it. `trace` is what that has shown, and takes the line in.
    #[inline]
    pub(super) fn continues(&self, trace: &mut Trace, line: &[u8], charset: Charset) -> bool {
        let mut decoded = String::new();
        let is_decoded =
            charset != Charset::UTF_8 && charset.decode(line, DecodeErrorPolicy::Replace, &mut decoded);
        let line = if is_decoded { decoded.as_bytes() } else { line };
        match &self.start {
            // A line that the pattern gives up on is not known to belong to anything.
            Start::Pattern(pattern) => pattern.find(line) == Ok(false),
            Start::Traces(languages) => languages.continues(trace, line),
        }
    }

    /// Whether a line of which only `start` has been written may turn out to continue the record.
    pub(super) fn may_continue(&self, mut trace: Trace, start: &[u8], charset: Charset) -> bool {
        const JUDGED_BYTES: usize = 4096;
        !start.is_empty() && self.continues(&mut trace, &start[..start.len().min(JUDGED_BYTES)], charset)
    }
}
