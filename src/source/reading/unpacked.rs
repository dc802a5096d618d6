//! An archive's contents, as a file that is read from front to back.

use std::fmt;
use std::io::{self, ErrorKind, Read};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{TAIL_BYTES, read_up_to};
use crate::fs::{File, Metadata};
use crate::unpack::{Compression, UnpackError, Unpacker};

/// Always the same, since how much a damaged archive yields depends on it.
const BLOCK_BYTES: usize = 64 << 10;
/// How much room is kept from one long event to the next.
const SPARE_BYTES: usize = 4 << 20;

/// It serves the first bytes of the contents, and those that have been unpacked and not forgotten.
pub(crate) struct Unpacked {
    /// How much the archive yields, if that is known. Reads then unpack what they need.
    len: Option<u64>,
    buffers: Mutex<Buffers>,
}

struct Buffers {
    /// `None` once it has been closed.
    unpacker: Option<Unpacker<Sequential>>,
    head: Vec<u8>,
    max_head_bytes: usize,
    /// The contents from `base` on.
    bytes: Vec<u8>,
    base: u64,
}

struct Sequential {
    file: Arc<dyn File>,
    offset: u64,
}

impl Read for Sequential {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.offset).inspect(|count| self.offset += *count as u64)
    }
}

impl Unpacked {
    /// `None` unless the file is in a format that can be unpacked.
    pub fn open(file: &Arc<dyn File>, max_head_bytes: usize, len: Option<u64>) -> io::Result<Option<Self>> {
        Ok(Compression::detect(&read_up_to(&**file, 0, Compression::HEAD_BYTES)?).map(|compression| {
            let unpacker = Some(Unpacker::new(compression, Sequential { file: Arc::clone(file), offset: 0 }));
            let buffers = Buffers { unpacker, head: Vec::new(), max_head_bytes, bytes: Vec::new(), base: 0 };
            Self { len, buffers: Mutex::new(buffers) }
        }))
    }

    /// How many bytes have been unpacked.
    pub fn end(&self) -> u64 {
        let buffers = self.buffers.lock();
        buffers.base + buffers.bytes.len() as u64
    }

    /// Unpacks a little more, and says whether there was any.
    pub fn extend(&self) -> Result<bool, UnpackError> {
        let Buffers { unpacker, head, max_head_bytes, bytes, .. } = &mut *self.buffers.lock();
        let (Some(unpacker), before) = (unpacker, bytes.len()) else { return Ok(false) };
        bytes.resize(before + BLOCK_BYTES, 0);
        let count = unpacker.unpack(&mut bytes[before..]);
        bytes.truncate(before + count.as_ref().map_or(0, |count| *count));
        head.extend_from_slice(&bytes[before..bytes.len().min(before + *max_head_bytes - head.len())]);
        Ok(count? > 0)
    }

    /// Unpacks up to an offset that the archive is known to reach.
    pub fn extend_to(&self, end: u64) -> io::Result<()> {
        while self.end() < end {
            if !self.extend().map_err(io::Error::other)? {
                return Err(io::Error::other("the archive has become shorter"));
            }
        }
        Ok(())
    }

    /// Frees all but what has been unpacked from `offset` on, and the bytes that a position there checks.
    pub fn close_at(&self, offset: u64) {
        self.forget_before(offset);
        let buffers = &mut *self.buffers.lock();
        buffers.unpacker = None;
        buffers.bytes.shrink_to_fit();
    }

    /// Drops the bytes that a position at `offset` does not check.
    pub fn forget_before(&self, offset: u64) {
        let first_kept = offset.min(self.end()).saturating_sub(TAIL_BYTES as u64);
        let buffers = &mut *self.buffers.lock();
        let count = first_kept.saturating_sub(buffers.base);
        if count > 0 {
            buffers.bytes.drain(..count as usize);
            buffers.bytes.shrink_to(buffers.bytes.len() + SPARE_BYTES);
            buffers.base += count;
        }
    }
}

impl File for Unpacked {
    fn read_at(&self, mut buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        if let Some(len) = self.len {
            let wanted = len.saturating_sub(offset).min(buffer.len() as u64);
            self.extend_to(len.min(offset + wanted))?;
            buffer = &mut buffer[..wanted as usize];
        }
        let Buffers { head, bytes, base, .. } = &*self.buffers.lock();
        let mut rest = match offset.checked_sub(*base) {
            Some(index) => bytes.get(index as usize..).unwrap_or_default(),
            None if offset < head.len() as u64 => &head[offset as usize..],
            None => return Err(io::Error::other("a part of the archive is wanted that has been passed")),
        };
        rest.read(buffer)
    }

    fn write_at(&self, _: &[u8], _: u64) -> io::Result<usize> {
        Err(ErrorKind::Unsupported.into())
    }

    fn sync(&self) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn set_len(&self, _: u64) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn metadata(&self) -> io::Result<Metadata> {
        Err(ErrorKind::Unsupported.into())
    }
}

impl fmt::Debug for Unpacked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Unpacked")
    }
}
