//! The records that have been read and not yet delivered. Kafka keeps one offset for a partition,
//! so that offset moves only past an unbroken run of delivered records.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::event::Event;
use crate::kafka::TopicId;

/// A record on its way through a take.
pub(super) struct Record {
    /// Its place in the order of reading.
    arrival: u64,
    partition: i32,
    offset: i64,
    pub event: Event,
}

struct PartitionState {
    topic: TopicId,
    /// Records that arrived before this belong to an earlier assignment.
    first_arrival: u64,
    undelivered: BTreeSet<i64>,
    read_up_to: i64,
    committed: i64,
}

impl PartitionState {
    fn delivered_up_to(&self) -> i64 {
        self.undelivered.first().copied().unwrap_or(self.read_up_to)
    }
}

#[derive(Default)]
pub(super) struct Window {
    partitions: BTreeMap<i32, PartitionState>,
    /// Records of takes that rolled back, by arrival.
    returned: BTreeMap<u64, Record>,
    arrivals: u64,
    /// For each partition that was let go, the offsets that were delivered and never committed.
    uncommitted: BTreeMap<i32, (TopicId, Range<i64>)>,
}

impl Window {
    /// Where to start a partition, given the group's offset: after what this agent has since delivered.
    pub fn resume_at(&self, partition: i32, topic: TopicId, committed: i64) -> i64 {
        match self.uncommitted.get(&partition) {
            Some((its_topic, uncommitted))
                if its_topic.is_same_as(topic) && uncommitted.contains(&committed) =>
            {
                uncommitted.end
            }
            _ => committed,
        }
    }

    pub fn assign(&mut self, partition: i32, topic: TopicId, start: i64) {
        let state = PartitionState {
            topic,
            first_arrival: self.arrivals,
            undelivered: BTreeSet::new(),
            read_up_to: start,
            committed: start,
        };
        self.partitions.insert(partition, state);
    }

    /// The partition's next reader gets all that is undelivered.
    pub fn revoke(&mut self, partition: i32) {
        if let Some(state) = self.partitions.remove(&partition) {
            self.uncommitted.insert(partition, (state.topic, state.committed..state.delivered_up_to()));
        }
        self.returned.retain(|_, record| record.partition != partition);
    }

    /// Notes a record that a take is about to get.
    pub fn admit(&mut self, partition: i32, offset: i64, event: Event) -> Record {
        if let Some(state) = self.partitions.get_mut(&partition) {
            state.undelivered.insert(offset);
            state.read_up_to = offset + 1;
        }
        self.arrivals += 1;
        Record { arrival: self.arrivals - 1, partition, offset, event }
    }

    /// Notes that the offsets before this one hold no more records.
    pub fn skip_to(&mut self, partition: i32, offset: i64) {
        if let Some(state) = self.partitions.get_mut(&partition) {
            state.read_up_to = offset;
        }
    }

    pub fn take_returned(&mut self) -> Option<Record> {
        self.returned.pop_first().map(|(_, record)| record)
    }

    fn state(&mut self, record: &Record) -> Option<&mut PartitionState> {
        self.partitions.get_mut(&record.partition).filter(|state| record.arrival >= state.first_arrival)
    }

    pub fn deliver(&mut self, record: &Record) {
        if let Some(state) = self.state(record) {
            state.undelivered.remove(&record.offset);
        }
    }

    pub fn roll_back(&mut self, record: Record) {
        if self.state(&record).is_some() {
            self.returned.insert(record.arrival, record);
        }
    }

    /// Whether all that was read has been delivered.
    pub fn is_empty(&self) -> bool {
        self.partitions.values().all(|state| state.undelivered.is_empty())
    }

    /// Whether an open take holds a record.
    pub fn is_busy(&self) -> bool {
        self.partitions.values().map(|state| state.undelivered.len()).sum::<usize>() > self.returned.len()
    }

    /// Each partition, with the offset before which all has been delivered.
    pub fn delivered(&self) -> BTreeMap<i32, i64> {
        self.partitions.iter().map(|(partition, state)| (*partition, state.delivered_up_to())).collect()
    }

    /// Each partition whose offset has moved since it was committed.
    pub fn due(&self) -> impl Iterator<Item = (i32, i64)> {
        let moved = self.partitions.iter().filter(|(_, state)| state.delivered_up_to() != state.committed);
        moved.map(|(partition, state)| (*partition, state.delivered_up_to()))
    }

    /// Notes that all that was due has been committed.
    pub fn committed(&mut self) {
        self.partitions.values_mut().for_each(|state| state.committed = state.delivered_up_to());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(window: &mut Window, offset: i64) -> Record {
        window.admit(0, offset, Event::default())
    }

    #[test]
    fn the_offset_waits_for_the_oldest_undelivered_record() {
        let mut window = Window::default();
        window.assign(0, TopicId(1), 5);
        let [first, second] = [5, 9].map(|offset| read(&mut window, offset));
        window.deliver(&second);
        window.roll_back(first);
        assert_eq!((window.due().count(), window.is_busy()), (0, false));
        let again = window.take_returned().unwrap();
        assert!(window.is_busy());
        window.deliver(&again);
        assert_eq!(Vec::from_iter(window.due()), [(0, 10)]);
    }

    #[test]
    fn only_what_was_delivered_of_the_same_topic_is_skipped() {
        let mut window = Window::default();
        window.assign(0, TopicId(1), 5);
        let [first, second, _open] = [5, 6, 7].map(|offset| read(&mut window, offset));
        [first, second].iter().for_each(|record| window.deliver(record));
        window.revoke(0);
        assert_eq!([4, 5, 6, 9].map(|committed| window.resume_at(0, TopicId(1), committed)), [4, 7, 7, 9]);
        assert_eq!([0, 2].map(|id| window.resume_at(0, TopicId(id), 5)), [5, 5]);
    }

    #[test]
    fn a_take_from_before_a_rebalance_changes_nothing() {
        let mut window = Window::default();
        window.assign(0, TopicId(1), 0);
        let [delivered, rolled_back] = [0, 1].map(|offset| read(&mut window, offset));
        window.revoke(0);
        window.assign(0, TopicId(1), 0);
        let _read_again = read(&mut window, 0);
        window.deliver(&delivered);
        window.roll_back(rolled_back);
        assert!(window.due().next().is_none() && window.take_returned().is_none());
    }
}
