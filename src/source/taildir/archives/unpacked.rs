//! An archive's contents as a file that is read from front to back.

use std::fmt;
use std::io::{self, ErrorKind, Read};
use std::sync::Arc;

use parking_lot::Mutex;

use super::STEP_BYTES;
use crate::fs::{File, Metadata};
use crate::source::reading::{HEAD_BYTES, TAIL_BYTES};
use crate::source::unpack::{Compression, UnpackError, Unpacker};

const BLOCK_BYTES: usize = 64 << 10;

/// Unpacks an archive, and keeps its first bytes and its latest.
pub(super) struct Window {
    unpacker: Unpacker<Packed>,
    pub head: Vec<u8>,
    /// The unpacked bytes from `base` on.
    pub bytes: Vec<u8>,
    pub base: u64,
}

struct Packed {
    file: Arc<dyn File>,
    offset: u64,
}

impl Read for Packed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.offset).inspect(|count| self.offset += *count as u64)
    }
}

impl Window {
    pub fn new(file: Arc<dyn File>) -> io::Result<Self> {
        let mut head = [0; Compression::HEAD_BYTES];
        let count = file.read_full_at(&mut head, 0)?;
        let compression = Compression::detect(&head[..count]).ok_or_else(|| {
            let advice =
                "only gzip, zstd, xz and bzip2 are unpacked; unpack it, or leave it out of the pattern";
            io::Error::new(ErrorKind::Unsupported, advice)
        })?;
        let unpacker = Unpacker::new(compression, Packed { file, offset: 0 });
        Ok(Self { unpacker, head: Vec::new(), bytes: Vec::new(), base: 0 })
    }

    pub fn end(&self) -> u64 {
        self.base + self.bytes.len() as u64
    }

    /// Unpacks a little more, and says whether there was any.
    pub fn extend(&mut self) -> Result<bool, UnpackError> {
        let before = self.bytes.len();
        self.bytes.resize(before + BLOCK_BYTES, 0);
        let count = self.unpacker.unpack(&mut self.bytes[before..]);
        self.bytes.truncate(before + count.as_ref().map_or(0, |count| *count));
        self.head.extend(self.bytes[before..].iter().take(HEAD_BYTES - self.head.len()));
        Ok(count? > 0)
    }

    /// Drops the bytes that a position at `offset` does not check.
    pub fn forget_before(&mut self, offset: u64) {
        let count = offset.min(self.end()).saturating_sub(TAIL_BYTES as u64).saturating_sub(self.base);
        self.bytes.drain(..count as usize);
        self.base += count;
    }

    fn extend_to(&mut self, end: u64) -> io::Result<()> {
        while self.end() < end {
            if !self.extend()? {
                return Err(io::Error::other("the archive has become shorter"));
            }
        }
        Ok(())
    }
}

/// It serves the first bytes, and those from just before the last offset that it was moved to.
pub(crate) struct Unpacked {
    file: Arc<dyn File>,
    len: u64,
    window: Mutex<Window>,
}

impl Unpacked {
    /// `len` is how much the archive is known to yield.
    pub fn new(file: Arc<dyn File>, len: u64) -> io::Result<Self> {
        Ok(Self { window: Mutex::new(Window::new(Arc::clone(&file))?), file, len })
    }

    /// Moves a bounded step towards `offset`, and says whether it is there.
    pub fn move_to(&mut self, offset: u64) -> io::Result<bool> {
        let window = self.window.get_mut();
        let goal = offset.min(window.end() + STEP_BYTES);
        window.extend_to(goal)?;
        window.forget_before(goal);
        Ok(goal == offset)
    }
}

impl File for Unpacked {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let end = self.len.min(offset + buffer.len() as u64);
        if end <= offset {
            return Ok(0);
        }
        let mut window = self.window.lock();
        window.extend_to(end)?;
        let bytes = if end <= window.head.len() as u64 {
            &window.head[offset as usize..end as usize]
        } else if offset >= window.base {
            &window.bytes[(offset - window.base) as usize..(end - window.base) as usize]
        } else {
            return Err(ErrorKind::NotSeekable.into());
        };
        buffer[..bytes.len()].copy_from_slice(bytes);
        Ok(bytes.len())
    }

    fn write_at(&self, _: &[u8], _: u64) -> io::Result<usize> {
        Err(ErrorKind::Unsupported.into())
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync()
    }

    fn set_len(&self, _: u64) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn metadata(&self) -> io::Result<Metadata> {
        Ok(Metadata { len: self.len, ..self.file.metadata()? })
    }
}

impl fmt::Debug for Unpacked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Unpacked").field(&self.file).finish()
    }
}
