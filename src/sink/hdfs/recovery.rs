//! Finishing the files that a crash or a failure left in use.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::parallel::try_each;
use super::record::Record;
use super::settings::Plan;
use super::store::{Reclaimed, Store};
use crate::api::{ComponentError, Cursor};

const FIRST_WAIT: Duration = Duration::from_secs(1);

struct Orphan {
    record: Record,
    /// The record may be out of date, so nothing may be cut.
    suspect: bool,
    next_try: Instant,
    wait: Duration,
    is_finished: bool,
}

pub(super) struct Recovery {
    orphans: BTreeMap<String, Orphan>,
}

impl Recovery {
    /// The last cursor of each file counts.
    pub fn from_cursors<'a>(cursors: impl Iterator<Item = &'a Cursor>) -> Result<Self, ComponentError> {
        let mut recovery = Self { orphans: BTreeMap::new() };
        for cursor in cursors {
            if let Some(record) = Record::from_cursor(cursor)? {
                recovery.insert(record, cursor.suspect, Instant::now());
            }
        }
        Ok(recovery)
    }

    /// Takes over a file that could not be finished just now.
    pub fn add(&mut self, record: Record) {
        self.insert(record, false, Instant::now() + FIRST_WAIT);
    }

    fn insert(&mut self, record: Record, suspect: bool, next_try: Instant) {
        let orphan = Orphan { record, suspect, next_try, wait: FIRST_WAIT, is_finished: false };
        self.orphans.insert(orphan.record.key.clone(), orphan);
    }

    pub fn make_due(&mut self) {
        self.orphans.values_mut().for_each(|orphan| orphan.next_try = Instant::now());
    }

    pub fn pending(&self) -> impl Iterator<Item = &Record> {
        self.orphans.values().map(|orphan| &orphan.record)
    }

    /// Tries the files that are due, and returns the records that are no longer needed.
    pub fn run(&mut self, store: &dyn Store, plan: &Plan) -> Vec<Record> {
        let now = Instant::now();
        let mut due: Vec<_> = self.orphans.values_mut().filter(|orphan| orphan.next_try <= now).collect();
        // A failure ends the round, so those that have failed most go last.
        due.sort_by_key(|orphan| orphan.wait);
        let tried = try_each(due, plan.threads, |orphan| {
            let finished = finish(&orphan.record, orphan.suspect, store);
            orphan.next_try = Instant::now() + orphan.wait;
            orphan.wait = (orphan.wait * 2).min(plan.retry_interval).max(FIRST_WAIT);
            finished.map(|finished| orphan.is_finished = finished)
        });
        if let Err(error) = tried {
            log::warn!("{error}; the file will be finished later");
        }
        self.orphans.extract_if(.., |_, orphan| orphan.is_finished).map(|(_, orphan)| orphan.record).collect()
    }
}

/// Cuts the file to its committed events and gives it its final name. False while its lease is being recovered.
fn finish(record: &Record, suspect: bool, store: &dyn Store) -> Result<bool, ComponentError> {
    let Record { root, in_use, length: committed, trailer, .. } = record;
    if root != store.root() {
        log::warn!(
            "{root}{in_use} is on a file system that the sink no longer writes to, and stays as it is; \
             its first {committed} bytes are delivered events, so rename it by hand"
        );
        return Ok(true);
    }
    let holds_nothing = *committed == 0 && !suspect;
    let length = match store.reclaim(in_use)? {
        Reclaimed::Missing => return Ok(true),
        // The recovery of a block that no DataNode has received may never end.
        Reclaimed::NotYet if holds_nothing => 0,
        Reclaimed::NotYet => return Ok(false),
        Reclaimed::Closed { length } => length,
    };
    if length < *committed {
        log::error!("{root}{in_use} has {length} bytes where {committed} were synced: events have been lost");
    }
    if length == 0 || holds_nothing {
        store.remove(in_use)?;
        return Ok(true);
    }
    if suspect {
        log::warn!(
            "{root}{in_use} is kept whole, since its record may be damaged; its end may be repeated or torn"
        );
    } else if length > *committed || (length == *committed && !trailer.is_empty()) {
        store.cut(record)?;
    }
    record.publish(store)?;
    log::info!("recovered {root}{in_use}");
    Ok(true)
}
