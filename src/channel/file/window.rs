//! A moving view of a file that reads in aligned blocks and survives blocks that will not read.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::aligned::{AlignedBuf, block_ceil, block_floor};
use crate::fs::{At, BLOCK_BYTES, File, FileError};

const READ_ATTEMPTS: usize = 3;
/// Reads start small, for those who want one record, and double while they run on.
const FIRST_READ_BYTES: u64 = 32 << 10;
const LARGEST_READ_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub(super) struct Window {
    file: Box<dyn File>,
    path: PathBuf,
    /// The offset that the file's first byte stands for: non-zero in a saved tail.
    base: u64,
    /// The offset after the file's last byte.
    pub end: u64,
    buffer: AlignedBuf,
    /// The offsets that the buffer holds.
    held: Range<u64>,
    read_bytes: u64,
    /// The offsets of blocks that would not read, and so show as zeros.
    pub unreadable: std::collections::BTreeSet<u64>,
}

impl Window {
    pub fn new(file: Box<dyn File>, path: PathBuf, base: u64) -> Result<Self, FileError> {
        let end = base + file.metadata().at("examine", &path)?.len;
        let (buffer, unreadable) = Default::default();
        Ok(Self { file, path, base, end, buffer, held: base..base, read_bytes: FIRST_READ_BYTES, unreadable })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Takes over the buffer of a window that is no longer needed.
    pub fn inherit(&mut self, other: Self) {
        (self.buffer, self.read_bytes) = (other.buffer, other.read_bytes);
    }

    /// Lets go of the bytes that it holds, after a look past what had been written.
    pub fn forget(&mut self) {
        self.held = self.base..self.base;
    }

    /// The bytes from `offset` on: at least `wanted`, unless `limit` or the file ends first.
    /// Nothing past `limit` is kept, since it may not have been written yet.
    #[inline]
    pub fn bytes(&mut self, offset: u64, wanted: usize, limit: u64) -> Result<&[u8], FileError> {
        let limit = limit.min(self.end);
        if offset >= limit || offset < self.base {
            return Ok(&[]);
        }
        let needed_end = limit.min(offset + wanted as u64);
        if offset < self.held.start || needed_end > self.held.end {
            self.load(offset..needed_end, limit)?;
        }
        Ok(self.held(offset..limit))
    }

    /// As much of `range` as the last call to [`bytes`](Self::bytes) brought in.
    #[inline]
    pub fn held(&self, range: Range<u64>) -> &[u8] {
        let index = |offset: u64| (offset.clamp(self.held.start, self.held.end) - self.held.start) as usize;
        &self.buffer[index(range.start)..index(range.end)]
    }

    fn load(&mut self, needed: Range<u64>, limit: u64) -> Result<(), FileError> {
        let start = block_floor(needed.start - self.base);
        let end = needed.end.max(limit.min(needed.start + self.read_bytes)) - self.base;
        let len = (block_ceil(end) - start) as usize;
        self.read_bytes = LARGEST_READ_BYTES.min(self.read_bytes * 2);
        self.forget();
        if self.buffer.len() < len || (self.buffer.is_swollen() && self.buffer.len() > 2 * len) {
            self.buffer = AlignedBuf::zeros(len);
        }
        let count = match read_blocks(&*self.file, &mut self.buffer[..len], start) {
            Err(error) if is_media_error(&error) => self.load_block_by_block(start, len),
            other => other,
        };
        let count = count.at("read", &self.path)?;
        self.held = self.base + start..limit.min(self.base + start + count as u64);
        Ok(())
    }

    #[cold]
    fn load_block_by_block(&mut self, start: u64, len: usize) -> io::Result<usize> {
        for (index, block) in self.buffer[..len].chunks_mut(BLOCK_BYTES).enumerate() {
            let offset = start + (index * BLOCK_BYTES) as u64;
            match read_block_patiently(&*self.file, block, offset)? {
                Some(count) if count < BLOCK_BYTES => return Ok(index * BLOCK_BYTES + count),
                Some(_) => self.unreadable.remove(&(self.base + offset)),
                None => {
                    block.fill(0);
                    self.unreadable.insert(self.base + offset)
                }
            };
        }
        Ok(len)
    }
}

/// Reads one block, retrying; `None` if the disk keeps failing on it.
fn read_block_patiently(file: &dyn File, block: &mut [u8], offset: u64) -> io::Result<Option<usize>> {
    for _ in 0..READ_ATTEMPTS {
        match read_blocks(file, block, offset) {
            Err(error) if is_media_error(&error) => {}
            other => return other.map(Some),
        }
    }
    Ok(None)
}

/// Like `read_full_at`, but it stays aligned: it takes a partial block for the end only where the file does end.
fn read_blocks(file: &dyn File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match file.read_at(&mut buffer[filled..], offset + filled as u64) {
            Ok(0) => break,
            Ok(count) => filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        if filled % BLOCK_BYTES != 0 && offset + filled as u64 >= file.metadata()?.len {
            break;
        }
    }
    Ok(filled)
}

/// Whether the error is about these blocks, and not about descriptors, permissions or the mount.
fn is_media_error(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::IO | Errno::BADMSG | Errno::NODATA | Errno::ILSEQ))
}
