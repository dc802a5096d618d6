//! A channel's log as the engine would find it, read with no lock.

use std::path::{Path, PathBuf};

use super::queue::Queue;
use crate::channel::file::error::OpenError;
use crate::channel::file::format::layout::{SegmentFile, SegmentKind, Segments};
use crate::channel::file::format::loss::{Loss, LossCause};
use crate::channel::file::format::state::State;
use crate::channel::file::options::Options;
use crate::channel::file::read::listing::{Checkpoint, Stray};
use crate::channel::file::read::locate::StoredLog;
use crate::channel::file::read::locks;
use crate::channel::file::read::scanner::{Opener, Scanner};
use crate::channel::file::read::window::ReadPolicy;
use crate::fs::{At, FileError, Open, if_found};

/// A running agent renames segments and writes the last, so a reading can go wrong by chance.
const ATTEMPTS_BESIDE_AGENT: usize = 8;

pub(crate) struct View {
    pub options: Options,
    pub mode: Open,
    pub found: StoredLog,
    /// The process that has the channel open.
    pub holder: Option<u32>,
}

impl View {
    /// `None` if the directories show no sign of a log. `options` must be normalized.
    pub fn read(options: &Options, mode: Open) -> Result<Option<Self>, OpenError> {
        let holder = lock_holder(options)?;
        let mut view = Self::read_locked(options, mode);
        for _ in (1..ATTEMPTS_BESIDE_AGENT).take_while(|_| holder.is_some()) {
            if view.as_ref().is_ok_and(|view| view.found.replay.findings.iter().all(Loss::is_tail)) {
                break;
            }
            view = Self::read_locked(options, mode);
        }
        let mut view = Self { holder, ..view? };
        if holder.is_some() {
            // That is a write in progress.
            let replay = &mut view.found.replay;
            replay.findings.retain(|loss| !loss.is_tail());
            if let Some(tail) = std::mem::take(&mut replay.tails).first() {
                replay.end = Some((tail.segment.number, tail.offsets.start));
            }
        }
        Ok(view.found.channel_id().map(|_| view))
    }

    /// Reads a log that the caller has locked, so that nothing is down to chance.
    pub fn read_locked(options: &Options, mode: Open) -> Result<Self, OpenError> {
        Ok(Self { options: options.clone(), mode, found: StoredLog::read(options, mode)?, holder: None })
    }

    pub fn state(&self) -> &State {
        &self.found.replay.state
    }

    pub fn segments(&self) -> &Segments {
        &self.found.listing.segments
    }

    /// Good copies that were put back beside `.damaged` segments.
    pub fn copies(&self) -> &[SegmentFile] {
        &self.found.listing.copies
    }

    pub fn strays(&self) -> &[Stray] {
        &self.found.listing.strays
    }

    /// Whether the file is one of the log's segments, as a stray is whose first part is on the line.
    pub fn has_segment(&self, file: &SegmentFile) -> bool {
        self.segments().get(&file.number) == Some(file)
    }

    /// The consumed segments that are kept for replay, oldest first.
    pub fn retained(&self) -> impl Iterator<Item = &SegmentFile> {
        self.found.listing.delivered.iter().filter(|file| file.channel_id == self.state().channel_id)
    }

    pub fn tail_files(&self) -> &[SegmentFile] {
        &self.found.listing.tails
    }

    /// The checkpoint, then its backup.
    pub fn checkpoints(&self) -> &[Checkpoint] {
        &self.found.checkpoints
    }

    pub fn lacks_checkpoint(&self) -> bool {
        self.checkpoints().iter().any(|checkpoint| matches!(checkpoint, Checkpoint::Absent))
    }

    /// A directory that should hold some of the log, and shows no sign of it.
    pub fn vanished_dir(&self) -> Option<&Path> {
        self.found.vanished_dir.as_deref()
    }

    pub fn queue(&self) -> Queue {
        Queue::new(
            Opener::new(&self.options, self.mode, ReadPolicy::Retry),
            self.state(),
            self.segments().clone(),
        )
    }

    /// What the channel remembers, then what its next start would add.
    pub fn losses(&self) -> impl Iterator<Item = &Loss> {
        let new = self.found.replay.findings.iter().filter(|loss| !self.state().knows(loss));
        self.state().losses.iter().chain(new)
    }

    pub fn tails(&self) -> impl Iterator<Item = &Loss> {
        self.losses().filter(|loss| loss.is_tail())
    }

    /// The copy that recovery made of a discarded tail.
    pub fn saved_tail(&self, loss: &Loss) -> Option<&SegmentFile> {
        let place = (*loss.segments.start(), SegmentKind::Tail { offset: loss.offset });
        self.tail_files().iter().find(|file| loss.is_tail() && (file.number, file.kind) == place)
    }

    /// Whether the queue or a restart needs the segment.
    pub fn needs(&self, number: u64) -> bool {
        let sources = self.found.replay.sources.as_ref();
        self.state().live.touches(number) || sources.is_none_or(|sources| number >= *sources.start())
    }

    /// Whether the segment is prepared, and has no part of the log yet.
    pub fn is_unused(&self, number: u64) -> bool {
        let replay = &self.found.replay;
        let has_lost_its_records =
            |loss: &Loss| loss.cause == LossCause::Damage && loss.segments.contains(&number);
        replay.sources.as_ref().is_some_and(|sources| number > *sources.end())
            && !replay.findings.iter().any(has_lost_its_records)
    }

    /// The segments that hold some of the log.
    pub fn used_segments(&self) -> impl Iterator<Item = &SegmentFile> {
        self.segments().values().filter(|file| !self.is_unused(file.number))
    }

    /// For readings whose omissions are final. A running agent may be writing the file, though.
    pub(super) fn careful(&self) -> ReadPolicy {
        if self.holder.is_some() { ReadPolicy::Retry } else { ReadPolicy::ReadTwice }
    }

    /// `None` if a running agent has recycled the segment.
    pub(super) fn scanner(
        &self,
        file: &SegmentFile,
        policy: ReadPolicy,
    ) -> Result<Option<Scanner>, OpenError> {
        match Opener::new(&self.options, self.mode, policy).open(file) {
            Err(error) if error.is_not_found() && self.holder.is_some() => Ok(None),
            other => other.map(Some),
        }
    }

    pub fn file_bytes<'a>(&self, files: impl IntoIterator<Item = &'a SegmentFile>) -> Result<u64, FileError> {
        let bytes = |path: PathBuf| {
            Ok(if_found(self.options.fs.metadata(&path))
                .at("examine", &path)?
                .map_or(0, |metadata| metadata.len))
        };
        files.into_iter().map(SegmentFile::path).map(bytes).sum()
    }
}

pub(crate) fn lock_holder(options: &Options) -> Result<Option<u32>, FileError> {
    options.dirs().find_map(|dir| locks::holder(&*options.fs, dir).transpose()).transpose()
}
