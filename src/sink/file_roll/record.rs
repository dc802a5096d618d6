//! The cursor of an open output file, and recovery from it.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::api::{ComponentError, Cursor, CursorUpdate};
use crate::event::MAX_BODY_BYTES;
use crate::fs::{At, File, FileError, FileSystem, Open, if_found, parent_dir};
use crate::varint;

/// Version 1: the path, then as varints whether there is an inode, the inode, the length, and the size
/// and CRC-32 of the bytes before that length.
const VERSION: u8 = 1;
const CHECKED_BYTES: usize = 1024;
/// More than one step can write: 2 MiB of events and then the largest one, with headers and framing.
const MAX_UNCOMMITTED_BYTES: u64 = MAX_BODY_BYTES as u64 + (16 << 20);

pub(super) struct Record {
    pub path: PathBuf,
    /// `None` until the file has been created.
    pub inode: Option<u64>,
    len: u64,
    checked: usize,
    check: u32,
}

impl Record {
    pub fn planned(path: PathBuf) -> Self {
        Self { path, inode: None, len: 0, checked: 0, check: 0 }
    }

    pub fn key(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn directory(&self) -> &Path {
        parent_dir(&self.path).unwrap_or(&self.path)
    }

    /// Notes that the file ends with `bytes`, from `offset` on.
    pub fn extend(&mut self, offset: u64, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.len = offset + bytes.len() as u64;
            self.checked = bytes.len().min(CHECKED_BYTES);
            self.check = crc32fast::hash(&bytes[bytes.len() - self.checked..]);
        }
    }

    pub fn cursor(&self) -> CursorUpdate {
        let mut bytes = Vec::with_capacity(self.path.as_os_str().len() + 32);
        varint::put_bytes(&mut bytes, self.path.as_os_str().as_bytes());
        let inode = [self.inode.is_some().into(), self.inode.unwrap_or(0)];
        for number in inode.into_iter().chain([self.len, self.checked as u64, self.check.into()]) {
            varint::put(&mut bytes, number);
        }
        CursorUpdate::set(self.key(), VERSION, bytes)
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        let path = OsStr::from_bytes(varint::take_bytes(&mut bytes)?).into();
        let mut next = || varint::take(&mut bytes);
        let (has_inode, inode, len, checked, check) = (next()?, next()?, next()?, next()?, next()?);
        (checked <= len.min(CHECKED_BYTES as u64)).then_some(Self {
            path,
            inode: (has_inode == 1).then_some(inode),
            len,
            checked: checked as usize,
            check: check.try_into().ok()?,
        })
    }

    fn describes(&self, file: &dyn File) -> io::Result<bool> {
        let metadata = file.metadata()?;
        let Some(inode) = self.inode else { return Ok(metadata.len == 0) };
        let mut last = vec![0; self.checked];
        let count = file.read_full_at(&mut last, self.len - self.checked as u64)?;
        Ok(metadata.id.inode == inode && count == last.len() && crc32fast::hash(&last) == self.check)
    }

    fn cut(&self, fs: &dyn FileSystem, suspect: bool) -> Result<(), FileError> {
        let path = &self.path;
        let Some(file) = if_found(fs.open(path, Open::Read)).at("open", path)? else { return Ok(()) };
        if suspect || !self.describes(&*file).at("read", path)? {
            let cause = if suspect { "the channel was damaged" } else { "something else has changed it" };
            log::warn!(
                "{} stays as it is, since {cause}; its last events may be written again",
                path.display()
            );
            return Ok(());
        }
        let (name, len) = (path.display(), self.len);
        let excess = file.metadata().at("examine", path)?.len.saturating_sub(len);
        if excess > MAX_UNCOMMITTED_BYTES {
            log::warn!(
                "{name} stays as it is, since the {excess} bytes after byte {len} are more than a crash leaves: \
                 another program added to it, or the channel is an old copy; some events may be written again"
            );
            return Ok(());
        }
        if excess > 0 {
            log::warn!(
                "cutting {name} back to {len} bytes, since no committed take covers the last {excess}"
            );
        }
        if len == 0 {
            return fs.remove_file(path).at("remove", path);
        }
        if excess > 0 {
            fs.open(path, Open::Write).and_then(|file| file.set_len(self.len)).at("cut back", path)?;
        }
        // Also where the length is right: a process that was killed may have cut without syncing.
        file.sync().at("sync", path)
    }
}

/// Durably removes from a file what no committed take covers. `next` is where the sink would write now.
pub(super) fn recover(fs: &dyn FileSystem, cursor: &Cursor, next: &Path) -> Result<(), ComponentError> {
    let record = Record::decode(&cursor.value.bytes).filter(|_| cursor.value.version == VERSION);
    let record = record.ok_or_else(|| {
        let key = &cursor.key;
        ComponentError::setup(format!(
            "its cursor `{key}` is from a newer logchute or another type of sink; run that, or rename this sink"
        ))
    })?;
    let sync = |()| if_found(fs.sync_dir(record.directory())).at("sync", record.directory());
    match record.cut(fs, cursor.suspect).and_then(sync) {
        // The sink may have been moved off a disk that will never work again.
        Err(error) if record.path.parent() != next.parent() => {
            let path = record.path.display();
            log::warn!(
                "giving up on {path}, in a former directory; its last events may be written again: {error}"
            );
            Ok(())
        }
        other => Ok(other.map(drop)?),
    }
}
