//! Cursors: small values that commit atomically with a transaction.

use super::ComponentError;
use crate::codec::{Decoder, Encoder};

/// A cursor's contents.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CursorValue {
    /// The version of the owner's layout for `bytes`. An owner refuses one that it does not know.
    pub version: u8,
    /// Whatever the owner needs to resume.
    pub bytes: Vec<u8>,
}

#[cfg(feature = "inspect")]
impl CursorValue {
    const JSON_VERSION: u8 = 1;

    /// Reads what [`CursorUpdate::json`] wrote. `None` if the layout is another.
    pub(crate) fn json<T: serde::de::DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&self.bytes).ok().filter(|_| self.version == Self::JSON_VERSION)
    }
}

/// A committed cursor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor {
    /// Its name among its owner's cursors.
    pub key: String,
    /// Its contents.
    pub value: CursorValue,
    /// Damage may have hidden a newer value. Redo work from a suspect cursor, but undo none.
    pub suspect: bool,
}

impl Cursor {
    /// Reads the fields, which `decode` is given with their version. It answers `None` to a version that it does not know.
    pub(crate) fn decode<'a, T>(
        &'a self,
        decode: impl FnOnce(u8, &mut Decoder<'a>) -> Option<T>,
    ) -> Result<T, ComponentError> {
        let Self { key, value: CursorValue { version, bytes }, .. } = self;
        decode(*version, &mut Decoder(bytes)).ok_or_else(|| {
            ComponentError::setup(format!(
                "its cursor `{key}` (version {version}) is from a newer logchute or another type of component; \
                 run that, or give this component a new name"
            ))
        })
    }
}

/// A change to one cursor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CursorUpdate {
    /// The cursor's name among its owner's cursors.
    pub key: String,
    /// The new contents, or `None` to delete it.
    pub value: Option<CursorValue>,
}

impl CursorUpdate {
    /// Sets a cursor.
    pub fn set(key: impl Into<String>, version: u8, bytes: impl Into<Vec<u8>>) -> Self {
        Self { key: key.into(), value: Some(CursorValue { version, bytes: bytes.into() }) }
    }

    /// Sets a cursor to the fields that `encode` writes.
    pub(crate) fn encode(
        key: impl Into<String>,
        version: u8,
        encode: impl for<'e, 'b> FnOnce(&'e mut Encoder<'b>) -> &'e mut Encoder<'b>,
    ) -> Self {
        let mut bytes = Vec::with_capacity(128);
        encode(&mut Encoder(&mut bytes));
        Self::set(key, version, bytes)
    }

    /// Sets a cursor to JSON, which `channel-inspect stat` can show.
    #[cfg(feature = "inspect")]
    pub(crate) fn json(key: impl Into<String>, value: &impl serde::Serialize) -> Self {
        let bytes = serde_json::to_vec(value).expect("cursors hold only numbers and text");
        Self::set(key, CursorValue::JSON_VERSION, bytes)
    }

    /// Deletes a cursor.
    pub fn delete(key: impl Into<String>) -> Self {
        Self { key: key.into(), value: None }
    }
}
