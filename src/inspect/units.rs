//! Times, counts and sets of sequence numbers, as reports show them.

use std::fmt;
use std::ops::Range;
use std::time::SystemTime;

use serde::{Deserialize, Serialize, Serializer};

use crate::plural::count;

/// A time that displays and serializes as RFC 3339, in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub SystemTime);

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", jiff::Timestamp::try_from(self.0).unwrap_or(jiff::Timestamp::MAX))
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A set of sequence numbers. It displays as `3,7-9`, and serializes as `[[3,3],[7,9]]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Numbers(Vec<(u64, u64)>);

impl Numbers {
    /// Adds a run of numbers.
    pub fn insert(&mut self, run: Range<u64>) {
        if run.is_empty() {
            return;
        }
        let from = self.0.partition_point(|(_, last)| last.saturating_add(1) < run.start);
        let to = self.0.partition_point(|(first, _)| *first <= run.end).max(from);
        let joined = self.0[from..to]
            .iter()
            .fold((run.start, run.end - 1), |(first, last), other| (first.min(other.0), last.max(other.1)));
        self.0.splice(from..to, [joined]);
    }

    pub(super) fn remove(&mut self, run: Range<u64>) {
        if self.overlaps(run.clone()) {
            let around =
                |own: Range<u64>| [own.start..own.end.min(run.start), own.start.max(run.end)..own.end];
            *self = self.runs().flat_map(around).collect();
        }
    }

    /// Whether it has this number.
    pub fn contains(&self, number: u64) -> bool {
        self.overlaps(number..number.saturating_add(1))
    }

    /// Whether it has any number of the run.
    pub fn overlaps(&self, run: Range<u64>) -> bool {
        let index = self.0.partition_point(|(_, last)| *last < run.start);
        !run.is_empty() && self.0.get(index).is_some_and(|(first, _)| *first < run.end)
    }

    /// Its unbroken runs, in order.
    pub fn runs(&self) -> impl ExactSizeIterator<Item = Range<u64>> {
        self.0.iter().map(|(first, last)| *first..last.saturating_add(1))
    }

    /// How many numbers it has.
    pub fn len(&self) -> u64 {
        self.runs().map(|run| run.end.saturating_sub(run.start)).fold(0, u64::saturating_add)
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<Range<u64>> for Numbers {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(runs: I) -> Self {
        let mut numbers = Self::default();
        runs.into_iter().for_each(|run| numbers.insert(run));
        numbers
    }
}

impl From<Range<u64>> for Numbers {
    fn from(run: Range<u64>) -> Self {
        std::iter::once(run).collect()
    }
}

impl fmt::Display for Numbers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        for (index, (first, last)) in self.0.iter().take(SHOWN).enumerate() {
            write!(f, "{}{first}", if index == 0 { "" } else { "," })?;
            if last > first {
                write!(f, "-{last}")?;
            }
        }
        match self.0.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, " and {}", count(more as u64, "more run")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_join_where_they_touch() {
        let mut numbers: Numbers = [7..9, 3..4, 20..22, 9..10].into_iter().collect();
        assert_eq!((numbers.to_string(), numbers.len()), ("3,7-9,20-21".into(), 6));
        assert_eq!(
            [2, 3, 4, 9, 10].map(|number| numbers.contains(number)),
            [false, true, false, true, false]
        );
        numbers.insert(4..20);
        assert_eq!(numbers.to_string(), "3-21");
        [3..5, 9..10, 21..30].into_iter().for_each(|run| numbers.remove(run));
        assert_eq!(numbers.to_string(), "5-8,10-20");
    }
}
