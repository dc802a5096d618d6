//! How much of Flume's backlog is in the channel.
//!
//! While Flume's files stay the same, a count of events says it exactly. If Flume has run since, that
//! count means nothing, so each log also has an offset below which all is copied. Flume never appends
//! to an old log, so what it has added lies below no such offset.

use std::collections::{BTreeMap, BTreeSet};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use super::Error;
use crate::api::{Cursor, CursorUpdate};
use crate::channel::file::FileChannel;
use crate::flume::{Backlog, Pointer, Store};

pub(super) const OWNER: &str = "takeover";
const QUEUE_KEY: &str = "queue";

#[derive(Debug, Default, Serialize, Deserialize)]
struct Queue {
    /// The backlog that `passed` counts in.
    digest: u32,
    passed: u64,
    /// A checksum of the list of logs, once all of them are copied.
    finished: Option<u32>,
    /// Whether damage or size kept some events from being copied.
    left_behind: bool,
}

#[derive(Debug, Default)]
pub(super) struct Progress {
    queue: Queue,
    /// The offsets as the cursors had them, by the name of the log.
    stored: BTreeMap<String, u32>,
    /// The name and offset of each log in the backlog, by number.
    logs: BTreeMap<u32, (String, u32)>,
    changed: BTreeSet<u32>,
    /// How many pointers this pass has come to.
    seen: u64,
}

impl Progress {
    pub fn read(channel: &FileChannel) -> Result<Self, Error> {
        let mut progress = Self::default();
        for Cursor { key, value, .. } in channel.cursors(OWNER)? {
            if key == QUEUE_KEY {
                progress.queue = value.json().ok_or(Error::Cursor(key))?;
            } else {
                progress.stored.insert(key.clone(), value.json().ok_or(Error::Cursor(key))?);
            }
        }
        Ok(progress)
    }

    pub fn has_finished(&self, store: &Store) -> bool {
        self.queue.finished == Some(fingerprint(store))
    }

    pub fn is_whole(&self) -> bool {
        !self.queue.left_behind
    }

    pub fn leave_behind(&mut self) {
        self.queue.left_behind = true;
    }

    /// Starts a pass over the backlog, and says whether it can have anything that is not copied.
    pub fn begin(&mut self, backlog: &Backlog) -> bool {
        let mut has_more = self.queue.finished.take().is_none();
        if self.queue.digest != backlog.digest {
            (self.queue.digest, self.queue.passed) = (backlog.digest, 0);
        }
        for (number, log) in &backlog.logs {
            let Some((first_write, _)) = log.write_orders else { continue };
            // A Flume that starts afresh uses the numbers again, but not the write orders.
            let name = format!("log-{number}@{first_write}");
            let offset = self.stored.get(&name).copied().unwrap_or(0);
            has_more |= offset < log.used_bytes;
            self.logs.insert(*number, (name, offset));
        }
        // The same pointers into other logs are other events.
        if self.logs.values().all(|(name, _)| !self.stored.contains_key(name)) {
            self.queue.passed = 0;
        }
        has_more
    }

    /// Counts the next pointer, and says whether its event is still to be copied.
    pub fn pass(&mut self, backlog: &Backlog, at: Pointer) -> bool {
        self.seen += 1;
        let is_counted = self.seen <= self.queue.passed;
        self.queue.passed = self.queue.passed.max(self.seen);
        let Some(((_, copied_below), log)) = self.logs.get_mut(&at.log).zip(backlog.logs.get(&at.log)) else {
            return !is_counted;
        };
        let is_new = !is_counted && at.offset >= *copied_below;
        *copied_below = at.offset.saturating_add(1).saturating_sub(log.disorder_bytes).max(*copied_below);
        self.changed.insert(at.log);
        is_new
    }

    pub fn finish(&mut self, store: &Store, backlog: &Backlog) {
        for (number, (_, copied_below)) in &mut self.logs {
            *copied_below = backlog.logs[number].used_bytes.max(*copied_below);
            self.changed.insert(*number);
        }
        // From here on the offsets say it all.
        self.queue = Queue { finished: Some(fingerprint(store)), passed: 0, ..self.queue };
    }

    /// The cursors to commit with the events passed so far.
    pub fn updates(&mut self) -> Vec<CursorUpdate> {
        let logs = std::mem::take(&mut self.changed).into_iter().map(|number| &self.logs[&number]);
        let offsets = logs.map(|(name, offset)| CursorUpdate::json(name, offset));
        offsets.chain([CursorUpdate::json(QUEUE_KEY, &self.queue)]).collect()
    }
}

/// Spares each start a replay of files that are as they were.
fn fingerprint(store: &Store) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for log in store.logs() {
        let modified = log.modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        hasher.update([log.number.into(), log.len, modified].map(u64::to_le_bytes).as_flattened());
    }
    hasher.finalize()
}
