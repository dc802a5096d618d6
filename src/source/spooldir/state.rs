//! How far a spooled file has been read, as cursors, markers and the list of completed files store it.

use std::io;
use std::path::PathBuf;

use crate::codec::{Decoder, Encoder};
use crate::fs::{File, Metadata};
use crate::source::reading::Bookmark;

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

/// Stored as the bookmark, with the length and the content as its `extra`. The first release had none.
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
        self.len == found.len && self.bookmark.has_time_of(found)
    }

    /// Whether this may be the file, grown or restored from a backup. Its contents must fit too.
    pub fn may_be(&self, found: &Metadata) -> bool {
        self.bookmark.has_inode_of(found) || self.bookmark.has_time_of(found)
    }

    /// Whether this is the file under another name. An inode alone may have been given out again.
    pub fn is_renamed_to(&self, found: &Metadata) -> bool {
        let is_same_age = self.bookmark.same_birth(found).unwrap_or(self.bookmark.has_time_of(found));
        self.bookmark.inode == found.id.inode && is_same_age
    }

    /// Whether all of `file` has been read, as far as that shows without unpacking it.
    pub fn covers(&self, file: &dyn File, found: &Metadata) -> io::Result<bool> {
        Ok(match self.content {
            Content::Plain => {
                self.bookmark.position.offset == found.len && self.bookmark.position.fits(file)?
            }
            Content::EndedArchive => self.bookmark.has_inode_of(found) && self.is_unchanged(found),
            Content::Archive | Content::DamagedArchive => false,
        })
    }

    pub fn stored(&self) -> Bookmark {
        let mut bookmark = self.bookmark.clone();
        Encoder(&mut bookmark.extra).number(self.len).number(self.content as u8);
        bookmark
    }

    /// The version, and then the value.
    pub fn encode(&self) -> Vec<u8> {
        [vec![Bookmark::VERSION], self.stored().encode()].concat()
    }

    /// `None` if the value is damaged or from a later release.
    pub fn decode(version: u8, fields: &mut Decoder<'_>) -> Option<Self> {
        const ALL: [Content; 4] =
            [Content::Plain, Content::Archive, Content::EndedArchive, Content::DamagedArchive];
        let mut bookmark = Bookmark::decode(version, fields)?;
        let extra = std::mem::take(&mut bookmark.extra);
        let (len, content) = match Decoder(&extra) {
            none if none.is_empty() => (bookmark.position.offset, Content::Plain),
            mut extra => (extra.number()?, *ALL.get(extra.number::<usize>()?)?),
        };
        Some(Self { bookmark, len, content })
    }
}
