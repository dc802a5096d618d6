//! The order in which files are read.
//!
//! Files go one after another through the main queue. An archive's size does not say how long it takes, so one that
//! proves long moves to a second queue, which takes turns with the first. Large archives wait for it there, in order.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

use super::open_file::OpenFile;
use crate::fs::Metadata;

/// How much an archive may unpack in the main queue.
const LONG_UNPACKED_BYTES: u64 = 16 << 20;
/// The packed size from which an archive does not overtake a long one.
const LARGE_PACKED_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct ReadQueue {
    pub current: Option<OpenFile>,
    /// With each file as it was listed.
    pub waiting: VecDeque<(PathBuf, Metadata)>,
}

impl ReadQueue {
    pub fn is_idle(&self) -> bool {
        self.current.is_none() && self.waiting.is_empty()
    }

    pub fn is_reading(&self, path: &Path) -> bool {
        self.current.as_ref().is_some_and(|file| file.path() == path)
    }
}

#[derive(Default)]
pub(super) struct ReadQueues {
    pub main: ReadQueue,
    pub long: ReadQueue,
    is_longs_turn: bool,
}

impl ReadQueues {
    /// Drops the long archives that have `left` their names, and queues the other files that are `due`, in order.
    pub fn update(&mut self, due: Vec<(PathBuf, Metadata)>, left: &HashSet<PathBuf>) {
        let long = &mut self.long;
        long.current.take_if(|file| left.contains(file.path()));
        long.waiting.retain(|(path, _)| !left.contains(path));
        let waiting: HashSet<_> = long.waiting.iter().map(|(path, _)| path).collect();
        let others = due.into_iter().filter(|(path, _)| !waiting.contains(path) && !long.is_reading(path));
        self.main.waiting.extend(others);
    }

    /// Gives the turn to the other queue, if that has work.
    pub fn alternate(&mut self) {
        self.is_longs_turn = !self.long.is_idle() && (!self.is_longs_turn || self.main.is_idle());
    }

    pub fn in_turn(&mut self) -> &mut ReadQueue {
        if self.is_longs_turn { &mut self.long } else { &mut self.main }
    }

    /// Keeps a file that has more to read. One that has to wait is closed, and goes on from its cursor.
    pub fn keep(&mut self, file: OpenFile) {
        let is_large = file.metadata.len >= LARGE_PACKED_BYTES;
        match file.unpacked().filter(|_| !self.is_longs_turn) {
            Some(LONG_UNPACKED_BYTES..) if self.long.is_idle() => self.long.current = Some(file),
            Some(unpacked) if unpacked >= LONG_UNPACKED_BYTES || is_large && !self.long.is_idle() => {
                self.long.waiting.push_back((file.path().to_owned(), file.metadata));
            }
            _ => self.in_turn().current = Some(file),
        }
    }
}
