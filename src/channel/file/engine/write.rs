//! One write to a segment: the blocks that have become full, and the slot for the one that has not.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;

use super::pool::Writable;
use crate::channel::file::format::aligned::AlignedBuf;
use crate::channel::file::format::parity::Parity;
use crate::channel::file::format::slot::OpenBlock;
use crate::fs::{At, FileError};

/// The parity of all that has been written to a segment. It is kept up as the blocks pass, which spares reading them back.
#[derive(Debug)]
pub(crate) struct RunningParity {
    pub segment: u64,
    pub parity: Mutex<Parity>,
    /// The offset up to which the parity in the file covers the segment.
    pub stored: AtomicU64,
}

#[derive(Debug)]
pub(crate) struct Write {
    pub segment: Arc<Writable>,
    pub parity: Arc<RunningParity>,
    pub offset: u64,
    pub blocks: AlignedBuf,
    /// What follows `blocks`.
    pub open_block: OpenBlock,
    /// Its offset and its bytes.
    pub slot: Option<(u64, AlignedBuf)>,
    /// Whether the segment gets no more records.
    pub is_last: bool,
}

impl Write {
    pub fn write(&self) -> Result<(), FileError> {
        self.named("write", self.segment.file.write_all_at(&self.blocks, self.offset))?;
        if let Some((offset, slot)) = &self.slot {
            self.named("write", self.segment.file.write_all_at(slot, *offset))?;
        }
        if !self.blocks.is_empty() {
            let mut parity = self.parity.parity.lock();
            assert_eq!(parity.index.end(), self.offset, "a block was skipped, or written twice");
            parity.add(&self.blocks);
            parity.index.is_final = self.is_last;
        }
        Ok(())
    }

    pub fn sync(&self) -> Result<(), FileError> {
        self.named("sync", self.segment.file.sync())
    }

    fn named(&self, action: &'static str, result: std::io::Result<()>) -> Result<(), FileError> {
        result.or_else(|error| Err(error).at(action, &self.segment.name.path()))
    }
}
