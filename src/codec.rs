//! The fields that cursors, records and snapshots are made of: numbers as LEB128, and bytes after their length.
//! Reading never panics, whatever the bytes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::varint;

pub(crate) struct Encoder<'a>(pub &'a mut Vec<u8>);

impl Encoder<'_> {
    pub fn byte(&mut self, byte: u8) -> &mut Self {
        self.raw(&[byte])
    }

    pub fn flag(&mut self, flag: bool) -> &mut Self {
        self.byte(flag.into())
    }

    pub fn number(&mut self, number: impl Into<u64>) -> &mut Self {
        varint::put(self.0, number.into());
        self
    }

    pub fn bytes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        varint::put_bytes(self.0, bytes.as_ref());
        self
    }

    pub fn path(&mut self, path: &Path) -> &mut Self {
        self.bytes(path.as_os_str().as_bytes())
    }

    /// Without a length: for a field of fixed size, or the last one.
    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn list<T>(
        &mut self,
        items: impl ExactSizeIterator<Item = T>,
        mut encode: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        self.number(items.len() as u64);
        for item in items {
            encode(self, item);
        }
        self
    }
}

pub(crate) struct Decoder<'a>(pub &'a [u8]);

impl<'a> Decoder<'a> {
    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn flag(&mut self) -> Option<bool> {
        Some(self.byte()? != 0)
    }

    /// `None` also if it does not fit the type.
    pub fn number<T: TryFrom<u64>>(&mut self) -> Option<T> {
        varint::take(&mut self.0)?.try_into().ok()
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        varint::take_bytes(&mut self.0)
    }

    pub fn string(&mut self) -> Option<String> {
        varint::take_str(&mut self.0).map(str::to_owned)
    }

    pub fn path(&mut self) -> Option<PathBuf> {
        Some(OsStr::from_bytes(self.bytes()?).into())
    }

    /// All that is left.
    #[cfg(feature = "inspect")]
    pub fn rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.0)
    }

    #[cfg(feature = "agent")]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Allocates only for the items that are really there, whatever the count claims.
    pub fn list<T>(&mut self, mut decode: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.number::<u64>()?).map(|_| decode(self)).collect()
    }
}
