//! Consumed segments that are kept for replay. Their names say when they were consumed, so a restart reads none of them.
//!
//! They give way one at a time, oldest first, to whatever else the channel needs space for.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use super::full_disk::rename;
use super::healing::protect;
use super::pool::Pool;
use super::reserve::{RESERVE, largest};
use crate::channel::file::format::fields::seconds;
use crate::channel::file::format::layout::{SegmentFile, SegmentKind};
use crate::channel::file::read::scanner::Opener;
use crate::channel::file::read::window::ReadPolicy;
use crate::fs::{At, FileError, Open, if_found};

/// For the other users of the disk, a byte stays free for each of this many that are kept, up to a limit.
const KEPT_PER_FREE_BYTE: u64 = 4;
const MOST_HEADROOM_BYTES: u64 = 128 << 20;
/// Segments are given up whole, so they are made small enough that a disk holds this many.
const SEGMENTS_PER_DISK: u64 = 8;
const SMALLEST_FOR_DISK_BYTES: u64 = 256 << 10;
/// The same for a limit in bytes. That also holds under a large backlog, where smaller segments would need too much parity.
const SEGMENTS_PER_LIMIT: u64 = 2;
const SMALLEST_FOR_LIMIT_BYTES: u64 = 4 << 20;

/// In the order in which they were consumed, each with its length.
#[derive(Debug, Default)]
pub(crate) struct Retained {
    files: VecDeque<(SegmentFile, u64)>,
    pub bytes: u64,
    has_warned_of_space: bool,
    has_warned_of_plaintext: bool,
}

impl Retained {
    pub fn has_file_in(&self, dir: &Path) -> bool {
        self.files.iter().any(|(file, _)| file.dir == dir)
    }

    fn headroom(&self) -> u64 {
        (self.bytes / KEPT_PER_FREE_BYTE).min(MOST_HEADROOM_BYTES)
    }
}

impl Pool {
    /// Keeps a consumed segment if the retention says so, or else recycles it.
    pub fn retire(&mut self, file: SegmentFile) -> Result<(), FileError> {
        let is_wanted = self.options.retention.is_on()
            && self.may_have_events(&file)
            && self.may_keep(&file, self.lineage.is_encrypted(&file))
            && self.fs().exists(&file.path()).at("examine", &file.path())?;
        if !is_wanted {
            return self.recycle(&file);
        }
        // A crash may have come before its parity, which recovery writes only for queued events.
        if self.lineage.latest().is_some_and(|it| file.number < it.first_segment) {
            let opener = Opener::new(&self.options, Open::ReadDirect, ReadPolicy::FailFast);
            if let Err(error) = protect(&opener, &file, None) {
                log::warn!("{error}; that segment is kept for replay without parity");
            }
        }
        let time = seconds(self.fs().now());
        let kept = SegmentFile { kind: SegmentKind::Delivered { time }, ..file.clone() };
        if rename(self.fs(), &file.path(), &kept.path())? {
            self.retain(kept)
        } else if file.number <= self.options.retention_hold {
            Err(ErrorKind::StorageFull.into()).at("rename", &file.path())
        } else {
            self.recycle(&file)
        }
    }

    /// Takes in a file that has the name of a delivered segment.
    pub fn retain(&mut self, file: SegmentFile) -> Result<(), FileError> {
        if file.number <= self.options.retention_hold {
            return Ok(());
        }
        let path = file.path();
        let Some(metadata) = if_found(self.fs().metadata(&path)).at("examine", &path)? else { return Ok(()) };
        // The lineage forgets old incarnations, but if the last one encrypted, it kept no plaintext.
        let was_encrypted = self.lineage.iter().nth_back(1).is_some_and(|it| it.key.is_some());
        let maker = self.lineage.of_segment(file.number, file.salt);
        if self.may_keep(&file, maker.map_or(was_encrypted, |it| it.key.is_some())) {
            self.retained.bytes += metadata.len;
            self.retained.files.push_back((file, metadata.len));
            Ok(())
        } else if self.count(0) <= RESERVE {
            self.adopt(path, false)
        } else {
            self.fs().remove_file(&path).at("remove", &path)
        }
    }

    /// Not so the segments of a restart that put nothing, which would push out those that have.
    fn may_have_events(&self, file: &SegmentFile) -> bool {
        let Some(maker) = self.lineage.of_segment(file.number, file.salt) else { return true };
        let next = self.lineage.iter().find(|it| it.first_segment > maker.first_segment);
        next.is_none_or(|next| next.first_seq > maker.first_seq) && !self.is_unused_successor(file)
    }

    /// A channel that encrypts keeps no plaintext longer than it must.
    fn may_keep(&mut self, file: &SegmentFile, is_encrypted: bool) -> bool {
        let is_exposed = !is_encrypted && self.options.keys.active().is_some();
        if is_exposed && !std::mem::replace(&mut self.retained.has_warned_of_plaintext, true) {
            let dir = file.dir.display();
            log::warn!("in {dir}, the events from before encryption was switched on are not kept for replay");
        }
        !is_exposed
    }

    /// Gives up the segments that are past a limit.
    fn expire(&mut self) -> Result<(), FileError> {
        let retention = self.options.retention;
        if let Some((file, _)) = self.retained.files.front().filter(|_| !retention.is_on()) {
            let (dir, bytes) = (file.dir.display(), self.retained.bytes);
            log::warn!(
                "retention is off in {dir}, so the {bytes} bytes that were kept for replay are deleted"
            );
        }
        let is_due = |file: &SegmentFile, now: u64| {
            let SegmentKind::Delivered { time } = file.kind else { return true };
            // The name's time is rounded down.
            let age = Duration::from_secs(now.saturating_sub(time + 1));
            !retention.is_on() || retention.time.is_some_and(|limit| age >= limit)
        };
        let (mut index, now) = (0, seconds(self.fs().now()));
        // Each by its own time, so that one which a wrong clock has dated holds up no other.
        while let Some((file, _)) = self.retained.files.get(index) {
            if is_due(file, now) { self.give_up(index)? } else { index += 1 }
        }
        while retention.bytes.is_some_and(|limit| self.retained.bytes > limit) {
            self.give_up(0)?;
        }
        Ok(())
    }

    /// Gives up segments for the limits, and until a put that awaits a segment of this size has its space.
    pub fn leave_room(&mut self, awaited_bytes: u64) -> Result<(), FileError> {
        if !self.options.retention.is_on() {
            return Ok(());
        }
        self.expire()?;
        let needed = self.options.minimum_required_space.saturating_add(awaited_bytes);
        // Some file systems take seconds to show what was deleted as free, so this goes by the files' lengths.
        let held = |pool: &Self| pool.retained.bytes + pool.spare_bytes();
        let room = self.free_space()?.0.saturating_add(held(self));
        while room - held(self) < needed.saturating_add(self.retained.headroom()) && self.give_way()? {}
        while self.free_space()?.0 < needed && self.give_way()? {}
        Ok(())
    }

    /// Before a segment is made: sees to a file for it, if a new one would push out an old one anyway.
    /// Returns the most bytes that it should have.
    pub(super) fn offer_file(&mut self, wanted_bytes: u64) -> Result<u64, FileError> {
        self.expire()?;
        let (retention, largest) = (self.options.retention, largest(&self.options));
        if !retention.is_on() {
            return Ok(largest);
        }
        let free = self.free_space()?.0.saturating_sub(self.options.minimum_required_space);
        let for_disk =
            (free.saturating_add(self.retained.bytes) / SEGMENTS_PER_DISK).max(SMALLEST_FOR_DISK_BYTES);
        let for_limit =
            (retention.bytes.unwrap_or(u64::MAX) / SEGMENTS_PER_LIMIT).max(SMALLEST_FOR_LIMIT_BYTES);
        // In steps, so that files are seldom resized.
        let most = largest.min(1 << for_disk.min(for_limit).ilog2());
        if self.count(0) <= RESERVE && free < wanted_bytes.min(most) + self.retained.headroom() {
            self.give_way()?;
        }
        // A file that is cut on a full disk may never grow again, and it will be the reserve's.
        Ok(if free == 0 { largest } else { most })
    }

    /// Takes one step towards more space, and says whether there was one. A segment first becomes a spare, since
    /// on a full disk someone else may take what is deleted.
    pub(super) fn give_way(&mut self) -> Result<bool, FileError> {
        if self.options.retention.is_on() && self.count(0) > RESERVE {
            return self.trim(false, self.reserve_bytes).map(|()| true);
        }
        let Some((oldest, _)) = self.retained.files.front() else { return Ok(false) };
        if !std::mem::replace(&mut self.retained.has_warned_of_space, true) {
            let dir = oldest.dir.display();
            log::warn!("{dir} is short of space, so fewer delivered events are kept than is set");
        }
        self.give_up(0).map(|()| true)
    }

    fn give_up(&mut self, index: usize) -> Result<(), FileError> {
        let Some((file, bytes)) = self.retained.files.remove(index) else { return Ok(()) };
        self.retained.bytes -= bytes;
        // If the channel encrypts, so did whoever wrote the file.
        self.adopt(file.path(), true)
    }
}
