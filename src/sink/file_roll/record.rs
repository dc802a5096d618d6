//! The cursor of an open output file.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::api::{ComponentError, Cursor, CursorUpdate};
use crate::fs::{File, parent_dir};
use crate::varint;

/// Version 1: the path, then as varints whether there is an inode, the inode, the length, and the size
/// and CRC-32 of the bytes before that length.
const VERSION: u8 = 1;
const CHECKED_BYTES: usize = 1024;

pub(super) struct Record {
    pub path: PathBuf,
    /// `None` until the file has been created.
    pub inode: Option<u64>,
    pub len: u64,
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

    /// Notes that the file has the length `len`, and ends with `bytes`.
    pub fn extend(&mut self, len: u64, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.len = len;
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

    pub fn from_cursor(Cursor { key, value, .. }: &Cursor) -> Result<Self, ComponentError> {
        Self::decode(&value.bytes).filter(|_| value.version == VERSION).ok_or_else(|| {
            ComponentError::setup(format!(
                "its cursor `{key}` is from a newer logchute or another type of sink; run that, or rename this sink"
            ))
        })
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

    /// Whether this is still the file that the sink wrote.
    pub fn describes(&self, file: &dyn File) -> io::Result<bool> {
        let mut last = vec![0; self.checked];
        let count = file.read_full_at(&mut last, self.len - self.checked as u64)?;
        let is_same_inode = Some(file.metadata()?.id.inode) == self.inode;
        Ok(is_same_inode && count == last.len() && crc32fast::hash(&last) == self.check)
    }
}
