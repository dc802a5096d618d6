//! The events that a channel holds in memory, and who has taken which.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use crate::api::ChannelStats;
use crate::event::{Batch, EventRef};

/// A block takes no more events once it is this large.
const BLOCK_BYTES: usize = 64 << 10;
/// Nor once it is this old, so that its age can stand for theirs.
const BLOCK_AGE: Duration = Duration::from_secs(1);

/// Names a take transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Holder(u64);

/// Events are numbered as they come, and stay in their blocks until a take of them commits.
#[derive(Default)]
pub(crate) struct Queue {
    blocks: VecDeque<Block>,
    /// Every event that is still here, in order.
    spans: VecDeque<Span>,
    spare: Batch,
    end: u64,
    holders: u64,
    events: u64,
    bytes: u64,
}

struct Block {
    first: u64,
    events: Batch,
    live: usize,
    put_at: SystemTime,
}

struct Span {
    numbers: Range<u64>,
    holder: Option<Holder>,
}

impl Queue {
    pub(crate) fn events(&self) -> u64 {
        self.events
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn stats(&self) -> ChannelStats {
        let oldest = self.blocks.front().map(|block| block.put_at);
        ChannelStats { events: self.events, bytes: Some(self.bytes), oldest, ..ChannelStats::default() }
    }

    /// The number that the next event will get.
    pub(crate) fn end(&self) -> u64 {
        self.end
    }

    /// All events with lower numbers have left.
    pub(crate) fn low_water(&self) -> u64 {
        self.spans.front().map_or(self.end, |span| span.numbers.start)
    }

    /// Every event, held or not, in order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = EventRef<'_>> {
        self.spans.iter().flat_map(|span| self.among(span.numbers.clone()))
    }

    /// The holder's events, in the queue's order, which need not be the order in which it took them.
    pub(crate) fn held_by(&self, holder: Option<Holder>) -> impl Iterator<Item = EventRef<'_>> {
        let held = self.spans.iter().filter(move |span| holder.is_some() && span.holder == holder);
        held.flat_map(|span| self.among(span.numbers.clone()))
    }

    /// Who holds the events, in order, and how many in a row.
    pub(crate) fn runs(&self) -> impl Iterator<Item = (Option<Holder>, usize)> {
        self.spans.iter().map(|span| (span.holder, (span.numbers.end - span.numbers.start) as usize))
    }

    pub(crate) fn is_held_by(&self, holder: Holder) -> bool {
        self.spans.iter().any(|span| span.holder == Some(holder))
    }

    /// Removes every event. The numbering of events and holders goes on.
    pub(crate) fn clear(&mut self) {
        *self = Self { end: self.end, holders: self.holders, ..Self::default() };
    }

    pub(crate) fn new_holder(&mut self) -> Holder {
        self.holders += 1;
        Holder(self.holders)
    }

    pub(crate) fn push(&mut self, batch: &Batch) {
        let (start, now) = (self.end, SystemTime::now());
        let is_fresh = |block: &Block| now.duration_since(block.put_at).is_ok_and(|age| age < BLOCK_AGE);
        let mut appendable = self.blocks.back().is_some_and(|block| block.end() == start && is_fresh(block));
        for event in batch.iter() {
            match self.blocks.back_mut() {
                Some(block) if appendable && block.events.size() + event.size() <= BLOCK_BYTES => {
                    block.events.push(event);
                    block.live += 1;
                }
                _ => {
                    let mut events = std::mem::take(&mut self.spare);
                    events.push(event);
                    self.blocks.push_back(Block { first: self.end, events, live: 1, put_at: now });
                    appendable = true;
                }
            }
            self.end += 1;
        }
        self.events += batch.len() as u64;
        self.bytes += batch.size() as u64;
        match self.spans.back_mut() {
            _ if batch.is_empty() => {}
            Some(span) if span.holder.is_none() && span.numbers.end == start => span.numbers.end = self.end,
            _ => self.spans.push_back(Span { numbers: start..self.end, holder: None }),
        }
    }

    /// Gives `holder` the oldest events that nobody holds, copies them to `out`, and returns the count.
    pub(crate) fn take(
        &mut self,
        holder: Holder,
        max_events: usize,
        max_bytes: usize,
        out: &mut Batch,
    ) -> usize {
        let before = out.len();
        let full = (before.saturating_add(max_events), out.size().saturating_add(max_bytes.max(1)));
        let mut index = 0;
        while let Some(skipped) = self.spans.range(index..).position(|span| span.holder.is_none()) {
            index += skipped;
            let numbers = self.spans[index].numbers.clone();
            let split = numbers.start + self.copy(numbers.clone(), full, out);
            if split == numbers.start {
                break;
            }
            self.spans[index] = Span { numbers: numbers.start..split, holder: Some(holder) };
            if split < numbers.end {
                self.spans.insert(index + 1, Span { numbers: split..numbers.end, holder: None });
            }
        }
        out.len() - before
    }

    /// Lets others take the holder's events.
    pub(crate) fn roll_back(&mut self, holder: Holder) {
        self.spans.iter_mut().filter(|span| span.holder == Some(holder)).for_each(|span| span.holder = None);
    }

    /// Removes the holder's events.
    pub(crate) fn commit(&mut self, holder: Holder) {
        while let Some(index) = self.spans.iter().position(|span| span.holder == Some(holder)) {
            let numbers = self.spans[index].numbers.clone();
            self.spans.remove(index);
            self.free(numbers);
        }
    }

    /// Copies events until `out` has reached `full`'s count or size, and returns how many.
    fn copy(&self, numbers: Range<u64>, full: (usize, usize), out: &mut Batch) -> u64 {
        let before = out.len();
        for event in self.among(numbers) {
            if out.len() >= full.0 || out.size() >= full.1 {
                break;
            }
            out.push(event);
        }
        (out.len() - before) as u64
    }

    fn among(&self, numbers: Range<u64>) -> impl Iterator<Item = EventRef<'_>> {
        let (blocks, end) = (self.blocks.range(self.block_of(numbers.start)..), numbers.end);
        blocks.take_while(move |block| block.first < end).flat_map(move |block| block.among(&numbers))
    }

    fn free(&mut self, numbers: Range<u64>) {
        let mut index = self.block_of(numbers.start);
        while let Some(block) = self.blocks.get_mut(index).filter(|block| block.first < numbers.end) {
            let (count, bytes) = block.among(&numbers).fold((0, 0), |sum, e| (sum.0 + 1, sum.1 + e.size()));
            block.live -= count;
            self.events -= count as u64;
            self.bytes -= bytes as u64;
            if block.live > 0 {
                index += 1;
            } else if let Some(block) = self.blocks.remove(index).filter(|b| b.events.size() <= BLOCK_BYTES) {
                self.spare = block.events;
                self.spare.clear();
            }
        }
    }

    fn block_of(&self, number: u64) -> usize {
        self.blocks.partition_point(|block| block.end() <= number)
    }
}

impl Block {
    fn end(&self) -> u64 {
        self.first + self.events.len() as u64
    }

    fn among(&self, numbers: &Range<u64>) -> impl Iterator<Item = EventRef<'_>> + use<'_> {
        let numbers = numbers.start.max(self.first)..numbers.end.min(self.end());
        numbers.filter_map(|number| self.events.get((number - self.first) as usize))
    }
}
