//! The entry of one generation: what is stored about it, and what is known of it in this run.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::rotation::{Style, origins};
use super::writers::Writer;
use super::zeros::{OPENING_BYTES, Zeros, data_len, find_opening, opening_at};
use crate::codec::{Decoder, Encoder};
use crate::fs::{File, Metadata};
use crate::source::reading::{
    Bookmark, HEAD_BYTES, Position, Stamp, TAIL_BYTES, UNTIL_THE_END, may_be_unfilled,
};

/// Why a file has an entry. The numbers are stored. All but the first have their position at the file's end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Role {
    #[default]
    Read = 0,
    /// It is named like a generation, but is older than the source, or another program's file.
    Ignored = 1,
    /// It repeats another file, and stands in for that if that is cut or deleted.
    Copy = 2,
    /// It may be such a copy. If the other file stays, it is read after all.
    MaybeCopy = 3,
}

/// One generation's contents, wherever they move. The bookmark's path is their last name within a group.
#[derive(Default)]
pub(super) struct TrackedFile {
    pub bookmark: Bookmark,
    /// The log that it is a generation of.
    pub log: PathBuf,
    /// Where that log leads, if it is a symbolic link.
    pub target: Option<PathBuf>,
    pub role: Role,
    /// Whether it is an archive. Offsets and `len` then count unpacked bytes.
    pub is_packed: bool,
    /// Whether it has been given up. The entry stays a while, in case the contents come back.
    pub is_gone: bool,
    pub len: u64,
    /// The end of the file when it was last seen, which tells more about it than an early position.
    /// In an archive this is the end of the packed bytes.
    pub seen: Position,
    /// Whether there were zeros just before that end, which may be filled.
    pub seen_zeros: bool,
    /// The position after its first bytes of data, once it has them. That tells files apart which begin with zeros.
    pub opening: Position,
    /// Whether it has had a name like `app.1.log`, which shows that its log is rotated so.
    pub was_numbered: bool,
    /// When its contents were last written before they were first copied. An archive may be given that time.
    pub written: Option<Stamp>,
    /// Whether a copy of it was seen, finished or not. It may then have been cut, even if its inode no longer shows that.
    pub had_copy: bool,

    /// `None` if the configuration no longer covers it.
    pub group: Option<usize>,
    /// Where it is, unless it is missing. Only [`Files`](super::files::Files) sets this.
    pub place: Option<PathBuf>,
    /// What `stat` last said; `None` until it has been seen in this run.
    pub found: Option<Metadata>,
    /// Its first bytes, while it is open.
    pub head: Vec<u8>,
    /// When it was last seen to change, move or vanish.
    pub active: Stamp,
    /// A time since which the file is known not to have been cut.
    pub uncut_since: Stamp,
    /// Whether its inode was seen to hold something else.
    pub was_cut: bool,
    pub synced_len: u64,
    /// No line ends between the position and here.
    pub scanned_to: u64,
    /// How long it must be quiet for the whole lines that the framer holds back to be given.
    pub hold: Option<Duration>,
    pub zeros: Zeros,
    /// Whether a writer held it open, and when that was asked.
    pub writer: Option<(Writer, Stamp)>,
    /// Whether no more is expected, so that an unfinished last line counts.
    pub is_finished: bool,
    /// Whether reading it failed, and the next scan is to look again.
    pub retry: bool,
    /// Why what follows the position cannot become an event.
    pub stuck: Option<String>,
}

impl TrackedFile {
    /// A bookmark from Flume or an earlier release has no `extra`.
    pub fn restore(bookmark: Bookmark, is_log: impl Fn(&Path) -> bool) -> Self {
        let (log, len) = (bookmark.path.clone(), bookmark.position.offset);
        let mut file = Self { log, len, uncut_since: bookmark.modified, bookmark, ..Self::default() };
        if file.decode_extra().is_none() && file.bookmark.rotated {
            let mut origins = origins(&file.log).into_iter();
            let origin = origins.find(|(origin, style)| *style != Style::Loose && is_log(origin));
            file.log = origin.map_or(file.log, |(origin, _)| origin);
        }
        file
    }

    fn decode_extra(&mut self) -> Option<()> {
        let extra = &mut Decoder(&self.bookmark.extra);
        let role = *[Role::Read, Role::Ignored, Role::Copy, Role::MaybeCopy].get(extra.number::<usize>()?)?;
        let flags = (extra.flag()?, extra.flag()?, extra.flag()?, extra.flag()?);
        let (len, written, seen) = (extra.number()?, extra.number()?, Position::decode(extra)?);
        self.opening = Position::decode(extra)?;
        let [log, target] =
            [extra.path()?, extra.path()?].map(|path| (!path.as_os_str().is_empty()).then_some(path));
        (self.is_packed, self.is_gone, self.seen_zeros, self.was_numbered) = flags;
        self.had_copy = extra.flag() == Some(true);
        (self.role, self.len, self.seen, self.written) =
            (role, len, seen, (written > 0).then_some(Stamp(written)));
        (self.log, self.target) = (log.unwrap_or_else(|| self.bookmark.path.clone()), target);
        Some(())
    }

    /// Brings the bookmark's `extra` up to date.
    pub fn stored(&mut self) -> &Bookmark {
        let (len, none) = (self.data_len(), Path::new(""));
        let log = if self.log.as_os_str() == self.bookmark.path.as_os_str() { none } else { &self.log };
        self.bookmark.extra.clear();
        let extra = &mut Encoder(&mut self.bookmark.extra);
        extra.number(self.role as u8).flag(self.is_packed).flag(self.is_gone).flag(self.seen_zeros);
        extra.flag(self.was_numbered).number(len).number(self.written.unwrap_or_default().0);
        self.seen.encode(extra);
        self.opening.encode(extra);
        extra.path(log).path(self.target.as_deref().unwrap_or(none)).flag(self.had_copy);
        &self.bookmark
    }

    pub fn position(&self) -> Position {
        self.bookmark.position
    }

    /// Its length without the zeros at its end.
    pub fn data_len(&self) -> u64 {
        self.zeros.trailing().filter(|_| !self.is_packed).unwrap_or(self.len)
    }

    pub fn is_wanted(&self) -> bool {
        self.role == Role::Read && self.group.is_some() && !self.is_gone
    }

    /// Whether the file at `path`, which has its inode, may still have all of its contents.
    pub fn may_be_uncut(&self, path: &Path, metadata: &Metadata) -> bool {
        path == self.bookmark.path && metadata.len >= self.len
    }

    pub fn unread_bytes(&self) -> u64 {
        if self.is_wanted() { self.data_len().saturating_sub(self.position().offset) } else { 0 }
    }

    /// Whether a turn at reading may bring something.
    pub fn has_unread(&self) -> bool {
        self.len > self.position().offset && self.is_wanted() && self.stuck.is_none()
    }

    /// Whether what is unread may be more than an unfinished line.
    pub fn has_unseen(&self) -> bool {
        self.unread_bytes() > 0 && (self.data_len() > self.scanned_to || self.hold.is_some())
    }

    /// Whether all that is unread waits for the rest of a line.
    pub fn awaits_line_end(&self) -> bool {
        self.unread_bytes() > 0
            && self.data_len() <= self.scanned_to
            && self.hold.is_none_or(|hold| hold == UNTIL_THE_END)
    }

    /// Where it was seen to end, if that says more than the position.
    pub fn seen_beyond(&self) -> Option<Position> {
        Some(self.seen).filter(|seen| !self.is_packed && seen.offset > self.position().offset)
    }

    /// Whether a plain file has all that was read and seen of this one.
    pub fn is_intact(&self, file: &dyn File) -> io::Result<bool> {
        Ok(self.position().fits(file)? && self.seen_beyond().map_or(Ok(true), |seen| seen.fits(file))?)
    }

    /// Whether what was seen of it may differ from a plain file only in zeros that have been filled since.
    pub fn may_be_filled_in(&self, file: &dyn File) -> io::Result<bool> {
        let Some(start) = self.opening.offset.checked_sub(OPENING_BYTES as u64) else {
            return Ok(self.seen_zeros);
        };
        Ok(self.seen_zeros && opening_at(file, start)? == Some(self.opening))
    }

    /// Notes that something has happened to the file, so that more may follow.
    pub fn touch(&mut self, now: Stamp) {
        (self.active, self.writer, self.is_finished) = (now, None, false);
    }

    /// Forgets what reading has shown of the bytes after the position.
    pub fn rewind(&mut self) {
        (self.synced_len, self.scanned_to, self.zeros, self.stuck) = (0, 0, Zeros::default(), None);
    }

    /// Notes the file's time and, unless it is an archive, its length.
    pub fn measure(&mut self, metadata: &Metadata, now: Stamp) {
        if !self.is_packed && metadata.len != self.len {
            if metadata.len < self.len {
                self.rewind();
            }
            self.len = metadata.len;
            self.touch(now);
        } else if self.found.is_some_and(|found| found.modified != metadata.modified) {
            // Filling zeros changes only the time.
            self.touch(now);
        }
        self.bookmark.modified = Stamp::of(metadata.modified);
        if !self.position().is_distinctive() {
            self.uncut_since = self.uncut_since.max(self.bookmark.modified);
        }
        (self.found, self.retry) = (Some(*metadata), false);
    }

    pub fn fingerprint(&mut self, file: &dyn File, len: u64, keeps_head: bool) -> io::Result<bool> {
        let len = if self.role == Role::Read && !self.is_packed { data_len(file, len)? } else { len };
        let (mut head, mut tail) = (vec![0; len.min(HEAD_BYTES as u64) as usize], [0; TAIL_BYTES]);
        let tail = &mut tail[..len.min(TAIL_BYTES as u64) as usize];
        let count = file.read_full_at(&mut head, 0)? + file.read_full_at(tail, len - tail.len() as u64)?;
        let mut opening = Some(self.opening).filter(|opening| opening.offset > 0 || self.is_packed);
        if opening.is_none() {
            // Reading passes over any zeros, however many.
            let passed =
                Some(self.position()).filter(|position| position.is_blank()).map_or(0, |it| it.offset);
            opening = find_opening(file, &head, passed..len)?;
        }
        // Checked last, so that these bytes cannot be from after a cut.
        let is_intact = count == head.len() + tail.len() && (self.is_packed || self.is_intact(file)?);
        if is_intact {
            (self.seen, self.seen_zeros) =
                (Position::new(len, &head, tail), !self.is_packed && may_be_unfilled(tail));
            self.opening = opening.unwrap_or_default();
            if self.role != Role::Read && !self.is_packed {
                self.bookmark.position = self.seen;
            }
            self.head = if keeps_head && !self.is_packed { head } else { Vec::new() };
        }
        Ok(is_intact)
    }
}
