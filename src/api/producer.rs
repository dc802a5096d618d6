//! Puts that are conditional on a producer's ids, so that a retry queues nothing twice.

use std::ops::Range;

/// The ids that a producer gave to the events of one put. It must never give an id to two different events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProducerIds {
    producer: String,
    /// In order, with a gap between each and the next.
    ranges: Vec<Range<u64>>,
    /// Of the event with the highest id, or 0. It shows a producer that has given that id to another event too.
    pub(crate) checksum: u32,
}

impl ProducerIds {
    /// The ids in one range.
    pub fn new(producer: impl Into<String>, ids: Range<u64>) -> Self {
        Self::from_ranges(producer, [ids])
    }

    /// The ids in `ranges`, which may come in any order and overlap.
    pub fn from_ranges(producer: impl Into<String>, ranges: impl IntoIterator<Item = Range<u64>>) -> Self {
        let mut ranges = Vec::from_iter(ranges.into_iter().filter(|range| !range.is_empty()));
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, last| {
            let is_joined = next.start <= last.end;
            if is_joined {
                last.end = last.end.max(next.end);
            }
            is_joined
        });
        Self { producer: producer.into(), ranges, checksum: 0 }
    }

    /// The producer's name.
    pub fn producer(&self) -> &str {
        &self.producer
    }

    /// The ids, in order, as the fewest ranges.
    pub fn ranges(&self) -> &[Range<u64>] {
        &self.ranges
    }

    pub(crate) fn highest(&self) -> Option<u64> {
        Some(self.ranges.last()?.end - 1)
    }

    /// Whether `id` is one of them.
    pub fn contains(&self, id: u64) -> bool {
        self.ranges.get(self.ranges.partition_point(|range| range.end <= id)).is_some_and(|it| it.start <= id)
    }

    /// Those that `other` lacks.
    pub(crate) fn without(&self, other: &Self) -> Self {
        let mut ranges = self.ranges.clone();
        for gone in &other.ranges {
            let first = ranges.partition_point(|range| range.end <= gone.start);
            let touched = first..ranges.partition_point(|range| range.start < gone.end);
            let rests =
                ranges[touched.clone()].iter().flat_map(|it| [it.start..gone.start, gone.end..it.end]);
            ranges.splice(touched, Vec::from_iter(rests.filter(|range| !range.is_empty())));
        }
        Self { producer: self.producer.clone(), ranges, ..*self }
    }
}

/// What became of a put that was conditional on [`ProducerIds`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "after an overlap, the new events have yet to be put"]
pub enum PutOutcome {
    /// The channel knew none of the ids, so it has put the events and cursors.
    Stored,
    /// It knew all of them, and has put nothing.
    Duplicate,
    /// It knew some of them, and has put nothing. Put the other events again, with these ids.
    Overlap {
        /// The ids that it did not know.
        new: ProducerIds,
    },
}
