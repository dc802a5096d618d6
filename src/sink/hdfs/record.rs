//! What is stored about each file in use, as a cursor.

use super::store::Store;
use crate::api::{ComponentError, Cursor, CursorUpdate};
use crate::sink::files::Intent;
use crate::varint;

/// Version 1 is the fields below in order, but for the key: numbers as LEB128, the rest with such a length.
const VERSION: u8 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Record {
    /// The cursor's key, which is also the random part of the name in use.
    pub key: String,
    /// The file system's URL.
    pub root: String,
    pub in_use: String,
    /// The bytes that hold committed events.
    pub length: u64,
    /// What must follow them in a finished file.
    pub trailer: Vec<u8>,
    /// Absent if the file keeps its name.
    pub final_name: Option<FinalName>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct FinalName {
    pub bucket: String,
    pub number: u64,
    pub suffix: String,
}

impl Record {
    pub fn to_cursor(&self) -> CursorUpdate {
        let mut bytes = Vec::new();
        varint::put_bytes(&mut bytes, self.root.as_bytes());
        varint::put_bytes(&mut bytes, self.in_use.as_bytes());
        varint::put(&mut bytes, self.length);
        varint::put_bytes(&mut bytes, &self.trailer);
        if let Some(name) = &self.final_name {
            varint::put_bytes(&mut bytes, name.bucket.as_bytes());
            varint::put(&mut bytes, name.number);
            varint::put_bytes(&mut bytes, name.suffix.as_bytes());
        }
        CursorUpdate::set(self.cursor_key(), VERSION, bytes)
    }

    pub fn cursor_key(&self) -> String {
        format!("hdfs:{}", self.key)
    }

    pub fn deletions(&self) -> [CursorUpdate; 2] {
        [Intent::deletion(&self.cursor_key()), CursorUpdate::delete(self.cursor_key())]
    }

    /// `None` for the cursor of another type of sink that once had this sink's name.
    pub fn from_cursor(cursor: &Cursor) -> Result<Option<Self>, ComponentError> {
        let Some(key) = cursor.key.strip_prefix("hdfs:") else { return Ok(None) };
        let version = cursor.value.version;
        let record = (version == VERSION).then(|| Self::decode(key, &cursor.value.bytes)).flatten();
        record.map(Some).ok_or_else(|| {
            ComponentError::setup(format!(
                "the record of a file in use has version {version}, which this release cannot read; \
                 start and stop the release that wrote it"
            ))
        })
    }

    fn decode(key: &str, mut bytes: &[u8]) -> Option<Self> {
        let rest = &mut bytes;
        let mut record = Self {
            key: key.to_owned(),
            root: varint::take_str(rest)?.to_owned(),
            in_use: varint::take_str(rest)?.to_owned(),
            length: varint::take(rest)?,
            trailer: varint::take_bytes(rest)?.to_vec(),
            final_name: None,
        };
        if !rest.is_empty() {
            record.final_name = Some(FinalName {
                bucket: varint::take_str(rest)?.to_owned(),
                number: varint::take(rest)?,
                suffix: varint::take_str(rest)?.to_owned(),
            });
        }
        Some(record)
    }

    /// Gives the closed file its final name, or a later number if another writer has taken that name.
    pub fn publish(&self, store: &dyn Store) -> Result<(), ComponentError> {
        const TRIES: u32 = 24;
        let Some(FinalName { bucket, number, suffix }) = &self.final_name else { return Ok(()) };
        for attempt in 0..TRIES {
            let name = format!("{bucket}.{}{suffix}", number.saturating_add((1 << attempt) - 1));
            if store.rename_new(&self.in_use, &name)? {
                log::debug!("finished {}{name}", self.root);
                return Ok(());
            }
        }
        Err(ComponentError::outage(format!("found no free name for {}{}", self.root, self.in_use)))
    }
}
