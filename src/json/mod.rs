//! Reading fields of bodies that are JSON, and writing JSON.

mod path;
mod time;
#[cfg(feature = "network")]
mod write;

use std::borrow::Cow;

use serde_bytes::ByteBuf;
use serde_json::value::RawValue;

#[cfg(any(feature = "parquet", feature = "network"))]
pub(crate) use self::path::Object;
pub(crate) use self::path::Path;
pub(crate) use self::time::TimeFormat;
#[cfg(feature = "network")]
pub(crate) use self::write::{push_on_one_line, push_string};

/// Checks the whole body, at any depth and without building a tree.
pub(crate) fn parse(body: &str) -> Option<&RawValue> {
    serde_json::from_str(body.strip_prefix('\u{feff}').unwrap_or(body)).ok()
}

/// Bytes that are not UTF-8 become U+FFFD, and only then is the text owned.
pub(crate) fn decode(body: &[u8]) -> Cow<'_, str> {
    str::from_utf8(body).map_or_else(|_| String::from_utf8_lossy(body), Cow::Borrowed)
}

/// A string's contents, or another value as it is written. `null` counts as absent.
pub(crate) fn text(value: &RawValue) -> Option<Cow<'_, str>> {
    match value.get() {
        "null" => None,
        json if !json.starts_with('"') => Some(json.into()),
        json if !json.contains('\\') => Some(json[1..json.len() - 1].into()),
        // As bytes, since a string that was cut short can hold half a surrogate pair.
        json => Some(decode(&serde_json::from_str::<ByteBuf>(json).ok()?).into_owned().into()),
    }
}
