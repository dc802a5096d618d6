//! What the log adds up to. Commits and replay change it through the same functions.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use super::lineage::Lineage;
use super::loss::Loss;
use super::queue::{Point, Span, Spans};
use super::retention::Retention;
use crate::api::{Cursor, CursorUpdate, CursorValue};
use crate::codec::Decoder;

/// Older findings are forgotten, though their events stay counted.
const REMEMBERED_LOSSES: usize = 256;
/// Its cursors say which findings are history. They are never encrypted, so that verifying needs no key.
pub(crate) const REPAIR_OWNER: &str = "repair";
/// A producer's ids are the cursor with this key, of an owner whose name starts like this.
pub(crate) const PRODUCER_KEY: &str = "ids";
pub(crate) const PRODUCER_PREFIX: &str = "producer:";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct State {
    pub channel_id: u64,
    /// The number that the next event will get.
    pub next_seq: u64,
    /// Bytes of headers and bodies ever put.
    pub volume: u64,
    /// The events that are put and not consumed.
    pub live: Spans,
    pub cursors: Cursors,
    pub losses: VecDeque<Loss>,
    pub lost_events: u64,
    /// The most bytes that lost ends of the log held, whose events could not be counted.
    pub lost_bytes: u64,
    /// The segments of the losses that are forgotten. Should one be put back, it is still not recycled.
    pub forgotten: Vec<RangeInclusive<u64>>,
    pub healed_blocks: u64,
    /// It and `retention` change only when the channel opens. It is empty in version 1.
    pub lineage: Lineage,
    pub retention: Retention,
    /// Whether the last record ended a clean stop.
    pub closed: bool,
    /// Where the channel was when it was last opened, so that a backlog is found after the settings change.
    pub checkpoint_dir: PathBuf,
    pub data_dirs: Vec<PathBuf>,
}

impl State {
    /// The place before which every event is consumed.
    pub fn low_water(&self) -> Point {
        let end = Point { seq: self.next_seq, volume: self.volume, ..Point::default() };
        self.live.first().map_or(end, |span| span.start)
    }

    /// Adds the events up to `next_seq`, which hold `bytes` and lie at `offsets` in `segment`.
    pub(crate) fn add_events(&mut self, next_seq: u64, bytes: u64, segment: u64, offsets: [u64; 2]) -> Span {
        let start = Point { seq: self.next_seq, volume: self.volume, segment, offset: offsets[0] };
        (self.next_seq, self.volume, self.closed) = (next_seq, self.volume + bytes, false);
        let span =
            Span { start, end: Point { seq: next_seq, volume: self.volume, segment, offset: offsets[1] } };
        self.live.push(span);
        span
    }

    pub(crate) fn remember(&mut self, loss: Loss) {
        if !loss.is_tail() {
            self.lost_events = self.lost_events.saturating_add(loss.events.end - loss.events.start);
        }
        // Replay notes damage before the reader comes to it and learns what it cost.
        self.losses.retain(|known| !(known.events.is_empty() && same_place(known, &loss)));
        self.losses.push_back(loss);
        let is_full = self.losses.len() > REMEMBERED_LOSSES;
        if let Some(oldest) = self.losses.pop_front_if(|_| is_full).filter(|loss| !loss.is_tail()) {
            self.forget(oldest.segments);
        }
    }

    fn forget(&mut self, segments: RangeInclusive<u64>) {
        self.forgotten.push(segments);
        self.forgotten.sort_by_key(|run| *run.start());
        // Past the limit the two oldest runs become one, which keeps more files and never fewer.
        let mut excess = self.forgotten.len().saturating_sub(REMEMBERED_LOSSES);
        self.forgotten.dedup_by(|next, last| {
            let joins = *next.start() <= last.end() + 1 || excess > 0;
            if joins {
                (*last, excess) = (*last.start()..=*last.end().max(next.end()), excess.saturating_sub(1));
            }
            joins
        });
    }

    /// Whether this finding adds nothing to those remembered.
    pub(crate) fn knows(&self, loss: &Loss) -> bool {
        loss.events.is_empty() && self.losses.iter().any(|known| same_place(known, loss))
    }
}

fn same_place(one: &Loss, other: &Loss) -> bool {
    // Damage can start where a discarded tail does, and must not pass for a write that never finished.
    (one.segments.start(), one.offset, one.is_tail())
        == (other.segments.start(), other.offset, other.is_tail())
}

/// Cursors by owner and key, each with whether it is suspect.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cursors {
    table: BTreeMap<(String, String), (CursorValue, bool)>,
    bytes: usize,
    /// The owners of the producers' cursors, by the number that each cursor starts with: the quietest is first.
    pub producers: BTreeSet<(u64, String)>,
}

impl Cursors {
    /// Whether an encrypted channel encrypts the owner's cursors.
    pub(super) fn is_secret(owner: &str) -> bool {
        owner != REPAIR_OWNER
    }

    /// Owner, key, value, and whether it is suspect.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str, &CursorValue, bool)> {
        self.table
            .iter()
            .map(|((owner, key), (value, suspect))| (owner.as_str(), key.as_str(), value, *suspect))
    }

    pub(crate) fn of(&self, owner: &str) -> Vec<Cursor> {
        let from_first = self.table.range((owner.to_owned(), String::new())..);
        from_first
            .take_while(|((other, _), _)| other == owner)
            .map(|((_, key), (value, suspect))| Cursor {
                key: key.clone(),
                value: value.clone(),
                suspect: *suspect,
            })
            .collect()
    }

    /// An upper bound for their size in a snapshot.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// What [`bytes`](Self::bytes) would be after the updates, at most.
    pub(crate) fn bytes_after<'u>(
        &self,
        updates: impl Iterator<Item = (&'u str, &'u CursorUpdate)>,
    ) -> usize {
        let growth = updates.map(|(owner, CursorUpdate { key, value })| {
            let size = |value| stored_bytes(owner.len() + key.len(), value);
            let old = self.table.get(&(owner.to_owned(), key.clone()));
            value
                .as_ref()
                .map_or(owner.len() + key.len(), size)
                .saturating_sub(old.map_or(0, |(value, _)| size(value)))
        });
        self.bytes + growth.sum::<usize>()
    }

    /// What [`bytes`](Self::bytes) would be after the updates, exactly.
    pub(super) fn exact_bytes_after<'u>(
        &self,
        updates: impl Iterator<Item = (&'u str, &'u CursorUpdate)>,
    ) -> usize {
        let mut last_values = BTreeMap::new();
        for (owner, update) in updates {
            last_values.insert((owner.to_owned(), update.key.clone()), update.value.as_ref());
        }
        last_values.into_iter().fold(self.bytes, |bytes, (name, value)| {
            let size = |value| stored_bytes(name.0.len() + name.1.len(), value);
            bytes + value.map_or(0, size) - self.table.get(&name).map_or(0, |(old, _)| size(old))
        })
    }

    pub(crate) fn insert(&mut self, owner: String, key: String, entry: Option<(CursorValue, bool)>) {
        let name_bytes = owner.len() + key.len();
        self.bytes += entry.as_ref().map_or(0, |(value, _)| stored_bytes(name_bytes, value));
        let producer = (key == PRODUCER_KEY && owner.starts_with(PRODUCER_PREFIX)).then(|| owner.clone());
        let rank = |entry: &Option<(CursorValue, bool)>| {
            Some((Decoder(&entry.as_ref()?.0.bytes).number().unwrap_or(0), producer.clone()?))
        };
        let new_rank = rank(&entry);
        let old = match entry {
            Some(entry) => self.table.insert((owner, key), entry),
            None => self.table.remove(&(owner, key)),
        };
        if let Some(old_rank) = rank(&old) {
            self.producers.remove(&old_rank);
        }
        self.producers.extend(new_rank);
        self.bytes -= old.map_or(0, |(value, _)| stored_bytes(name_bytes, &value));
    }

    pub(crate) fn suspect_all(&mut self) {
        self.table.values_mut().for_each(|(_, suspect)| *suspect = true);
    }

    pub(crate) fn update(&mut self, owner: String, update: CursorUpdate) {
        self.insert(owner, update.key, update.value.map(|value| (value, false)));
    }
}

fn stored_bytes(name_bytes: usize, value: &CursorValue) -> usize {
    const LENGTHS_AND_FLAGS: usize = 14;
    name_bytes + value.bytes.len() + LENGTHS_AND_FLAGS
}
