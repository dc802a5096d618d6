//! Places in Flume's logs.

use std::collections::BTreeMap;
use std::fmt;

/// Where a record starts. Flume names an event by the pointer to its put.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pointer {
    /// The number in the log's name.
    pub log: u32,
    /// The offset in that log.
    pub offset: u32,
}

impl Pointer {
    pub(super) fn unpack(packed: u64) -> Self {
        Self { log: (packed >> 32) as u32, offset: packed as u32 }
    }
}

impl fmt::Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "log-{}:{}", self.log, self.offset)
    }
}

/// A set that takes about two bytes for each pointer.
#[derive(Debug, Default)]
pub(super) struct PointerSet {
    /// Sorted offsets within each 64 KiB of a log.
    pages: BTreeMap<(u32, u16), Vec<u16>>,
}

impl PointerSet {
    pub(super) fn insert(&mut self, pointer: Pointer) {
        let (page, within) = split(pointer);
        let offsets = self.pages.entry(page).or_default();
        if let Err(index) = offsets.binary_search(&within) {
            offsets.insert(index, within);
        }
    }

    pub(super) fn contains(&self, pointer: Pointer) -> bool {
        let (page, within) = split(pointer);
        self.pages.get(&page).is_some_and(|offsets| offsets.binary_search(&within).is_ok())
    }
}

fn split(pointer: Pointer) -> ((u32, u16), u16) {
    ((pointer.log, (pointer.offset >> 16) as u16), pointer.offset as u16)
}
