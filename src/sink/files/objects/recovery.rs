//! Finishing what a crash or a failure has left: uploads are completed or aborted, and their events told apart.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::Session;
use super::record::{BatchRecord, Begun};
use crate::api::{CursorStore, CursorUpdate, EventId};
use crate::event::EventRef;
use crate::s3::{Client, Error, Upload};
use crate::sink::files::Result;
use crate::sink::files::paths::PathPattern;

/// For each bucket, its objects' lowest and highest sequence numbers, and whether each is there.
type ByBucket = HashMap<String, Vec<((u64, u64), bool)>>;

/// A batch whose takes may not have committed.
pub(super) struct Recovered {
    pub record: BatchRecord,
    /// `None` if all of its objects are there.
    by_bucket: Option<ByBucket>,
}

impl Recovered {
    /// Whether one of the objects that are there has the event. In doubt, none has.
    pub fn has(&self, id: EventId, event: EventRef<'_>, pattern: &PathPattern) -> bool {
        let is_in_visible = |by_bucket: &ByBucket| {
            let mut bucket = String::new();
            pattern.bucket(event.headers, self.record.now_millis, &mut bucket).ok()?;
            let objects = by_bucket.get(&bucket)?.iter();
            let holders =
                objects.filter(|((lowest, highest), _)| (*lowest..=*highest).contains(&id.sequence));
            holders.map(|(_, is_there)| *is_there).min()
        };
        self.record.ids.contains(id)
            && self.by_bucket.as_ref().is_none_or(|it| is_in_visible(it) == Some(true))
    }
}

/// Completes an upload, and says whether its object is there. If not, it never will be.
///
/// A request of a killed process may still be on its way, but that can only complete the same upload.
pub(super) fn publish(client: &Client, upload: &Upload) -> Result<bool, Error> {
    let is_gone = |error: &Error| {
        ["NoSuchUpload", "InvalidPart", "NoSuchKey", "InvalidArgument"]
            .iter()
            .any(|code| error.has_code(code))
    };
    let Err(error) = client.complete(upload) else { return Ok(true) };
    if !is_gone(&error) {
        return Err(error);
    }
    match client.size_of(&upload.key) {
        Ok(Some(bytes)) if bytes == upload.bytes => return Ok(true),
        Ok(Some(bytes)) => {
            log::warn!("{} has {bytes} bytes of {}, so its events are sent again", upload.key, upload.bytes)
        }
        Ok(None) => {
            log::warn!("{error}; there is no such object, so its events are sent again");
            client.abort_all(&upload.key)?;
        }
        Err(error) if error.is_forbidden() => {
            log::warn!(
                "{error}; its events are sent again, which may repeat them. Let the sink read its objects"
            )
        }
        Err(error) => return Err(error),
    }
    Ok(false)
}

impl Session {
    /// `fingerprint` stands for the settings that choose an event's bucket now.
    pub fn recover(&mut self, cursors: &dyn CursorStore, fingerprint: u32) -> Result<()> {
        let mut finished = Vec::new();
        for cursor in cursors.load()? {
            self.abandoned.extend(Begun::from_cursor(&cursor).transpose()?);
            let Some(record) = BatchRecord::from_cursor(&cursor).transpose()? else { continue };
            if record.root != self.root {
                log::warn!(
                    "objects for {} were under way; their events now go to {}",
                    record.root,
                    self.root
                );
                finished.push(CursorUpdate::delete(cursor.key));
                continue;
            }
            let by_bucket = Mutex::new(ByBucket::new());
            self.workers.try_each(Vec::from_iter(&record.objects), |object| {
                let (is_there, bucket) =
                    (publish(&self.client, &object.upload)?, &object.upload.key[..object.bucket_bytes]);
                by_bucket
                    .lock()
                    .entry(bucket.to_owned())
                    .or_default()
                    .extend(object.sequences.map(|it| (it, is_there)));
                Ok::<_, Error>(())
            })?;
            let by_bucket = by_bucket.into_inner();
            let by_bucket = match by_bucket.values().flatten().all(|(_, is_there)| *is_there) {
                true => None,
                false => Some(if record.fingerprint == fingerprint { by_bucket } else { HashMap::new() }),
            };
            match record.ids.end() {
                0 => finished.push(CursorUpdate::delete(cursor.key)),
                _ => self.recovered.push(Recovered { record, by_bucket }),
            }
        }
        if !finished.is_empty() {
            cursors.store(&finished)?;
        }
        self.abort_abandoned(cursors)
    }

    pub fn abort_abandoned(&mut self, cursors: &dyn CursorStore) -> Result<()> {
        while let Some(Begun { cursor_key, root, keys }) = self.abandoned.last() {
            if *root == self.root {
                self.workers.try_each(Vec::from_iter(keys), |key| self.client.abort_all(key))?;
            } else {
                log::warn!("unfinished uploads may be left in {root}, to which the sink no longer writes");
            }
            cursors.store(&[CursorUpdate::delete(cursor_key)])?;
            self.abandoned.pop();
        }
        Ok(())
    }
}
