//! What can go wrong: operations that fail or lie.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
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

/// Where a misdirected write lands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Aim {
    At(PathBuf, u64),
    /// In its own file, or in one whose path contains this text.
    Among(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Fail(Errno),
    Short,
    Ignore,
    /// Zeros in place of the bytes between these offsets.
    Blank(u64, u64),
    Panic,
    Lose,
    Misdirect(Aim),
}

/// The disk's clock, and its count of operations of every kind.
#[derive(Clone, Copy, Debug)]
pub(super) struct When {
    pub time: SystemTime,
    pub calls: u64,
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
    lasts_operations: u64,
    window: Option<Range<SystemTime>>,
    first_strike: Option<When>,
}

impl Fault {
    fn new(op: Op, effect: Effect) -> Self {
        Self {
            op,
            effect,
            path: String::new(),
            bytes: None,
            spared: 0,
            left: u64::MAX,
            chance: 1.0,
            lasts: Duration::MAX,
            lasts_operations: u64::MAX,
            window: None,
            first_strike: None,
        }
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

    /// Writes and their syncs report success, and the disk keeps the bytes that it had. Reads show that at once
    /// after a direct write, and otherwise when the cache is dropped.
    pub fn lost_writes() -> Self {
        Self::new(Op::Write, Effect::Lose)
    }

    /// Writes are [lost](Self::lost_writes), and their bytes are stored at once in a random other place: in the
    /// same file, or in any that [`on`](Self::on) allows. No file grows by that.
    pub fn misdirected_writes() -> Self {
        Self::new(Op::Write, Effect::Misdirect(Aim::Among(String::new())))
    }

    /// Like [`misdirected_writes`](Self::misdirected_writes), to this place.
    pub fn misdirected_to(path: impl Into<PathBuf>, offset: u64) -> Self {
        Self::new(Op::Write, Effect::Misdirect(Aim::At(path.into(), offset)))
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

    /// Passes after this many operations of any kind, counting from its first strike.
    pub fn lasting_operations(self, count: u64) -> Self {
        Self { lasts_operations: count, ..self }
    }

    /// Only in this stretch of the disk's clock.
    pub fn during(self, times: Range<SystemTime>) -> Self {
        Self { window: Some(times), ..self }
    }

    fn has_passed(&self, now: When) -> bool {
        self.first_strike.is_some_and(|first| {
            now.time.duration_since(first.time).is_ok_and(|age| age >= self.lasts)
                || now.calls - first.calls >= self.lasts_operations
        })
    }

    pub(super) fn strike(
        &mut self,
        operation: &Operation<'_>,
        now: When,
        rng: &mut fastrand::Rng,
    ) -> Option<Effect> {
        let overlaps = |bad: &Range<u64>| bad.start < operation.bytes.end && operation.bytes.start < bad.end;
        let matches = self.op == operation.op
            && self.bytes.as_ref().is_none_or(overlaps)
            && self.window.as_ref().is_none_or(|times| times.contains(&now.time))
            && operation.path.to_string_lossy().contains(&self.path);
        if !matches || self.left == 0 || self.has_passed(now) {
            return None;
        }
        if self.spared > 0 {
            self.spared -= 1;
            return None;
        }
        (rng.f64() < self.chance).then(|| {
            self.left -= 1;
            self.first_strike.get_or_insert(now);
            match &self.effect {
                Effect::Misdirect(Aim::Among(_)) => Effect::Misdirect(Aim::Among(self.path.clone())),
                effect => effect.clone(),
            }
        })
    }
}
