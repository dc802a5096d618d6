//! A compressed file's contents, unpacked a step at a time ahead of the bookmark.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::avro::MAX_FILE_HEADER_BYTES;
use crate::fs::File;
use crate::source::reading::{Unpacked, read_up_to};
use crate::unpack::UnpackError;

/// How much is unpacked between two chances to stop, and how far ahead of the bookmark at the least.
const STEP_BYTES: u64 = 1 << 20;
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

pub(super) struct Archive {
    pub contents: Unpacked,
    /// How the contents ended, once they have.
    pub end: Option<Result<(), UnpackError>>,
    /// How far ahead of the bookmark to unpack. It grows for a long event.
    ahead: u64,
}

impl Archive {
    /// `None` unless the file is in a format that can be unpacked.
    pub fn open(file: &Arc<dyn File>) -> io::Result<Option<Self>> {
        let contents = Unpacked::open(file, MAX_FILE_HEADER_BYTES, None)?;
        Ok(contents.map(|contents| Self { contents, end: None, ahead: STEP_BYTES }))
    }

    /// Whether the contents are many files in one, which would give lines with their headers in them.
    pub fn is_tar(&self) -> io::Result<bool> {
        Ok(matches!(&*read_up_to(&self.contents, 257, 8)?, b"ustar\x0000" | b"ustar  \0"))
    }

    /// Whether enough has been unpacked to read from `offset`.
    pub fn reaches(&self, offset: u64) -> bool {
        self.end.is_some() || self.contents.end() >= offset.saturating_add(self.ahead)
    }

    /// Says whether the last read found an event. If not, the next sees twice as much; each deserializer has a limit.
    pub fn note_read(&mut self, found_event: bool) {
        self.ahead = if found_event { STEP_BYTES } else { self.ahead.saturating_mul(2) };
    }

    /// Unpacks one step, and forgets what lies well before `offset`.
    pub fn advance(&mut self, offset: u64) -> io::Result<()> {
        self.contents.forget_before(offset);
        let goal = self.contents.end() + STEP_BYTES;
        while self.end.is_none() && self.contents.end() < goal {
            match self.contents.extend() {
                Ok(true) => {}
                Err(UnpackError::Io(error)) => return Err(error),
                end => self.end = Some(end.map(drop)),
            }
        }
        Ok(())
    }
}
