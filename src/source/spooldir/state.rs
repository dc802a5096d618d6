//! How far a spooled file has been read, as cursors, markers and the list of completed files store it.

use std::io;
use std::path::PathBuf;

use crate::api::{ChannelError, Cursor, CursorUpdate, CursorValue, Intake, Receipt};
use crate::event::Batch;
use crate::fs::{File, Metadata};
use crate::source::reading::{Bookmark, Stamp};
use crate::varint;

/// How many numbers follow the path in a stored bookmark.
const BOOKMARK_NUMBERS: usize = 8;

/// What a bookmark's offset counts. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Content {
    /// The file's own bytes.
    Plain = 0,
    /// An archive's unpacked bytes.
    Archive = 1,
    /// The same, and the archive ends there.
    EndedArchive = 2,
    /// The same, and some of those that were read may be wrong.
    DamagedArchive = 3,
}

/// Stored as the bookmark, then the length and the content as varints. Those two may be missing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct FileState {
    pub bookmark: Bookmark,
    /// The length that the file is known to have had.
    pub len: u64,
    pub content: Content,
}

impl FileState {
    /// A file of which nothing has been read.
    pub fn new(path: PathBuf, metadata: &Metadata) -> Self {
        Self { bookmark: Bookmark::new(path, metadata), len: metadata.len, content: Content::Plain }
    }

    /// The same progress in a file that has been renamed, or replaced by its compressed form.
    pub fn moved_to(&self, path: PathBuf, found: &Metadata) -> Self {
        let mut state = self.clone();
        state.bookmark.identify(found);
        (state.bookmark.path, state.bookmark.modified) = (path, self.bookmark.modified);
        state
    }

    /// Notes that the file has been seen with this length.
    pub fn grow_to(&mut self, len: u64) {
        if len > self.len && self.content == Content::EndedArchive {
            self.content = Content::Archive;
        }
        self.len = self.len.max(len);
    }

    /// What would be lost with the file. Of an archive that is its whole packed size.
    pub fn unread_bytes(&self) -> u64 {
        match self.content {
            Content::Plain => self.len.saturating_sub(self.bookmark.position.offset),
            Content::Archive | Content::DamagedArchive => self.len,
            Content::EndedArchive => 0,
        }
    }

    pub fn is_unchanged(&self, found: &Metadata) -> bool {
        self.len == found.len && self.bookmark.modified == Stamp::of(found.modified)
    }

    pub fn has_inode_of(&self, found: &Metadata) -> bool {
        self.bookmark.inode == found.id.inode && self.bookmark.same_birth(found) != Some(false)
    }

    /// Whether this may be the file, grown or restored from a backup. Its contents must fit too.
    pub fn may_be(&self, found: &Metadata) -> bool {
        self.has_inode_of(found) || self.bookmark.modified == Stamp::of(found.modified)
    }

    /// Whether this is the file under another name. An inode alone may have been given out again.
    pub fn is_renamed_to(&self, found: &Metadata) -> bool {
        let is_same_age =
            self.bookmark.same_birth(found).unwrap_or(self.bookmark.modified == Stamp::of(found.modified));
        self.bookmark.inode == found.id.inode && is_same_age
    }

    /// Whether all of `file` has been read, as far as that shows without unpacking it.
    pub fn covers(&self, file: &dyn File, found: &Metadata) -> io::Result<bool> {
        Ok(match self.content {
            Content::Plain => {
                self.bookmark.position.offset == found.len && self.bookmark.position.fits(file)?
            }
            Content::EndedArchive => self.has_inode_of(found) && self.is_unchanged(found),
            Content::Archive | Content::DamagedArchive => false,
        })
    }

    /// The version, and then the value.
    pub fn encode(&self) -> Vec<u8> {
        [vec![Bookmark::VERSION], extended(self.bookmark.encode(), self.len, self.content)].concat()
    }

    pub fn cursor(&self, key: &str) -> CursorUpdate {
        CursorUpdate::set(key, Bookmark::VERSION, &self.encode()[1..])
    }

    /// `None` if the value is damaged or from a later release.
    pub fn decode(version: u8, bytes: &[u8]) -> Option<Self> {
        const ALL: [Content; 4] =
            [Content::Plain, Content::Archive, Content::EndedArchive, Content::DamagedArchive];
        let mut rest = (version == Bookmark::VERSION).then_some(bytes)?;
        varint::take_bytes(&mut rest)?;
        (0..BOOKMARK_NUMBERS).try_for_each(|_| varint::take(&mut rest).map(drop))?;
        let bookmark = Bookmark::decode(&bytes[..bytes.len() - rest.len()])?;
        if rest.is_empty() {
            return Some(Self { len: bookmark.position.offset, content: Content::Plain, bookmark });
        }
        let (len, content) = (varint::take(&mut rest)?, usize::try_from(varint::take(&mut rest)?).ok()?);
        Some(Self { bookmark, len, content: *ALL.get(content)? })
    }
}

fn extended(mut bookmark: Vec<u8>, len: u64, content: Content) -> Vec<u8> {
    [len, content as u64].into_iter().for_each(|number| varint::put(&mut bookmark, number));
    bookmark
}

/// An intake that makes a whole [`FileState`] of each bookmark that is put with a file's events.
pub(super) struct WithState<'a> {
    pub intake: &'a dyn Intake,
    pub len: u64,
    pub content: Content,
}

impl WithState<'_> {
    fn complete(&self, cursors: &[CursorUpdate]) -> Vec<CursorUpdate> {
        let complete = |CursorUpdate { key, value }: &CursorUpdate| match value {
            Some(CursorValue { version, bytes }) => {
                CursorUpdate::set(key, *version, extended(bytes.clone(), self.len, self.content))
            }
            None => CursorUpdate::delete(key),
        };
        cursors.iter().map(complete).collect()
    }
}

impl Intake for WithState<'_> {
    fn put(&self, batch: &Batch, cursors: &[CursorUpdate]) -> Result<Receipt, ChannelError> {
        self.intake.put(batch, &self.complete(cursors))
    }

    fn start_put(&self, batch: &Batch, cursors: &[CursorUpdate]) -> Result<Receipt, ChannelError> {
        self.intake.start_put(batch, &self.complete(cursors))
    }

    fn wait(&self, receipt: &Receipt) -> Result<(), ChannelError> {
        self.intake.wait(receipt)
    }

    fn is_safe(&self, receipt: &Receipt) -> Result<bool, ChannelError> {
        self.intake.is_safe(receipt)
    }

    fn cursors(&self) -> Result<(Vec<Cursor>, Receipt), ChannelError> {
        self.intake.cursors()
    }

    fn batch_limit(&self) -> usize {
        self.intake.batch_limit()
    }
}
