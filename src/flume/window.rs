//! Buffered reading at any offset of a log.

use std::io;
use std::path::PathBuf;

use super::cipher::Cipher;
use super::record::PREFIX_BYTES;
use super::{Log, ReadErrors, Store};
use crate::fs::{At, BLOCK_BYTES, File, FileError, Open};

/// The least that is read at once.
const WINDOW_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub(super) struct Window {
    file: Box<dyn File>,
    path: PathBuf,
    pub len: u64,
    read_errors: ReadErrors,
    start: u64,
    bytes: Vec<u8>,
    pub cipher: Option<Cipher>,
    decrypted: Vec<u8>,
}

impl Window {
    /// `None` if a running Flume has deleted the log, which it does only to what it has delivered.
    pub(super) fn open(store: &Store, log: &Log) -> Result<Option<Self>, FileError> {
        let file = match store.fs.open(&log.path, Open::Read) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && store.holder.is_some() => {
                return Ok(None);
            }
            other => other.at("open", &log.path)?,
        };
        // Pointers cannot name anything further.
        let len = log.len.min(u32::MAX.into());
        let (path, read_errors) = (log.path.clone(), store.read_errors);
        let (bytes, cipher, decrypted) = (Vec::new(), log.cipher.clone(), Vec::new());
        Ok(Some(Self { file, path, len, read_errors, start: 0, bytes, cipher, decrypted }))
    }

    /// At least `wanted` bytes from `offset` on, unless the log ends first.
    pub(super) fn bytes_at(&mut self, offset: u64, wanted: usize) -> Result<&[u8], FileError> {
        let available = self.len.saturating_sub(offset);
        let end = offset + available.min(wanted as u64);
        if offset < self.start || end > self.start + self.bytes.len() as u64 {
            self.bytes.resize(available.min(wanted.max(WINDOW_BYTES) as u64) as usize, 0);
            self.start = offset;
            let count = self.fill().inspect_err(|_| self.bytes.clear()).at("read", &self.path)?;
            self.bytes.truncate(count);
        }
        Ok(&self.bytes[(offset - self.start) as usize..])
    }

    /// Like [`bytes_at`](Self::bytes_at), decrypted as a record that starts at `offset`.
    pub(super) fn record_at(&mut self, offset: u64, wanted: usize) -> Result<&[u8], FileError> {
        let Some(cipher) = self.cipher.clone() else { return self.bytes_at(offset, wanted) };
        let mut record = std::mem::take(&mut self.decrypted);
        let stored = self.bytes_at(offset, wanted)?;
        stored[..stored.len().min(wanted)].clone_into(&mut record);
        cipher.apply(record.get_mut(PREFIX_BYTES..).unwrap_or_default());
        self.decrypted = record;
        Ok(&self.decrypted)
    }

    fn fill(&mut self) -> io::Result<usize> {
        if let Ok(count) = self.file.read_full_at(&mut self.bytes, self.start) {
            return Ok(count);
        }
        // Try again by the block, so that a bad one costs no more than itself.
        let (mut offset, mut rest) = (self.start, self.bytes.as_mut_slice());
        while !rest.is_empty() {
            let to_boundary = BLOCK_BYTES - (offset % BLOCK_BYTES as u64) as usize;
            let (block, after) = rest.split_at_mut(to_boundary.min(rest.len()));
            match self.file.read_full_at(block, offset) {
                Ok(count) => block[count..].fill(0),
                Err(_) if self.read_errors == ReadErrors::AreDamage => block.fill(0),
                Err(error) => return Err(error),
            }
            (offset, rest) = (offset + block.len() as u64, after);
        }
        Ok(self.bytes.len())
    }
}
