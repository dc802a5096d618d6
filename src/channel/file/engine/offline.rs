//! How `inspect` changes a channel in ways that neither the public API nor an `Importer` offers.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;

use super::channel::FileChannel;
use super::dir_lock::DirLock;
use super::evidence;
use crate::api::ChannelError;
use crate::channel::file::error::OpenError;
use crate::channel::file::format::layout::{CHECKPOINT_FILE, SegmentFile};
use crate::channel::file::read::view::{LostSpan, Queue, Span, View};
use crate::channel::file::read::window::ReadPolicy;
use crate::fs::{At, FileError, if_found};

/// A channel that is locked and not open. Opening it would recycle consumed segments, evidence among them.
pub(crate) struct LockedChannel {
    pub view: View,
    _locks: Vec<DirLock>,
}

impl LockedChannel {
    /// Locks the directories that hold the segments, and reads them again.
    pub fn lock(view: &View) -> Result<Self, OpenError> {
        let View { options, holder, .. } = view;
        if holder.is_some() {
            return Err(OpenError::Locked { dir: options.data_dirs[0].clone(), holder: *holder });
        }
        let dirs: BTreeSet<&Path> = view.segments().values().map(|file| &*file.dir).collect();
        let _locks =
            dirs.into_iter().map(|dir| DirLock::take(&*options.fs, dir)).collect::<Result<_, _>>()?;
        Ok(Self { view: View::read_locked(options, view.mode)?, _locks })
    }

    /// Renames these segments, and the checkpoints that are bad, to `.damaged`.
    pub fn set_aside(
        self,
        segments: &[SegmentFile],
        is_bad_checkpoint: impl Fn(&Path) -> bool,
    ) -> Result<(), FileError> {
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
        Ok(())
    }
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

    /// The queue as it stands now.
    pub(crate) fn queue(&self) -> Queue {
        let log = self.engine.log.lock();
        let segments = self.engine.segments.lock().clone();
        Queue::new(self.engine.opener(ReadPolicy::Retry), &log.appender.state, segments)
    }
}
