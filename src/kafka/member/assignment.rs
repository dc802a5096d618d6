//! How far a member has read each of its partitions, and what Kafka deleted before it got there.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::kafka::watcher::OffsetRange;
use crate::kafka::{Partition, TopicId};

pub(super) type Assignment = BTreeMap<Partition, ReadState>;

/// One assigned partition.
pub(super) struct ReadState {
    pub topic: TopicId,
    /// The offset after the last one read.
    pub next: i64,
    /// As last seen.
    pub range: Option<OffsetRange>,
    /// Since when the client has had nothing to give, although records wait.
    starved_since: Option<Instant>,
}

impl ReadState {
    pub fn new(topic: TopicId, next: i64) -> Self {
        Self { topic, next, range: None, starved_since: None }
    }

    /// Moves on to `offset`, and returns how many of the offsets passed over had been deleted from the
    /// partition's start. The others never held an event, or were compacted away for a newer one.
    pub fn skip_to(&mut self, offset: i64, oldest_at_fetch: Option<i64>) -> u64 {
        let oldest = oldest_at_fetch.max(self.range.map(|range| range.oldest)).unwrap_or(0);
        let deleted = u64::try_from(oldest.min(offset) - self.next).unwrap_or(0);
        (self.next, self.starved_since) = (offset, None);
        deleted
    }

    pub fn read(&mut self, offset: i64) {
        (self.next, self.starved_since) = (offset + 1, None);
    }

    pub fn is_behind(&self) -> bool {
        self.range.is_some_and(|range| range.end > self.next)
    }

    /// Notes that the client had nothing to give, and returns for how long that has left records waiting.
    pub fn starve(&mut self) -> Option<Duration> {
        let earlier = self.starved_since.filter(|_| self.is_behind());
        self.starved_since = earlier.or_else(|| self.is_behind().then(Instant::now));
        earlier.map(|since| since.elapsed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_part_of_a_gap_before_the_oldest_record_was_deleted() {
        for (offset, oldest, deleted) in
            [(11, Some(0), 0), (50, Some(50), 40), (50, Some(30), 20), (50, Some(90), 40)]
        {
            let mut reading = ReadState { topic: TopicId(1), next: 10, range: None, starved_since: None };
            assert_eq!(reading.skip_to(offset, oldest), deleted, "{offset} {oldest:?}");
        }
        let range = Some(OffsetRange { oldest: 30, end: 60 });
        assert_eq!(
            ReadState { topic: TopicId(1), next: 10, range, starved_since: None }.skip_to(30, None),
            20
        );
    }
}
