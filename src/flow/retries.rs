//! How far refused puts had got, so that a retry repeats nothing.
//!
//! A put can fail after it has committed its first parts, its dead letters, or some channels' shares. Those copies
//! were never acknowledged, so each may stand in for one later copy of the same event, and for only one: a claim
//! takes the record away. If the claim comes from another sender with the very same batch, the true retry is
//! committed in full. Either way, every channel gets at least as many copies as were acknowledged.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::ops::{BitAnd, BitOr, Range};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::required::Snapshot;
use crate::api::{Cursor, CursorUpdate};
use crate::event::{Batch, EventRef};

/// Past either limit the oldest put is forgotten, which can only repeat events.
const MAX_PUTS: usize = 10_000;
const MAX_EVENTS: usize = 2_000_000;
/// After this long without a retry, an equal batch is more likely to be new, and must get time stamps of its own.
const MAX_AGE: Duration = Duration::from_secs(600);

/// A set of places that an event has reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Places(u64);

impl Places {
    pub(super) const NONE: Self = Self(0);
    pub(super) const DEAD_LETTERS: Self = Self(1 << 62);
    /// Its part of the batch is complete.
    pub(super) const EVERYWHERE: Self = Self(1 << 63);
    pub(super) const LANES: Self = Self(Self::DEAD_LETTERS.0 - 1);

    /// Lanes past the 62nd are never known to have an event.
    pub(super) fn lane(index: usize) -> Self {
        Self(1 << index.min(63)) & Self::LANES
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        self & other != Self::NONE
    }
}

impl BitOr for Places {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Places {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

/// The places that each event of a put has reached. It stays empty while all goes well.
#[derive(Default)]
pub(super) struct Progress(Vec<Places>);

impl Progress {
    pub(super) fn of(&self, index: usize) -> Places {
        self.0.get(index).copied().unwrap_or_default()
    }

    pub(super) fn add(&mut self, index: usize, places: Places) {
        if places != Places::NONE {
            self.0.resize(self.0.len().max(index + 1), Places::NONE);
            self.0[index] = self.0[index] | places;
        }
    }

    pub(super) fn any_reached(&self, mut events: Range<usize>, places: Places) -> bool {
        !self.0.is_empty() && events.any(|index| self.of(index).overlaps(places))
    }

    /// How many events at the start need nothing more.
    pub(super) fn complete(&self) -> usize {
        self.0.iter().take_while(|places| places.overlaps(Places::EVERYWHERE)).count()
    }
}

/// A put as it came from the source, before interceptors changed it.
#[derive(Clone, Copy)]
pub(super) struct Attempt<'a> {
    pub(super) batch: &'a Batch,
    pub(super) cursors: &'a [CursorUpdate],
}

impl Attempt<'_> {
    fn stream(&self) -> Option<&str> {
        self.cursors.first().map(|cursor| cursor.key.as_str())
    }
}

/// A refused put.
pub(super) struct Record {
    /// Its first cursor.
    cursor: Option<CursorUpdate>,
    /// One for each event.
    hashes: Vec<u64>,
    progress: Progress,
    /// The channels that `progress` speaks of.
    pub(super) channels: Snapshot,
    refused: Instant,
}

impl Record {
    fn stream(&self) -> Option<&str> {
        self.cursor.as_ref().map(|cursor| cursor.key.as_str())
    }

    /// Takes its progress. Unless the channels are the same ones, only the dead letters still count.
    pub(super) fn take_progress(&mut self, channels_are_the_same: bool) -> Progress {
        if !channels_are_the_same {
            self.progress.0.iter_mut().for_each(|places| *places = *places & Places::DEAD_LETTERS);
        }
        std::mem::take(&mut self.progress)
    }
}

#[derive(Default)]
pub(super) struct Retries {
    /// The oldest first.
    records: Mutex<VecDeque<Record>>,
    /// Its key is random, so that no sender can make one batch pass for another.
    hasher: RandomState,
}

impl Retries {
    /// Takes the record of an earlier try of `attempt`.
    ///
    /// A sender's retry begins with the whole refused batch. A stream is read again from the same position,
    /// so its retry may also be shorter.
    pub(super) fn claim(&self, attempt: Attempt<'_>) -> Option<Record> {
        let (batch, stream) = (attempt.batch, attempt.stream());
        let mut records = self.records.lock();
        let expired = records.iter().take_while(|record| record.refused.elapsed() > MAX_AGE).count();
        records.drain(..expired);
        if records.is_empty() {
            return None;
        }
        for deleted in attempt.cursors.iter().filter(|cursor| cursor.value.is_none()) {
            records.retain(|record| record.stream() != Some(&deleted.key));
        }
        let (mut hashes, mut unhashed) = (Vec::new(), batch.iter().map(|event| self.hash(event, stream)));
        // Hashes no further than the first difference.
        let mut agrees = |record: &Record| {
            record.hashes.iter().take(batch.len()).enumerate().all(|(index, hash)| {
                hashes.extend(unhashed.by_ref().take(usize::from(index == hashes.len())));
                hashes[index] == *hash
            })
        };
        if stream.is_some() && !batch.is_empty() {
            let index = records.iter().position(|record| record.stream() == stream)?;
            return records.remove(index).filter(agrees);
        }
        let fits = |record: &Record| record.cursor.is_none() && record.hashes.len() <= batch.len();
        let earlier = records.iter().enumerate().filter(|(_, record)| fits(record) && agrees(record));
        let (index, _) = earlier.max_by_key(|(_, record)| record.hashes.len())?;
        records.remove(index)
    }

    /// Notes how far `attempt` has got. `earlier` is the record that it claimed.
    pub(super) fn remember(
        &self,
        attempt: Attempt<'_>,
        is_committed: bool,
        earlier: Option<Record>,
        mut progress: Progress,
        channels: impl FnOnce() -> Snapshot,
    ) {
        let (batch, stream) = (attempt.batch, attempt.stream());
        let mut hashes = earlier.map(|record| record.hashes).unwrap_or_default();
        if is_committed {
            // A shorter retry leaves the rest for the stream's next put.
            hashes.drain(..batch.len().min(hashes.len()));
            progress.0.drain(..batch.len().min(progress.0.len()));
        }
        if progress.0.iter().all(|places| *places == Places::NONE) {
            return;
        }
        if !is_committed {
            let known = hashes.len();
            hashes.extend(batch.iter().skip(known).map(|event| self.hash(event, stream)));
        }
        let (cursor, channels) = (attempt.cursors.first().cloned(), channels());
        let mut records = self.records.lock();
        let mut events = hashes.len() + records.iter().map(|record| record.hashes.len()).sum::<usize>();
        while (records.len() >= MAX_PUTS || events > MAX_EVENTS)
            && let Some(oldest) = records.pop_front()
        {
            events -= oldest.hashes.len();
        }
        records.push_back(Record { cursor, hashes, progress, channels, refused: Instant::now() });
    }

    /// Forgets the puts that `resumed` shows to have committed after all, since their events will not come again.
    pub(super) fn forget_committed(&self, resumed: &[Cursor]) {
        let is_stored = |update: &CursorUpdate| {
            resumed.iter().find(|cursor| cursor.key == update.key).map(|cursor| &cursor.value)
                == update.value.as_ref()
        };
        self.records.lock().retain(|record| !record.cursor.as_ref().is_some_and(is_stored));
    }

    /// A stream's headers are left out, since time stamps and file names in them change.
    fn hash(&self, event: EventRef<'_>, stream: Option<&str>) -> u64 {
        self.hasher.hash_one((event.body, stream.is_none().then(|| event.headers.encoded())))
    }
}
