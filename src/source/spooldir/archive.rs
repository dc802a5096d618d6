//! A compressed file's contents, unpacked a step at a time into a window that deserializers read like a file.

use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::avro::MAX_FILE_HEADER_BYTES;
use crate::fs::{File, Metadata};
use crate::source::unpack::{Compression, UnpackError, Unpacker};

/// How much is unpacked between two chances to stop, and how far ahead of the bookmark at the least.
const STEP_BYTES: usize = 1 << 20;
/// How much stays behind the bookmark, for its checksum.
const BEHIND_BYTES: u64 = 64 << 10;
/// What the usual tools add to the name of a file that they compress.
const EXTENSIONS: [&str; 4] = ["gz", "zst", "xz", "bz2"];

/// The names that `path` would have if it were compressed in place.
pub(super) fn compressed_names(path: &Path) -> impl Iterator<Item = PathBuf> {
    EXTENSIONS.into_iter().map(|extension| path.with_added_extension(extension))
}

/// The name that `path` had, if it is that of a file that was compressed in place.
pub(super) fn uncompressed_name(path: &Path) -> Option<PathBuf> {
    EXTENSIONS.contains(&path.extension()?.to_str()?).then(|| path.with_extension(""))
}

pub(super) fn detect(file: &dyn File) -> io::Result<Option<Compression>> {
    let mut head = [0; Compression::HEAD_BYTES];
    let count = file.read_full_at(&mut head, 0)?;
    Ok(Compression::detect(&head[..count]))
}

pub(super) struct Archive {
    compression: Compression,
    file: Arc<dyn File>,
    unpacker: Unpacker<Sequential>,
    window: Window,
    /// How far ahead of the bookmark to unpack. It grows for a long event.
    ahead: u64,
    /// How the contents ended, once they have.
    end: Option<Result<(), UnpackError>>,
}

impl Archive {
    pub fn new(compression: Compression, file: Arc<dyn File>) -> Self {
        let unpacker = Unpacker::new(compression, Sequential { file: Arc::clone(&file), offset: 0 });
        Self { compression, file, unpacker, window: Window::default(), ahead: STEP_BYTES as u64, end: None }
    }

    /// Goes back to the first byte.
    pub fn rewind(&mut self) {
        *self = Self::new(self.compression, Arc::clone(&self.file));
    }

    /// The contents around the bookmark, and their first bytes.
    pub fn window(&self) -> &dyn File {
        &self.window
    }

    /// How many bytes have been unpacked.
    pub fn unpacked(&self) -> u64 {
        self.window.base + self.window.bytes.len() as u64
    }

    pub fn end(&self) -> Option<&Result<(), UnpackError>> {
        self.end.as_ref()
    }

    /// Whether the contents are many files in one, which would give lines with their headers in them.
    pub fn is_tar(&self) -> bool {
        matches!(self.window.head.get(257..265), Some(b"ustar\x0000" | b"ustar  \0"))
    }

    /// Whether the window holds enough to read from `offset`.
    pub fn reaches(&self, offset: u64) -> bool {
        self.end.is_some() || self.unpacked() >= offset.saturating_add(self.ahead)
    }

    /// Says whether the last read found an event. If not, the next sees twice as much; each deserializer has a limit.
    pub fn note_read(&mut self, found_event: bool) {
        self.ahead = if found_event { STEP_BYTES as u64 } else { self.ahead.saturating_mul(2) };
    }

    /// Unpacks one step, and forgets what lies well before `offset`.
    pub fn advance(&mut self, offset: u64) -> io::Result<()> {
        let Window { head, base, bytes } = &mut self.window;
        let stale = offset.saturating_sub(BEHIND_BYTES).saturating_sub(*base).min(bytes.len() as u64);
        bytes.drain(..stale as usize);
        *base += stale;
        if stale > 0 {
            bytes.shrink_to(bytes.len() + 4 * STEP_BYTES);
        }
        let before = bytes.len();
        let read = (&mut self.unpacker).take(STEP_BYTES as u64).read_to_end(bytes);
        head.extend_from_slice(&bytes[before..bytes.len().min(before + MAX_FILE_HEADER_BYTES - head.len())]);
        match read.map_err(UnpackError::from_io) {
            Ok(STEP_BYTES) => {}
            Err(UnpackError::Io(error)) => return Err(error),
            end => self.end = Some(end.map(drop)),
        }
        Ok(())
    }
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

#[derive(Debug, Default)]
struct Window {
    head: Vec<u8>,
    /// The contents from `base` on.
    bytes: Vec<u8>,
    base: u64,
}

impl File for Window {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut rest = match offset.checked_sub(self.base) {
            Some(index) => self.bytes.get(index as usize..).unwrap_or_default(),
            None if offset < self.head.len() as u64 => &self.head[offset as usize..],
            None => return Err(io::Error::other("a part of the archive is wanted that has been passed")),
        };
        rest.read(buffer)
    }

    fn write_at(&self, _: &[u8], _: u64) -> io::Result<usize> {
        Err(ErrorKind::Unsupported.into())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn set_len(&self, _: u64) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn metadata(&self) -> io::Result<Metadata> {
        Err(ErrorKind::Unsupported.into())
    }
}
