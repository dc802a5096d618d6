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

pub(super) struct SenderIds<'a> {
    ids: &'a [Option<EventId>],
    division: Option<u32>,
    is_stable: bool,
    /// The lanes whose channels remember ids.
    remembering: Vec<usize>,
    /// For each event, whether it is left out of any channel.
    is_duplicate: Vec<Cell<bool>>,
    /// The highest id that a channel knew beforehand, of the incarnation that put the latest event.
    highest_known: Option<EventId>,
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
        ids: &'a [Option<EventId>],
        events: usize,
        routing: &Routing,
        channels: &RequiredChannels,
    ) -> Result<Self, ChannelError> {
        let mut found = Self {
            ids: &ids[..events.min(ids.len())],
            division: routing.division(),
            is_stable: routing.is_stable_by_id(),
            remembering: Vec::new(),
            is_duplicate: vec![Cell::new(false); events],
            highest_known: None,
        };
        let latest = found.ids.iter().flatten().max_by_key(|id| id.sequence).map(|id| id.incarnation);
        let mut first = 0;
        for run in found.ids.chunk_by(|one, next| incarnation(*one) == incarnation(*next)) {
            if let Some(incarnation) = incarnation(run[0]) {
                let highest = found.look_up_run(incarnation, first..first + run.len(), channels)?;
                found.highest_known =
                    found.highest_known.max(highest.filter(|_| latest == Some(incarnation)));
            }
            first += run.len();
        }
        Ok(found)
    }

    /// Returns the highest id that a channel knows of the incarnation.
    fn look_up_run(
        &mut self,
        incarnation: u64,
        events: Range<usize>,
        channels: &RequiredChannels,
    ) -> Result<Option<EventId>, ChannelError> {
        let (producer, mut known) = (self.producer(incarnation), Vec::new());
        self.remembering.clear();
        for (lane, channel) in channels.iter() {
            if let Some((ticket, ids)) = channel.known_ids(&producer)? {
                self.remembering.push(lane);
                known.push((channel, ticket, ids));
            }
        }
        let needed = if self.is_stable { channels.iter().count().max(1) } else { 1 };
        let highest = known.iter().filter_map(|(.., ids)| Some(ids.ranges().last()?.end - 1)).max();
        let mut has_duplicates = false;
        for index in events {
            if let Some(id) = self.get(index).filter(|id| Some(id.sequence) <= highest)
                && known.iter().filter(|(.., ids)| ids.contains(id.sequence)).count() >= needed
            {
                self.is_duplicate[index].set(true);
                has_duplicates = true;
            }
        }
        if has_duplicates {
            known.iter().try_for_each(|(channel, ticket, _)| channel.wait(*ticket))?;
        }
        Ok(highest.map(|sequence| EventId { incarnation, sequence }))
    }

    fn producer(&self, incarnation: u64) -> String {
        match self.division {
            None => format!("{incarnation:016x}"),
            Some(division) => format!("{incarnation:016x}-{division:08x}"),
        }
    }

    pub fn get(&self, index: usize) -> Option<EventId> {
        // No range holds the highest number.
        self.ids.get(index)?.filter(|id| id.sequence < u64::MAX)
    }

    pub fn is_duplicate(&self, index: usize) -> bool {
        self.is_duplicate[index].get()
    }

    pub fn duplicates(&self) -> impl Iterator<Item = EventId> {
        (0..self.ids.len()).filter(|index| self.is_duplicate(*index)).filter_map(|index| self.get(index))
    }

    /// Whether all are new, and of one incarnation.
    pub fn fit_one_put(&self) -> bool {
        let first = incarnation(self.get(0));
        (0..self.is_duplicate.len())
            .all(|index| !self.is_duplicate(index) && incarnation(self.get(index)) == first)
    }

    /// What [`Intake::put_once`](crate::api::Intake::put_once) returns.
    pub fn highest_known(&self) -> Vec<EventId> {
        let duplicate = self.duplicates().max_by_key(|id| id.sequence);
        duplicate.into_iter().chain(duplicate.and(self.highest_known)).collect()
    }

    /// The ids of the events at `origins`, which are all of one incarnation, unless none has any.
    pub fn part(
        &'a self,
        origins: impl Iterator<Item = usize>,
        origin_of: &'a dyn Fn(usize, usize) -> usize,
        has_dead_letters: bool,
    ) -> Option<PartIds<'a>> {
        let mut ids = origins.filter_map(|index| self.get(index)).peekable();
        let producer = self.producer(ids.peek()?.incarnation);
        let all = ProducerIds::from_ranges(producer, ids.map(|id| id.sequence..id.sequence + 1));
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
