//! A moving view of a file that reads in aligned blocks and survives blocks that will not read.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::io::Errno;

use super::bad_block::BadBlocks;
use crate::channel::file::format::aligned::{self, AlignedBuf, block_ceil, block_floor};
use crate::fs::{At, BLOCK_BYTES, File, FileError, FileSystem, Open, is_media_error};

const _: () = assert!(aligned::BLOCK_BYTES == BLOCK_BYTES, "the format's blocks must suit direct I/O");

/// Bytes that differ this often from those of the read before count as unreadable.
const COMPARISONS: usize = 4;
/// Reads start small, for those who want one record, and double while they run on.
const FIRST_READ_BYTES: u64 = 32 << 10;
const LARGEST_READ_BYTES: u64 = 1 << 20;

/// What a reader does about a disk that fails or gives wrong bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReadPolicy {
    /// The first read error is the answer.
    FailFast,
    /// Read errors are waited out.
    Retry,
    /// Likewise, and bytes count only once two reads agree on them. This is for files that nobody writes, and
    /// for readers to whom wrong bytes could look like the end of the log.
    ReadTwice,
}

#[derive(Debug)]
pub(crate) struct Window {
    file: Box<dyn File>,
    pub path: PathBuf,
    /// The offset that the file's first byte stands for: non-zero in a saved tail.
    base: u64,
    /// The offset after the file's last byte.
    pub end: u64,
    buffer: AlignedBuf,
    /// The offsets that the buffer holds.
    held: Range<u64>,
    read_bytes: u64,
    policy: ReadPolicy,
    bad_blocks: BadBlocks,
}

impl Window {
    pub fn open(
        fs: &Arc<dyn FileSystem>,
        path: PathBuf,
        mode: Open,
        policy: ReadPolicy,
        base: u64,
    ) -> Result<Self, FileError> {
        let file = fs.open(&path, mode).at("open", &path)?;
        let end = base + file.metadata().at("examine", &path)?.len;
        let (buffer, bad_blocks) = (AlignedBuf::default(), BadBlocks::new(Arc::clone(fs)));
        let (held, read_bytes) = (base..base, FIRST_READ_BYTES);
        Ok(Self { file, path, base, end, buffer, held, read_bytes, policy, bad_blocks })
    }

    /// The first block in `offsets` that would not read, and so shows as zeros, among those tried so far.
    pub fn unreadable_in(&self, offsets: Range<u64>) -> Option<u64> {
        let first_block = block_floor(offsets.start.saturating_sub(self.base));
        let block = self.base + self.bad_blocks.offsets.range(first_block..).next()?;
        (block < offsets.end).then_some(block)
    }

    /// Has the next bytes come from the disk, and not from any cache.
    pub fn refresh(&mut self) -> Result<(), FileError> {
        self.forget();
        self.read_bytes = FIRST_READ_BYTES;
        self.file.drop_cache().at("drop the cache of", &self.path)
    }

    /// Takes over the buffer of a window that is no longer needed.
    pub fn reuse_buffer(&mut self, other: Self) {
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
        let count = match self.policy.read(&*self.file, &mut self.buffer[..len], start) {
            Err(error) if is_media_error(&error) && self.policy != ReadPolicy::FailFast => {
                self.load_block_by_block(start, (block_ceil(needed.end - self.base) - start) as usize)
            }
            other => other,
        };
        let count = count.at("read", &self.path)?;
        self.held = self.base + start..limit.min(self.base + start + count as u64);
        Ok(())
    }

    /// Reads only the blocks that are needed, so that none is given up before its turn. Bad ones show as zeros.
    #[cold]
    fn load_block_by_block(&mut self, start: u64, len: usize) -> io::Result<usize> {
        self.read_bytes = FIRST_READ_BYTES;
        for (index, block) in self.buffer[..len].chunks_mut(BLOCK_BYTES).enumerate() {
            let offset = start + (index * BLOCK_BYTES) as u64;
            let read = || self.policy.read(&*self.file, block, offset);
            match self.bad_blocks.read((&*self.file, &self.path), offset, read)? {
                Some(count) if count < BLOCK_BYTES => return Ok(index * BLOCK_BYTES + count),
                Some(_) => {}
                None => block.fill(0),
            }
        }
        Ok(len)
    }
}

impl ReadPolicy {
    fn read(self, file: &dyn File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut count = read_blocks(file, buffer, offset)?;
        if self != Self::ReadTwice {
            return Ok(count);
        }
        let mut again = AlignedBuf::zeros(buffer.len());
        for _ in 0..COMPARISONS {
            file.drop_cache()?;
            let recount = read_blocks(file, &mut again, offset)?;
            if buffer[..count] == again[..recount] {
                return Ok(count);
            }
            buffer.copy_from_slice(&again);
            count = recount;
        }
        Err(Errno::IO.into())
    }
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
