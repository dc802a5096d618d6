//! Finishing the files that a crash or a failure left in use.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::parallel::try_each;
use super::record::Record;
use super::settings::Plan;
use super::store::{Reclaimed, Store};
use crate::api::{ComponentError, Cursor, Environment};
use crate::sink::files::{Intent, length_to_keep};

const FIRST_WAIT: Duration = Duration::from_secs(1);

struct Orphan {
    record: Record,
    /// The write that was under way, which is all that may be cut.
    intent: Option<Intent>,
    /// This process planned the file and never synced a byte of it, so no take can have committed for it.
    is_unsynced: bool,
    next_try: Instant,
    wait: Duration,
    is_finished: bool,
}

pub(super) struct Recovery {
    orphans: BTreeMap<String, Orphan>,
}

impl Recovery {
    /// The channel's word counts where it has one, since its cursors commit with its takes.
    /// `unsynced` has the keys of files of which this process synced nothing, and is left with those to finish.
    pub fn load(
        channel: Vec<Cursor>,
        journal: Vec<Cursor>,
        unsynced: &mut BTreeSet<String>,
    ) -> Result<Self, ComponentError> {
        let mut recovery = Self { orphans: BTreeMap::new() };
        for (cursors, is_queued) in [(journal, false), (channel, true)] {
            for (cursor, mut intent) in Intent::pair_up(cursors)? {
                let Some(record) = Record::from_cursor(&cursor)? else { continue };
                intent.iter_mut().for_each(|intent| intent.is_queued = is_queued);
                let orphan =
                    Orphan { intent, is_unsynced: unsynced.contains(&record.key), ..Orphan::new(record) };
                recovery.orphans.insert(orphan.record.key.clone(), orphan);
            }
        }
        unsynced.retain(|key| recovery.orphans.contains_key(key));
        Ok(recovery)
    }

    /// Takes over a file that could not be finished just now.
    pub fn add(&mut self, record: Record) {
        let orphan = Orphan { next_try: Instant::now() + FIRST_WAIT, ..Orphan::new(record) };
        self.orphans.insert(orphan.record.key.clone(), orphan);
    }

    pub fn make_due(&mut self) {
        self.orphans.values_mut().for_each(|orphan| orphan.next_try = Instant::now());
    }

    pub fn pending(&self) -> impl Iterator<Item = &Record> {
        self.orphans.values().map(|orphan| &orphan.record)
    }

    /// Tries the files that are due, and returns the records that are no longer needed.
    pub fn run(&mut self, store: &dyn Store, plan: &Plan, env: &Environment, threads: usize) -> Vec<Record> {
        let now = Instant::now();
        let mut due: Vec<_> = self.orphans.values_mut().filter(|orphan| orphan.next_try <= now).collect();
        // A failure ends the round, so those that have failed most go last.
        due.sort_by_key(|orphan| orphan.wait);
        let tried = try_each(due, threads, |orphan| {
            let finished = orphan.finish(store, env);
            orphan.next_try = Instant::now() + orphan.wait;
            orphan.wait = (orphan.wait * 2).min(plan.retry_interval).max(FIRST_WAIT);
            match &finished {
                Ok(_) => env.stalls.clear(&orphan.record.key),
                Err(error) => env.stalls.report(&orphan.record.key, format!("a file stays in use: {error}")),
            };
            finished.map(|finished| orphan.is_finished = finished)
        });
        if let Err(error) = tried {
            log::warn!("{error}; the file will be finished later");
        }
        self.orphans.extract_if(.., |_, orphan| orphan.is_finished).map(|(_, orphan)| orphan.record).collect()
    }
}

impl Orphan {
    fn new(record: Record) -> Self {
        let next_try = Instant::now();
        Self { record, intent: None, is_unsynced: false, next_try, wait: FIRST_WAIT, is_finished: false }
    }

    /// Cuts off what will be written again, and gives the file its final name. False while its lease is being
    /// recovered.
    fn finish(&self, store: &dyn Store, env: &Environment) -> Result<bool, ComponentError> {
        let Record { root, in_use, length: committed, .. } = &self.record;
        if root != store.root() {
            log::warn!(
                "{root}{in_use} is on a file system that the sink no longer writes to, and stays as it is; \
                 at least its first {committed} bytes are delivered events, so rename it by hand"
            );
            return Ok(true);
        }
        let length = match store.reclaim(in_use)? {
            Reclaimed::Missing => return Ok(true),
            // The recovery of a block that no DataNode has received may never end.
            Reclaimed::NotYet if self.is_unsynced => return store.remove(in_use).map(|()| true),
            Reclaimed::NotYet => return Ok(false),
            Reclaimed::Closed { length } => length,
        };
        if self.cut(store, length)? == 0 {
            store.remove(in_use)?;
        } else {
            self.record.publish(store)?;
            log::info!("recovered {root}{in_use}");
        }
        if length < *committed {
            log::error!(
                "{root}{in_use} had {length} bytes where {committed} were synced: events have been lost"
            );
            env.counters.lost_bytes("output_truncated").add(committed - length);
        }
        Ok(true)
    }

    /// Leaves the file with all that must be kept and one trailer. Returns how much was to be kept.
    fn cut(&self, store: &dyn Store, length: u64) -> Result<u64, ComponentError> {
        let Record { root, in_use, length: committed, trailer, .. } = &self.record;
        let read = |buffer: &mut [u8], offset| store.read(in_use, buffer, offset);
        let mut end = vec![0; length.min(trailer.len() as u64) as usize];
        if !end.is_empty() {
            let offset = length - end.len() as u64;
            read(&mut end, offset)?;
        }
        // The trailer holds no event, and may have been written with no intent.
        let tail = length
            .checked_sub(*committed)
            .and_then(|excess| end.get(end.len().checked_sub(excess as usize)?..));
        let kept = match tail {
            Some(tail) if trailer.starts_with(tail) => *committed,
            _ => length_to_keep(
                format_args!("{root}{in_use}"),
                *committed,
                length,
                self.intent.as_ref(),
                read,
            )?,
        };
        // Bytes that are kept past the committed length may be those of a file that was finished since.
        let is_whole = end == *trailer && (kept > *committed || kept + trailer.len() as u64 == length);
        if kept > 0 && !is_whole {
            store.cut(&self.record, kept)?;
        } else if kept > 0 {
            // The last run may have died between a write or a cut and its sync.
            store.sync(in_use)?;
        }
        Ok(kept)
    }
}
