//! Cursors that hold JSON, so that `stat` can show them.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Error;
use crate::api::{CursorUpdate, CursorValue};

const VERSION: u8 = 1;

pub(super) fn encode(key: impl Into<String>, value: &impl Serialize) -> CursorUpdate {
    CursorUpdate::set(key, VERSION, serde_json::to_vec(value).expect("cursors hold only numbers and text"))
}

pub(super) fn decode<T: DeserializeOwned>(key: &str, value: &CursorValue) -> Result<T, Error> {
    let decoded = (value.version == VERSION).then(|| serde_json::from_slice(&value.bytes).ok());
    decoded.flatten().ok_or_else(|| Error::Cursor(key.to_owned()))
}
