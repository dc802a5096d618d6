//! Cursors: small values that commit atomically with a transaction.

/// A cursor's contents.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CursorValue {
    /// The version of the owner's layout for `bytes`. An owner refuses one that it does not know.
    pub version: u8,
    /// Whatever the owner needs to resume.
    pub bytes: Vec<u8>,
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

    /// Deletes a cursor.
    pub fn delete(key: impl Into<String>) -> Self {
        Self { key: key.into(), value: None }
    }
}
