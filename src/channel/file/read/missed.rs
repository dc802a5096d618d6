//! Remembers the reads of slots, indexes and parity that failed.
//!
//! Most readers never need those, so each is tried only once. They get the patience that records get before
//! any bytes count as bad for want of them.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::bad_block::BadBlocks;
use super::window::ReadPolicy;
use crate::channel::file::format::aligned::AlignedBuf;
use crate::fs::{File, FileSystem, is_media_error};

#[derive(Debug)]
pub(super) struct MissedReads {
    /// Each one's offset and length.
    pub reads: RefCell<BTreeSet<(u64, u64)>>,
    /// Apart from those of the records, which show where events may be hidden.
    bad_blocks: BadBlocks,
}

impl MissedReads {
    pub fn new(fs: Arc<dyn FileSystem>) -> Self {
        Self { reads: RefCell::default(), bad_blocks: BadBlocks::new(fs) }
    }

    /// Whole blocks, or `None` if the disk does not give them at the first try.
    pub fn try_once(
        &self,
        policy: ReadPolicy,
        file: &dyn File,
        offset: u64,
        bytes: u64,
    ) -> io::Result<Option<AlignedBuf>> {
        let mut buffer = AlignedBuf::zeros(bytes as usize);
        match policy.read(file, &mut buffer, offset) {
            Err(error) if is_media_error(&error) => {
                self.reads.borrow_mut().insert((offset, bytes));
                Ok(None)
            }
            count => Ok((count? == buffer.len()).then_some(buffer)),
        }
    }

    /// Waits until one of them reads, or all have proved bad. Those at `known_bad` offsets have had their time.
    pub fn any_reads_again(
        &mut self,
        policy: ReadPolicy,
        (file, path): (&dyn File, &Path),
        known_bad: &BTreeSet<u64>,
    ) -> io::Result<bool> {
        while let Some((offset, bytes)) = self.reads.get_mut().first().copied() {
            let mut buffer = AlignedBuf::zeros(bytes as usize);
            let read = || policy.read(file, &mut buffer, offset);
            if !known_bad.contains(&offset) && self.bad_blocks.read((file, path), offset, read)?.is_some() {
                return Ok(true);
            }
            self.reads.get_mut().pop_first();
        }
        Ok(false)
    }
}
