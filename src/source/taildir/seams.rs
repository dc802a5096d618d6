//! Finding the two generations between which a rotation may have split a record, and reading them as one.

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Config;
use super::archives::open_archive;
use super::files::{Files, Key};
use super::tracked::TrackedFile;
use super::zeros::Step;
use crate::fs::File;
use crate::source::reading::{
    Bookmark, FileReader, Input, Position, Problems, ReadError, Seam, Stamp, Successor,
};

/// The generation that the writer of `key` has moved on to, unless that has been begun.
pub(super) fn successor(files: &Files, key: Key) -> Option<Key> {
    if !files.is_over(key) {
        return None;
    }
    let is_next = |other: Key| files[other].is_wanted() && (files[other].len > 0 || !files.is_over(other));
    let next = files.of_log(&files[key].log).find(|other| *other > key && is_next(*other))?;
    Some(next).filter(|next| files[*next].position().offset == 0 && files[*next].bookmark.records == 0)
}

/// An older generation than `key` whose last record, which it holds back, may go on in its successor. With it
/// comes that successor, which may be `key`.
pub(super) fn open_seam(files: &Files, key: Key) -> Option<(Key, Key)> {
    let holds =
        |older: &Key| files[*older].hold.is_some() && files[*older].has_unread() && !files[*older].retry;
    let older = files.of_log(&files[key].log).take_while(|older| *older < key);
    older.filter(holds).find_map(|older| Some((older, successor(files, older)?)))
}

/// A successor that is open, with what is needed of its entry while the older one's is borrowed.
pub(super) struct NextGeneration {
    key: Key,
    bookmark: Bookmark,
    handle: Arc<dyn File>,
    path: PathBuf,
    len: u64,
    is_packed: bool,
    is_finished: bool,
    /// Whether the writer has written to a later one still.
    is_over: bool,
    seen: Option<Position>,
    active: Stamp,
}

impl NextGeneration {
    /// `None` too if it cannot be opened, which its own turn reports.
    pub fn open(config: &Config, files: &mut Files, older: Key) -> Option<Self> {
        let key = successor(files, older).filter(|_| config.framer.joins_lines())?;
        let handle = files.open(key, &*config.environment.fs).ok()??;
        let is_over = successor(files, key).is_some_and(|later| files[later].len > 0);
        let (path, file) = (files.name(key).to_owned(), &mut files[key]);
        let (bookmark, seen) = (file.stored().clone(), file.seen_beyond());
        let TrackedFile { len, is_packed, is_finished, active, .. } = *file;
        Some(Self { key, bookmark, handle, path, len, is_packed, is_finished, is_over, seen, active })
    }

    /// Takes a step in the older file, whose end is then no record's end. `read` also says whether it has met zeros.
    pub fn read_older(
        &mut self,
        config: &Config,
        reader: &mut FileReader,
        input: &mut Input<'_>,
        read: &mut impl FnMut(&mut FileReader, &mut Input<'_>) -> Result<(Step, bool), ReadError>,
        problems: &RefCell<&mut Problems>,
    ) -> Result<Step, ReadError> {
        let alone = (input.quiet, input.at_end);
        (input.quiet, input.at_end) = (Duration::ZERO, false);
        let (step, has_met_zeros) = read(reader, input)?;
        if !matches!(step, Step::CaughtUp) || input.bookmark.position.offset >= input.len {
            return Ok(step);
        }
        (input.quiet, input.at_end) = alone;
        let seam = if has_met_zeros { Seam::Apart } else { self.read_seam(config, reader, input, problems)? };
        match seam {
            Seam::Closed => Ok(Step::CaughtUp),
            Seam::Open => Ok(Step::AtSeam),
            Seam::Apart => {
                (input.quiet, input.at_end) = alone;
                input.scanned_to = if has_met_zeros { input.scanned_to } else { 0 };
                read(reader, input).map(|(step, _)| step)
            }
        }
    }

    /// Brings its entry up to date, and queues it if it `may_go_on`.
    pub fn put_back(self, files: &mut Files, may_go_on: bool) {
        files[self.key].bookmark = self.bookmark;
        if may_go_on {
            files.queue(self.key);
        }
    }

    /// Sends the records that `input` holds back. Its `quiet` and `at_end` are those of the older file alone.
    fn read_seam(
        &mut self,
        config: &Config,
        reader: &mut FileReader,
        input: &mut Input<'_>,
        problems: &RefCell<&mut Problems>,
    ) -> Result<Seam, ReadError> {
        let unpacked = self.is_packed.then(|| open_archive(&self.handle, Some(self.len))).transpose();
        let (Ok(unpacked), Ok(found)) = (unpacked, self.handle.metadata()) else { return Ok(Seam::Apart) };
        let has_grown = !self.is_packed && found.len != self.len;
        let quiet = if has_grown { Duration::ZERO } else { config.now().distance(self.active) };
        input.quiet = input.quiet.min(quiet);
        let has_timed_out = input.at_end && input.quiet >= config.settings.idle_timeout.0;
        input.at_end = self.is_over || has_timed_out;
        let Self { handle, path, bookmark, .. } = self;
        let mut sync = || {
            if config.settings.sync_input {
                problems.borrow_mut().synced(path, handle.sync());
            }
        };
        let successor = Successor {
            file: unpacked.as_ref().map_or(&**handle, |unpacked| unpacked as &dyn File),
            len: self.len,
            at_end: self.is_packed || self.is_finished,
            seen: self.seen,
            key: &self.key.to_string(),
            bookmark,
            sync: &mut sync,
        };
        reader.read_seam(input, successor)
    }
}
