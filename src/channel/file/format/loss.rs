//! What the channel remembers of damage.

use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::time::SystemTime;

/// What was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LossCause {
    /// Bytes that had been synced fail their checks.
    Damage,
    /// The disk would not read some blocks, however often it was asked.
    Unreadable,
    /// A segment is gone, or shorter than it was made.
    Missing,
    /// The last writes before a crash were incomplete. That is normal after a power cut, and those
    /// writes were never acknowledged; but damage to the last acknowledged ones looks the same.
    DiscardedTail,
    /// The events are intact, and a repair has given up the key that encrypts them.
    LostKey,
}

/// One finding, and the events that it cost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    /// When it was found.
    pub time: SystemTime,
    /// What was found.
    pub cause: LossCause,
    /// The segments affected.
    pub segments: RangeInclusive<u64>,
    /// Where it starts in the first of them.
    pub offset: u64,
    /// The numbers of the events that were stepped over. Empty if there were none, or none that are known.
    pub events: Range<u64>,
}

impl Loss {
    /// Whether it is a torn tail, which a crash explains, and not damage.
    pub(crate) fn is_tail(&self) -> bool {
        self.cause == LossCause::DiscardedTail
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, last, offset) = (self.segments.start(), self.segments.end(), self.offset);
        match self.cause {
            LossCause::Damage => write!(f, "segment {first} is damaged at byte {offset}"),
            LossCause::Unreadable => write!(f, "segment {first} cannot be read at byte {offset}"),
            LossCause::Missing if offset == 0 => write!(f, "segment {first} is missing or empty"),
            LossCause::Missing => write!(f, "segment {first} is missing from byte {offset} on"),
            LossCause::LostKey => write!(f, "segment {first} needs a key that was given up"),
            LossCause::DiscardedTail => {
                write!(f, "segment {first} ends in an unfinished write at byte {offset}")
            }
        }?;
        if last > first {
            write!(f, ", and the trouble reaches segment {last}")?;
        }
        let fate = if self.is_tail() { "left out" } else { "lost" };
        match self.events.end.saturating_sub(self.events.start) {
            0 => Ok(()),
            1 => write!(f, ": event {} is {fate}", self.events.start),
            count => {
                write!(f, ": {count} events, {} to {}, are {fate}", self.events.start, self.events.end - 1)
            }
        }
    }
}
