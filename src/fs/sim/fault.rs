//! What can go wrong: operations that fail or lie, and harm to stored bytes.

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::io::Errno;

/// A kind of file operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// Opening an existing file.
    Open,
    /// Reading from a file.
    Read,
    /// Describing a file, listing a directory, or asking for the free space.
    Stat,
    /// Creating a file or directory.
    Create,
    /// Writing to a file.
    Write,
    /// Setting a file's length.
    SetLen,
    /// Syncing a file.
    Sync,
    /// Syncing a directory.
    SyncDir,
    /// Renaming; its path is the new name.
    Rename,
    /// Removing a file.
    Remove,
}

impl Op {
    /// Whether it can change what a crash leaves.
    pub fn changes(self) -> bool {
        !matches!(self, Self::Open | Self::Read | Self::Stat)
    }
}

/// An operation that is about to happen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operation<'a> {
    /// Its kind.
    pub op: Op,
    /// Its path; for an open file, the one that it was opened by.
    pub path: &'a Path,
    /// The bytes that a read or write covers; otherwise empty.
    pub bytes: Range<u64>,
}

impl fmt::Display for Operation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.op, self.path.display())?;
        if self.bytes.is_empty() { Ok(()) } else { write!(f, " {:?}", self.bytes) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Fail(Errno),
    Short,
    Ignore,
    /// Zeros in place of the bytes between these offsets.
    Blank(u64, u64),
    Panic,
}

/// A rule that makes operations of one kind go wrong: all of them, unless it is narrowed.
///
/// `Fault::io_error(Op::Sync).on("data/").after(2).times(1)` fails the third sync under `data`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Fault {
    op: Op,
    effect: Effect,
    path: String,
    bytes: Option<Range<u64>>,
    spared: u64,
    left: u64,
    chance: f64,
    lasts: Duration,
    first_strike: Option<SystemTime>,
}

impl Fault {
    fn new(op: Op, effect: Effect) -> Self {
        let (path, lasts, first_strike) = (String::new(), Duration::MAX, None);
        Self { op, effect, path, bytes: None, spared: 0, left: u64::MAX, chance: 1.0, lasts, first_strike }
    }

    /// `EIO`. A failed write may have written a part. A failed file sync gives up some or all of the
    /// unsynced sectors as Linux does: the cache keeps them, the disk lacks them, and the next sync succeeds.
    pub fn io_error(op: Op) -> Self {
        Self::new(op, Effect::Fail(Errno::IO))
    }

    /// `ENOSPC`, with the effects of [`io_error`](Self::io_error).
    pub fn no_space(op: Op) -> Self {
        Self::new(op, Effect::Fail(Errno::NOSPC))
    }

    /// `EACCES`.
    pub fn denied(op: Op) -> Self {
        Self::new(op, Effect::Fail(Errno::ACCESS))
    }

    /// Writes take only a part of their bytes. Direct ones take whole blocks.
    pub fn short_writes() -> Self {
        Self::new(Op::Write, Effect::Short)
    }

    /// Reads give only a part of their bytes. Direct ones give whole blocks.
    pub fn short_reads() -> Self {
        Self::new(Op::Read, Effect::Short)
    }

    /// Reads report success, and give zeros for these bytes. What is stored stays as it is.
    pub fn wrong_reads(bytes: Range<u64>) -> Self {
        Self::new(Op::Read, Effect::Blank(bytes.start, bytes.end)).within(bytes)
    }

    /// The calling thread panics, before the operation has done anything.
    pub fn panic(op: Op) -> Self {
        Self::new(op, Effect::Panic)
    }

    /// File syncs report success and do nothing. A suite that passes with this proves nothing.
    pub fn dropped_syncs() -> Self {
        Self::new(Op::Sync, Effect::Ignore)
    }

    /// Directory syncs report success and do nothing.
    pub fn dropped_dir_syncs() -> Self {
        Self::new(Op::SyncDir, Effect::Ignore)
    }

    /// Only where the path contains `text`.
    pub fn on(self, text: impl Into<String>) -> Self {
        Self { path: text.into(), ..self }
    }

    /// Only reads or writes that touch these bytes: a bad sector.
    pub fn within(self, bytes: Range<u64>) -> Self {
        Self { bytes: Some(bytes), ..self }
    }

    /// Spares the first `count` operations that match.
    pub fn after(self, count: u64) -> Self {
        Self { spared: count, ..self }
    }

    /// Strikes at most `count` times.
    pub fn times(self, count: u64) -> Self {
        Self { left: count, ..self }
    }

    /// Strikes with this probability.
    pub fn chance(self, chance: f64) -> Self {
        Self { chance, ..self }
    }

    /// Passes this long after its first strike, by the disk's clock.
    pub fn lasting(self, time: Duration) -> Self {
        Self { lasts: time, ..self }
    }

    pub(super) fn strike(
        &mut self,
        operation: &Operation<'_>,
        now: SystemTime,
        rng: &mut fastrand::Rng,
    ) -> Option<Effect> {
        let overlaps = |bad: &Range<u64>| bad.start < operation.bytes.end && operation.bytes.start < bad.end;
        let matches = self.op == operation.op
            && self.bytes.as_ref().is_none_or(overlaps)
            && operation.path.to_string_lossy().contains(&self.path);
        let age = self.first_strike.and_then(|first| now.duration_since(first).ok());
        if !matches || self.left == 0 || age.is_some_and(|age| age >= self.lasts) {
            return None;
        }
        if self.spared > 0 {
            self.spared -= 1;
            return None;
        }
        (rng.f64() < self.chance).then(|| {
            self.left -= 1;
            self.first_strike.get_or_insert(now);
            self.effect
        })
    }
}

/// Harm to a stored file. Harm past the end of the file does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Damage {
    /// Flips bits in one byte.
    Flip {
        /// Which byte.
        offset: u64,
        /// Which bits.
        mask: u8,
    },
    /// Zeroes the 4 KiB block with this index.
    ZeroBlock(u64),
    /// Zeroes a run of bytes.
    Hole {
        /// Where it starts.
        offset: u64,
        /// How long it is.
        len: u64,
    },
    /// The 4 KiB block with this index loses its bytes, and reads fail with `EIO` until all of it is written again.
    UnreadableBlock(u64),
    /// Cuts the file to this length.
    Cut(u64),
    /// Removes the file.
    Delete,
}
