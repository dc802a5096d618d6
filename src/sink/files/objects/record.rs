//! What is stored about uploads, as cursors. All numbers are LEB128.

use std::collections::BTreeMap;
use std::ops::Range;

use super::object::Staged;
use crate::api::{Cursor, CursorUpdate, EventId};
use crate::codec::Decoder;
use crate::s3::Upload;
use crate::sink::files::Result;

const VERSION: u8 = 1;
const BEGUN_PREFIX: &str = "s3-begun:";
const BATCH_PREFIX: &str = "s3-batch:";

/// The keys of objects whose uploads may have begun, and are never to be completed unless a [`BatchRecord`] says so.
pub(super) struct Begun {
    pub cursor_key: String,
    /// The bucket.
    pub root: String,
    pub keys: Vec<String>,
}

impl Begun {
    pub fn new(token: u64, root: String, keys: Vec<String>) -> Self {
        Self { cursor_key: format!("{BEGUN_PREFIX}{token:016x}"), root, keys }
    }

    pub fn to_cursor(&self) -> CursorUpdate {
        CursorUpdate::encode(&self.cursor_key, VERSION, |out| {
            out.bytes(&self.root).list(self.keys.iter(), |out, key| out.bytes(key))
        })
    }

    pub fn from_cursor(cursor: &Cursor) -> Option<Result<Self>> {
        cursor.key.starts_with(BEGUN_PREFIX).then(|| {
            cursor.decode(|version, fields| {
                let (root, keys) = (fields.string()?, fields.list(Decoder::string)?);
                (version == VERSION).then(|| Self { cursor_key: cursor.key.clone(), root, keys })
            })
        })
    }
}

/// Events' ids: for each incarnation, ranges of sequence numbers.
#[derive(Default)]
pub(super) struct IdSet(BTreeMap<u64, Vec<Range<u64>>>);

impl IdSet {
    #[inline]
    pub fn insert(&mut self, EventId { incarnation, sequence }: EventId) {
        let ranges = self.0.entry(incarnation).or_default();
        match ranges.last_mut() {
            Some(last) if last.end == sequence => last.end += 1,
            _ => {
                ranges.insert(ranges.partition_point(|range| range.start < sequence), sequence..sequence + 1)
            }
        }
    }

    pub fn contains(&self, EventId { incarnation, sequence }: EventId) -> bool {
        let Some(ranges) = self.0.get(&incarnation) else { return false };
        ranges
            .get(ranges.partition_point(|range| range.end <= sequence))
            .is_some_and(|it| it.contains(&sequence))
    }

    /// The sequence number after the highest.
    pub fn end(&self) -> u64 {
        self.0.values().filter_map(|ranges| ranges.last()).map(|range| range.end).max().unwrap_or(0)
    }
}

/// A batch whose objects are all uploaded, and are to be completed.
#[derive(Default)]
pub(super) struct BatchRecord {
    pub cursor_key: String,
    pub root: String,
    /// Stands for the settings that choose an event's bucket.
    pub fingerprint: u32,
    /// The time that those went by.
    pub now_millis: i64,
    /// The events that are in the objects.
    pub ids: IdSet,
    pub objects: Vec<Staged>,
}

impl BatchRecord {
    pub fn cursor_key(token: u64) -> String {
        format!("{BATCH_PREFIX}{token:016x}")
    }

    pub fn to_cursor(&self) -> CursorUpdate {
        CursorUpdate::encode(&self.cursor_key, VERSION, |out| {
            out.bytes(&self.root).number(self.fingerprint).number(self.now_millis as u64);
            out.list(self.ids.0.iter(), |out, (incarnation, ranges)| {
                out.number(*incarnation)
                    .list(ranges.iter(), |out, it| out.number(it.start).number(it.end - it.start))
            });
            out.list(self.objects.iter(), |out, Staged { upload, bucket_bytes, sequences }| {
                out.bytes(&upload.key).bytes(&upload.id).number(upload.bytes);
                out.list(upload.tags.iter(), |out, tag| out.bytes(tag)).number(*bucket_bytes as u64);
                out.list(sequences.iter(), |out, (lowest, highest)| out.number(*lowest).number(*highest))
            })
        })
    }

    pub fn from_cursor(cursor: &Cursor) -> Option<Result<Self>> {
        let decode = |version, fields: &mut Decoder<'_>| {
            let (root, fingerprint, now_millis) = (fields.string()?, fields.number()?, fields.number()?);
            let ids = fields.list(|fields| Some((fields.number()?, fields.list(decode_range)?)))?;
            let (ids, objects) = (IdSet(ids.into_iter().collect()), fields.list(decode_object)?);
            let cursor_key = cursor.key.clone();
            (version == VERSION).then_some(Self { cursor_key, root, fingerprint, now_millis, ids, objects })
        };
        cursor.key.starts_with(BATCH_PREFIX).then(|| cursor.decode(decode))
    }
}

fn decode_range(fields: &mut Decoder<'_>) -> Option<Range<u64>> {
    let start: u64 = fields.number()?;
    Some(start..start.checked_add(fields.number()?)?)
}

fn decode_object(fields: &mut Decoder<'_>) -> Option<Staged> {
    let (key, id, bytes, tags) =
        (fields.string()?, fields.string()?, fields.number()?, fields.list(Decoder::string)?);
    let bucket_bytes = fields.number().filter(|bytes| key.is_char_boundary(*bytes))?;
    let sequences = fields.list(|fields| Some((fields.number()?, fields.number()?)))?.pop();
    Some(Staged { upload: Upload { key, id, tags, bytes }, bucket_bytes, sequences })
}
