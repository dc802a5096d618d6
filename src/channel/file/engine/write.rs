//! One write to a segment: the blocks that have become full, and the slot for the one that has not.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;

use super::pool::Writable;
use crate::channel::file::format::aligned::AlignedBuf;
use crate::channel::file::format::parity::Parity;
use crate::channel::file::format::slot::OpenBlock;
use crate::channel::sync;
use crate::fs::{At, FileError};

/// Below this, handing the parity over takes about as long as working it out. The model checker's writes are all small.
const SHARED_WRITE_BYTES: usize = if cfg!(shuttle) { 1 } else { 32 << 10 };

/// The parity of all that has been written to a segment, or is being written. It is kept up as the blocks pass, which spares reading them back.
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
        Ok(())
    }

    /// Each write to a segment must be added once, and in order.
    pub fn add_to_parity(&self) {
        if !self.blocks.is_empty() {
            let mut parity = self.parity.parity.lock();
            assert_eq!(parity.index.end(), self.offset, "a block was skipped, or written twice");
            parity.add(&self.blocks);
            parity.index.is_final = self.is_last;
        }
    }

    pub fn is_worth_sharing(&self) -> bool {
        self.blocks.len() >= SHARED_WRITE_BYTES
    }

    pub fn sync(&self) -> Result<(), FileError> {
        self.named("sync", self.segment.file.sync())
    }

    fn named(&self, action: &'static str, result: std::io::Result<()>) -> Result<(), FileError> {
        result.or_else(|error| Err(error).at(action, &self.segment.name.path()))
    }
}

/// The write under way, until it is in the parity. A committer that waits for the disk can add it meanwhile.
/// Waking a thread for that would cost more than it saves.
#[derive(Default)]
pub(crate) struct PendingParity(sync::Mutex<Option<Arc<Write>>>);

impl PendingParity {
    pub fn set(&self, write: &Arc<Write>) {
        *self.0.lock() = Some(Arc::clone(write));
    }

    /// Returns once the write is added and let go of, by this thread or another.
    pub fn finish(&self) {
        let mut pending = self.0.lock();
        if let Some(write) = pending.take() {
            write.add_to_parity();
        }
    }
}
