//! A channel's log as the engine would find it, read with no lock.

use std::io::ErrorKind;
use std::sync::Arc;

use super::queue::Queue;
use super::{Error, Finding, FindingKind};
use crate::channel::file::format::layout::{SegmentFile, SegmentKind, Segments};
use crate::channel::file::format::state::State;
use crate::channel::file::read::listing::Checkpoint;
use crate::channel::file::read::locate::Found;
use crate::channel::file::read::scanner::Scanner;
use crate::channel::file::{Loss, LossCause, OpenError, Options, read::locks};
use crate::fs::{At, FileError, FileSystem, Open, if_found};

/// A running agent renames segments and writes the last, so a reading can go wrong by chance.
const ATTEMPTS_BESIDE_AGENT: usize = 8;

pub(super) struct Log {
    pub fs: Arc<dyn FileSystem>,
    pub mode: Open,
    pub found: Found,
    /// The process that has the channel open.
    pub holder: Option<u32>,
}

impl Log {
    /// `None` if the directories show no sign of a log.
    pub fn read(options: &Options, mode: Open) -> Result<Option<Self>, Error> {
        let holder = lock_holder(options)?;
        let mut found = Found::read(options, mode);
        for _ in (1..ATTEMPTS_BESIDE_AGENT).take_while(|_| holder.is_some()) {
            if found.as_ref().is_ok_and(|found| found.replay.findings.iter().all(is_tail)) {
                break;
            }
            found = Found::read(options, mode);
        }
        let mut found = found?;
        if holder.is_some() {
            // That is a write in progress.
            found.replay.findings.retain(|loss| !is_tail(loss));
            found.replay.tails.clear();
        }
        let exists = !found.listing.segments.is_empty()
            || found.checkpoints.iter().any(|checkpoint| matches!(checkpoint, Checkpoint::Intact(_)));
        Ok(exists.then(|| Self { fs: Arc::clone(&options.fs), mode, found, holder }))
    }

    /// Reads a log that the caller has locked, so that nothing is down to chance.
    pub fn read_locked(options: &Options, mode: Open) -> Result<Self, Error> {
        Ok(Self { fs: Arc::clone(&options.fs), mode, found: Found::read(options, mode)?, holder: None })
    }

    pub fn state(&self) -> &State {
        &self.found.replay.state
    }

    pub fn segments(&self) -> &Segments {
        &self.found.listing.segments
    }

    pub fn queue(&self) -> Queue {
        Queue::new(Arc::clone(&self.fs), self.mode, self.state(), self.segments().clone())
    }

    /// What the channel remembers, then what its next start would add.
    pub fn losses(&self) -> impl Iterator<Item = &Loss> {
        let new = self.found.replay.findings.iter().filter(|loss| !self.state().knows(loss));
        self.state().losses.iter().chain(new)
    }

    pub fn tails(&self) -> impl Iterator<Item = &Loss> {
        self.losses().filter(|loss| is_tail(loss))
    }

    /// The copy that recovery made of a discarded tail.
    pub fn saved_tail(&self, loss: &Loss) -> Option<&SegmentFile> {
        let place = (*loss.segments.start(), SegmentKind::Tail { offset: loss.offset });
        self.found.listing.tails.iter().find(|file| is_tail(loss) && (file.number, file.kind) == place)
    }

    /// Whether the queue or a restart needs the segment.
    pub fn needs(&self, number: u64) -> bool {
        let sources = self.found.replay.sources.as_ref();
        self.state().live.touches(number) || sources.is_none_or(|sources| number >= *sources.start())
    }

    /// Whether the segment is prepared, and has no part of the log yet.
    pub fn is_unused(&self, number: u64) -> bool {
        self.found.replay.sources.as_ref().is_some_and(|sources| number > *sources.end())
    }

    pub fn missing_directory(&self) -> Option<Finding> {
        self.found.vanished_dir.as_ref().map(|dir| {
            let message = format!("{} should hold some of the log, and shows no sign of it", dir.display());
            Finding::new(FindingKind::MissingDirectory, Some(dir), message)
        })
    }

    /// `None` if a running agent has recycled the segment.
    pub fn scanner(&self, file: &SegmentFile) -> Result<Option<Scanner>, OpenError> {
        match Scanner::open(&self.fs, file, self.mode) {
            Err(error) if error.cause.kind() == ErrorKind::NotFound && self.holder.is_some() => Ok(None),
            other => Ok(Some(other?)),
        }
    }

    pub fn file_bytes<'a>(&self, files: impl IntoIterator<Item = &'a SegmentFile>) -> Result<u64, FileError> {
        let bytes = |path: std::path::PathBuf| {
            Ok(if_found(self.fs.metadata(&path)).at("examine", &path)?.map_or(0, |metadata| metadata.len))
        };
        files.into_iter().map(SegmentFile::path).map(bytes).sum()
    }
}

pub(super) fn is_tail(loss: &Loss) -> bool {
    loss.cause == LossCause::DiscardedTail
}

pub(super) fn lock_holder(options: &Options) -> Result<Option<u32>, FileError> {
    options.dirs().find_map(|dir| locks::holder(&*options.fs, dir).transpose()).transpose()
}
