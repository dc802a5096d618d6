//! Where a source stands in a file, and what tells that file from any other.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::api::CursorUpdate;
use crate::codec::{Decoder, Encoder};
use crate::fs::{File, Metadata};

/// How many bytes at the start of a file are checked. Part of the stored format.
pub(crate) const HEAD_BYTES: usize = 1024;
/// How many bytes before the offset are checked. Part of the stored format.
pub(crate) const TAIL_BYTES: usize = 4096;

/// The `len` bytes from `offset` on, or as many of them as the file has.
pub(crate) fn read_up_to(file: &dyn File, offset: u64, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    let count = file.read_full_at(&mut bytes, offset)?;
    bytes.truncate(count);
    Ok(bytes)
}

/// A time, in nanoseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Stamp(pub u64);

impl Stamp {
    pub fn of(time: SystemTime) -> Self {
        let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        Self(since.as_nanos().try_into().unwrap_or(u64::MAX))
    }

    /// When a file was created, where its file system says.
    pub fn of_birth(metadata: &Metadata) -> Option<Self> {
        metadata.created.map(Self::of)
    }

    pub fn minus(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_nanos().try_into().unwrap_or(u64::MAX)))
    }

    pub fn plus(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_nanos().try_into().unwrap_or(u64::MAX)))
    }

    /// The time between the two, whichever is first, so that a clock that is set back stalls nothing.
    pub fn distance(self, other: Self) -> Duration {
        Duration::from_nanos(self.0.abs_diff(other.0))
    }
}

/// An offset, with checksums of the file's first bytes and of those just before the offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Position {
    pub offset: u64,
    head: u32,
    tail: u32,
}

impl Position {
    /// `head` begins the file and `before` ends at `offset`; each is as long as is checked, or longer.
    pub fn new(offset: u64, head: &[u8], before: &[u8]) -> Self {
        let head = &head[..offset.min(head.len().min(HEAD_BYTES) as u64) as usize];
        let tail = &before[before.len().saturating_sub(TAIL_BYTES)..];
        Self { offset, head: crc32fast::hash(head), tail: crc32fast::hash(tail) }
    }

    /// The position at `offset`, unless the file is shorter.
    pub fn capture(file: &dyn File, offset: u64) -> io::Result<Option<Self>> {
        let (mut head, mut tail) = ([0; HEAD_BYTES], [0; TAIL_BYTES]);
        let tail = &mut tail[..offset.min(TAIL_BYTES as u64) as usize];
        let head_len = file.read_full_at(&mut head, 0)?;
        let is_whole = file.read_full_at(tail, offset - tail.len() as u64)? == tail.len();
        Ok(is_whole.then(|| Self::new(offset, &head[..head_len], tail)))
    }

    /// Whether the file has the bytes that this position was taken after.
    pub fn fits(self, file: &dyn File) -> io::Result<bool> {
        Ok(Self::capture(file, self.offset)? == Some(self))
    }

    /// Whether it follows too many bytes for another file to have the same by chance, as with a CSV header.
    pub fn is_distinctive(self) -> bool {
        self.offset >= HEAD_BYTES as u64
    }

    /// Whether it is at the start or has checked only zeros, and so says nothing about its file.
    pub fn is_blank(self) -> bool {
        let zeros = &[0; TAIL_BYTES][..self.offset.min(TAIL_BYTES as u64) as usize];
        self == Self::new(self.offset, zeros, zeros)
    }

    /// Whether it is distinctive, and its file begins as `head` does.
    pub fn has_head(self, head: &[u8]) -> bool {
        self.is_distinctive() && head.get(..HEAD_BYTES).is_some_and(|head| crc32fast::hash(head) == self.head)
    }

    /// How many of its file's first bytes it has checked, and their checksum.
    pub fn head(self) -> (u64, u32) {
        (self.offset.min(HEAD_BYTES as u64), self.head)
    }

    pub fn encode(self, out: &mut Encoder<'_>) {
        out.number(self.offset).number(self.head).number(self.tail);
    }

    pub fn decode(fields: &mut Decoder<'_>) -> Option<Self> {
        Some(Self { offset: fields.number()?, head: fields.number()?, tail: fields.number()? })
    }
}

/// The contents of a file's cursor. It has no device number, since those change at a reboot.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Bookmark {
    pub path: PathBuf,
    pub inode: u64,
    pub created: Option<Stamp>,
    pub modified: Stamp,
    pub position: Position,
    /// What has been sent from after the position: so many records of an Avro block, or in a container's log the
    /// lines that an `Ahead` names.
    pub records: u64,
    /// Whether its writer has moved on to another file.
    pub rotated: bool,
    /// What else the source keeps about the file.
    pub extra: Vec<u8>,
}

impl Bookmark {
    pub const VERSION: u8 = 1;

    /// The start of a file.
    pub fn new(path: PathBuf, metadata: &Metadata) -> Self {
        let mut bookmark = Self { path, ..Self::default() };
        bookmark.identify(metadata);
        bookmark
    }

    pub fn identify(&mut self, metadata: &Metadata) {
        self.inode = metadata.id.inode;
        self.created = Stamp::of_birth(metadata);
        self.modified = Stamp::of(metadata.modified);
    }

    /// Whether the file was created when the marked one was, where the file system can say.
    pub fn same_birth(&self, metadata: &Metadata) -> Option<bool> {
        Some(self.created? == Stamp::of_birth(metadata)?)
    }

    /// Whether the file has the marked one's inode, and is not known to have got it after that was deleted.
    pub fn has_inode_of(&self, metadata: &Metadata) -> bool {
        self.inode == metadata.id.inode && self.same_birth(metadata) != Some(false)
    }

    pub fn has_time_of(&self, metadata: &Metadata) -> bool {
        self.modified == Stamp::of(metadata.modified)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.path.as_os_str().len() + 56 + self.extra.len());
        let out = &mut Encoder(&mut bytes);
        out.path(&self.path)
            .number(self.inode)
            .number(self.created.unwrap_or_default().0)
            .number(self.modified.0);
        self.position.encode(out);
        out.number(self.records).flag(self.rotated).raw(&self.extra);
        bytes
    }

    /// A suspect cursor serves like any other, since going on from an old position only repeats events.
    pub fn decode(version: u8, fields: &mut Decoder<'_>) -> Option<Self> {
        Some(Self {
            path: fields.path().filter(|_| version == Self::VERSION)?,
            inode: fields.number()?,
            created: Some(Stamp(fields.number()?)).filter(|created| created.0 > 0),
            modified: Stamp(fields.number()?),
            position: Position::decode(fields)?,
            records: fields.number()?,
            rotated: fields.flag()?,
            extra: fields.rest().to_vec(),
        })
    }

    pub fn cursor(&self, key: impl Into<String>) -> CursorUpdate {
        CursorUpdate::set(key, Self::VERSION, self.encode())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_keeps_its_layout() {
        let bookmark = Bookmark {
            path: "/a".into(),
            inode: 300,
            created: Some(Stamp(1)),
            modified: Stamp(2),
            position: Position::new(2, b"x\nmore", b"x\n"),
            records: 3,
            rotated: true,
            extra: Vec::new(),
        };
        let check = b"\x9f\x90\xa8\xb7\x04";
        let stored = [&b"\x02/a\xac\x02\x01\x02\x02"[..], check, check, b"\x03\x01"].concat();
        assert_eq!(bookmark.encode(), stored);
        assert_eq!(Bookmark::decode(1, &mut Decoder(&stored)), Some(bookmark));
    }
}
