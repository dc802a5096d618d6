//! What a Flume configuration borrows from Java: regular expressions, date patterns, zone ids, character
//! sets and host names.

mod charset;
mod date;
pub(crate) mod host;
mod regex;
mod zone;

pub use charset::{Charset, DecodeErrorPolicy};
pub use date::{DateError, DatePattern};
pub use regex::{Regex, Replacement};
pub use zone::Zone;

/// A regular expression, replacement, date pattern or zone id that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{text}` is not {expected}: {cause}")]
pub struct SyntaxError {
    text: String,
    expected: &'static str,
    cause: String,
}

impl SyntaxError {
    fn new(text: &str, expected: &'static str, cause: impl ToString) -> Self {
        let mut shown = String::new();
        for c in text.chars() {
            if c.is_control() { shown.extend(c.escape_debug()) } else { shown.push(c) }
        }
        Self { text: shown, expected, cause: cause.to_string() }
    }
}
