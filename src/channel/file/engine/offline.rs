//! How `inspect` changes a channel in ways that neither the public API nor an `Importer` offers.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;

use super::channel::FileChannel;
use super::dir_lock::DirLock;
use super::{evidence, healing};
use crate::api::ChannelError;
use crate::channel::file::error::OpenError;
use crate::channel::file::format::layout::{CHECKPOINT_FILE, SegmentFile};
use crate::channel::file::options::Options;
use crate::channel::file::read::examine::examine;
use crate::channel::file::read::scanner::Opener;
use crate::channel::file::read::view::{Flaw, LostSpan, Queue, Span, View};
use crate::channel::file::read::window::ReadPolicy;
use crate::fs::{At, FileError, Open, if_found};

/// A channel that is locked and not open. Opening it would recycle consumed segments, evidence among them.
pub(crate) struct LockedChannel {
    pub view: View,
    _locks: Vec<DirLock>,
}

impl LockedChannel {
    /// Locks the directories that hold the segments, and reads them again.
    pub fn lock(view: &View) -> Result<Self, OpenError> {
        check_unused(view)?;
        let options = &view.options;
        let dirs: BTreeSet<&Path> =
            view.segments().values().chain(view.retained()).map(|file| &*file.dir).collect();
        let _locks =
            dirs.into_iter().map(|dir| DirLock::take(&*options.fs, dir)).collect::<Result<_, _>>()?;
        Ok(Self { view: View::read_locked(options, view.mode)?, _locks })
    }

    /// Rebuilds bad blocks in place and writes missing parity, with no need for a key. Returns the number of blocks.
    pub fn heal(&self, flaws: &[Flaw]) -> Result<u64, OpenError> {
        let (opener, mut blocks) =
            (Opener::new(&self.view.options, Open::ReadDirect, ReadPolicy::ReadTwice), 0);
        for Flaw { file, lacks_parity, end, .. } in flaws {
            // A block that a slot stands in for can be rebuilt only once its parity has been.
            for _ in 0..2 {
                blocks +=
                    healing::write_back(&opener, file, &examine(&mut opener.open(file)?.window)?.healable)?;
            }
            blocks += match self.view.found.replay.unfinished.iter().find(|it| it.segment == *file) {
                _ if !lacks_parity => 0,
                // Its last block may be only in a slot.
                Some(last) => healing::finish(&opener, file, last)?,
                None => healing::protect(&opener, file, *end)?,
            };
        }
        Ok(blocks)
    }

    /// Makes durable the names and the last records, which a process that was killed may have left unsynced.
    pub fn sync(&self) -> Result<(), OpenError> {
        for dir in self.view.options.dirs() {
            if_found(self.view.options.fs.sync_dir(dir)).at("sync", dir)?;
        }
        let opener = Opener::new(&self.view.options, Open::ReadDirect, ReadPolicy::ReadTwice);
        let mut unsynced = self.view.found.replay.unfinished.iter().filter(|it| !it.unmarked.is_empty());
        unsynced.try_for_each(|it| healing::confirm(&opener, &it.segment, &it.unmarked))
    }

    /// Renames these segments, and the checkpoints that are bad, to `.damaged`. Returns the view from before.
    pub fn set_aside(
        self,
        segments: &[SegmentFile],
        is_bad_checkpoint: impl Fn(&Path) -> bool,
    ) -> Result<View, FileError> {
        let fs = &*self.view.options.fs;
        for file in segments {
            if !evidence::set_aside(fs, &mut file.clone())? {
                return Err(ErrorKind::StorageFull.into()).at("rename", &file.path());
            }
        }
        for dir in self.view.options.checkpoint_dirs() {
            let path = dir.join(CHECKPOINT_FILE);
            if is_bad_checkpoint(&path) {
                if_found(fs.rename(&path, &path.with_added_extension("damaged"))).at("rename", &path)?;
                fs.sync_dir(dir).at("sync", dir)?;
            }
        }
        Ok(self.view)
    }
}

pub(crate) fn check_unused(View { options, holder, .. }: &View) -> Result<(), OpenError> {
    holder.map_or(Ok(()), |_| Err(OpenError::Locked { dir: options.data_dirs[0].clone(), holder: *holder }))
}

/// Options under which no retained segment up to `last_segment` expires, however old it is or full the disk.
/// Later ones give way only when the disk is all but full.
pub(crate) fn holding(options: Options, last_segment: u64) -> Options {
    if !options.retention.is_on() {
        return options;
    }
    Options { retention_hold: options.retention_hold.max(last_segment), minimum_required_space: 0, ..options }
}

/// Whether a full disk could still drain with this segment set aside.
pub(crate) fn can_set_aside(View { options, found, .. }: &View, segment: u64) -> Result<bool, FileError> {
    Ok(!evidence::is_needed_as_reserve(options, &found.listing, &found.replay, segment)?)
}

impl FileChannel {
    /// Consumes the events in spans that a [`Queue`] marked out. `false` if some are not free to take.
    pub(crate) fn remove(&self, spans: Vec<Span>) -> Result<bool, ChannelError> {
        if !self.engine.withdraw(&spans) {
            return Ok(false);
        }
        match self.engine.append_take(spans.clone(), Vec::new()) {
            Ok(log) => self.engine.log.commit(log).map(|_| true),
            Err(error) => {
                self.engine.roll_back(spans);
                Err(error)
            }
        }
    }

    /// Records what a [`Queue`] came upon, as a take would. `false` if its events are not free to take.
    pub(crate) fn record_loss(&self, lost: LostSpan) -> Result<bool, ChannelError> {
        let free = self.engine.withdraw(&[lost.skipped]);
        if free { self.engine.record_loss(lost).map(|()| true) } else { Ok(false) }
    }

    /// Counts blocks that were healed before the channel was opened. The next checkpoint stores that.
    pub(crate) fn count_healed(&self, blocks: u64) {
        let state = &mut self.engine.log.lock().appender.state;
        state.healed_blocks = state.healed_blocks.saturating_add(blocks);
    }

    /// The queue as it stands now.
    pub(crate) fn queue(&self) -> Queue {
        let log = self.engine.log.lock();
        let segments = self.engine.segments.lock().clone();
        Queue::new(self.engine.opener(ReadPolicy::Retry), &log.appender.state, segments)
    }
}
