//! The ids that a sender gave to the events of a put, and which of them the channels have had.
//!
//! An id that a channel knows says that the event needs nothing more of that channel, even if it was filtered or
//! sent elsewhere. That holds only while events are divided among the channels in the same way, so the producer's
//! name has the division in it. Where even the same settings may divide them differently, only the channel that
//! commits last learns the ids, and they then say that the event needs nothing more at all.

use std::cell::Cell;
use std::ops::Range;

use super::Routing;
use super::required::RequiredChannels;
use crate::api::{ChannelError, EventId, ProducerIds};
use crate::event::Batch;

/// Each run of one incarnation's events takes a transaction. Those after this many are put without their ids.
const MAX_RUNS: usize = 64;

pub(super) struct SenderIds<'a> {
    batch: &'a Batch,
    ids: &'a [Option<EventId>],
    division: Option<u32>,
    is_stable: bool,
    /// The lanes whose channels remember ids.
    remembering: Vec<usize>,
    /// For each event, whether it is left out of any channel.
    is_duplicate: Vec<Cell<bool>>,
    /// Each run of one incarnation's events, and the highest id that a channel knew of it beforehand.
    runs: Vec<(Range<usize>, Option<EventId>)>,
}

/// The ids of one transaction.
pub(super) struct PartIds<'a> {
    put: &'a SenderIds<'a>,
    /// Those of all its events, whatever becomes of them.
    pub all: ProducerIds,
    /// For a lane and the index of one of its events, the place in the put of the event that it was made from.
    origin_of: &'a dyn Fn(usize, usize) -> usize,
    pub has_dead_letters: bool,
}

impl<'a> SenderIds<'a> {
    /// Finds the events that need nothing more, and waits until those are committed.
    pub fn look_up(
        batch: &'a Batch,
        ids: &'a [Option<EventId>],
        routing: &Routing,
        channels: &RequiredChannels,
    ) -> Result<Self, ChannelError> {
        let ids = &ids[..batch.len().min(ids.len())];
        // No range holds the highest number.
        let ids = &ids[..ids.iter().take_while(|id| id.is_none_or(|id| id.sequence < u64::MAX)).count()];
        let mut found = Self {
            batch,
            ids,
            division: routing.division(),
            is_stable: routing.is_stable_by_id(),
            remembering: Vec::new(),
            is_duplicate: vec![Cell::new(false); batch.len()],
            runs: Vec::new(),
        };
        let mut first = 0;
        for run in ids.chunk_by(|one, next| incarnation(*one) == incarnation(*next)).take(MAX_RUNS) {
            let events = first..first + run.len();
            first = events.end;
            if let Some(incarnation) = incarnation(run[0]) {
                let highest = found.look_up_run(incarnation, events.clone(), channels)?;
                found.runs.push((events, highest.map(|sequence| EventId { incarnation, sequence })));
            }
        }
        Ok(Self { ids: &ids[..first], ..found })
    }

    /// Returns the highest number that a channel knows of the incarnation. If this put has another event
    /// under that, it is one that the sender cannot have given out.
    fn look_up_run(
        &mut self,
        incarnation: u64,
        events: Range<usize>,
        channels: &RequiredChannels,
    ) -> Result<Option<u64>, ChannelError> {
        let (producer, mut known) = (self.producer(incarnation), Vec::new());
        self.remembering.clear();
        for (lane, channel) in channels.iter() {
            if let Some((ticket, ids)) = channel.known_ids(&producer)? {
                self.remembering.push(lane);
                known.push((channel, ticket, ids));
            }
        }
        let Some((.., furthest)) = known.iter().max_by_key(|(.., ids)| ids.highest()) else {
            return Ok(None);
        };
        let needed = if self.is_stable { channels.iter().count() } else { 1 };
        let (mut highest, mut has_duplicates) = (furthest.highest(), false);
        for index in events {
            let Some(id) = self.get(index).filter(|id| Some(id.sequence) <= furthest.highest()) else {
                continue;
            };
            if Some(id.sequence) == furthest.highest() && self.checksum(index) != furthest.checksum {
                highest = Some(EventId::NEVER_GIVEN);
            }
            if known.iter().filter(|(.., ids)| ids.contains(id.sequence)).count() >= needed {
                self.is_duplicate[index].set(true);
                has_duplicates = true;
            }
        }
        if has_duplicates {
            known.iter().try_for_each(|(channel, ticket, _)| channel.wait(*ticket))?;
        }
        Ok(highest)
    }

    fn checksum(&self, index: usize) -> u32 {
        let (event, mut hasher) = (self.batch.at(index), crc32fast::Hasher::new());
        [event.headers.encoded(), event.body].into_iter().for_each(|bytes| hasher.update(bytes));
        hasher.finalize()
    }

    fn producer(&self, incarnation: u64) -> String {
        match self.division {
            None => format!("{incarnation:016x}"),
            Some(division) => format!("{incarnation:016x}-{division:08x}"),
        }
    }

    pub fn get(&self, index: usize) -> Option<EventId> {
        *self.ids.get(index)?
    }

    pub fn is_duplicate(&self, index: usize) -> bool {
        self.is_duplicate[index].get()
    }

    pub fn duplicates(&self) -> usize {
        self.is_duplicate.iter().filter(|it| it.get()).count()
    }

    /// Whether all are new, and of one incarnation.
    pub fn fit_one_put(&self) -> bool {
        let first = incarnation(self.get(0));
        (0..self.is_duplicate.len())
            .all(|index| !self.is_duplicate(index) && incarnation(self.get(index)) == first)
    }

    /// What [`Intake::put_once`](crate::api::Intake::put_once) returns.
    pub fn known(&self) -> Vec<EventId> {
        let of_run = |(events, highest): &(Range<usize>, Option<EventId>)| {
            let duplicates = events.clone().filter(|index| self.is_duplicate(*index));
            let duplicate = duplicates.filter_map(|index| self.get(index)).max();
            [duplicate, duplicate.and(*highest)]
        };
        self.runs.iter().flat_map(of_run).flatten().collect()
    }

    /// The ids of the events at `origins`, which are all of one incarnation, unless none has any.
    pub fn part(
        &'a self,
        origins: impl Iterator<Item = usize> + Clone,
        origin_of: &'a dyn Fn(usize, usize) -> usize,
        has_dead_letters: bool,
    ) -> Option<PartIds<'a>> {
        let ids = origins.filter_map(|index| Some((self.get(index)?, index)));
        let (highest, index) = ids.clone().max()?;
        let ranges = ids.map(|(id, _)| id.sequence..id.sequence + 1);
        let mut all = ProducerIds::from_ranges(self.producer(highest.incarnation), ranges);
        all.checksum = self.checksum(index);
        Some(PartIds { put: self, all, origin_of, has_dead_letters })
    }
}

fn incarnation(id: Option<EventId>) -> Option<u64> {
    id.map(|id| id.incarnation)
}

impl PartIds<'_> {
    /// Whether the put into this lane is conditional on the ids.
    pub fn are_stored_in(&self, lane: usize, commits_last: bool) -> bool {
        self.put.remembering.contains(&lane) && (self.put.is_stable || commits_last)
    }

    /// Those of a lane's events whose ids are `new`. The others count as duplicates.
    pub fn keep_new(&self, lane: usize, events: &Batch, new: &ProducerIds) -> Batch {
        let is_new = |index: &usize| {
            let origin = (self.origin_of)(lane, *index);
            let is_new = self.put.get(origin).is_none_or(|id| new.contains(id.sequence));
            self.put.is_duplicate[origin].update(|was| was || !is_new);
            is_new
        };
        (0..events.len()).filter(is_new).map(|index| events.at(index)).collect()
    }
}
