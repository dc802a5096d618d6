//! Reads the blocks that stand in for records: slots, indexes, parity, and the others in a bad block's column.
//!
//! A reader can often do without one of them, so each is tried once. If that was not enough, they get the patience
//! that records get, since events may be written off for want of them.

use std::cell::{Cell, RefCell};
use std::io;
use std::path::Path;

use super::bad_block::BadBlocks;
use super::window::ReadPolicy;
use crate::channel::file::format::aligned::AlignedBuf;
use crate::channel::file::format::slot::OpenBlock;
use crate::fs::{File, is_media_error};

/// Reads whole blocks at an offset. `None` if the disk will not give them.
pub(super) type ReadBlocks<'a> = &'a dyn Fn(u64, u64) -> io::Result<Option<AlignedBuf>>;

pub(super) struct RawReader<'a> {
    pub policy: ReadPolicy,
    pub file: &'a dyn File,
    pub path: &'a Path,
    pub bad_blocks: &'a RefCell<BadBlocks>,
    /// What the slots hold.
    pub open_blocks: &'a [OpenBlock],
}

impl RawReader<'_> {
    /// Runs `job`, and runs it again with patient reads if one has failed and its outcome is not enough.
    pub fn attempt<T>(
        &self,
        job: impl Fn(ReadBlocks<'_>) -> io::Result<T>,
        is_enough: impl Fn(&T) -> bool,
    ) -> io::Result<T> {
        let has_failed = Cell::new(false);
        let outcome = job(&|offset, bytes| {
            let blocks = self.once(offset, bytes)?;
            has_failed.set(has_failed.get() || blocks.is_none());
            Ok(blocks)
        })?;
        if !has_failed.get() || is_enough(&outcome) || self.policy == ReadPolicy::FailFast {
            return Ok(outcome);
        }
        job(&|offset, bytes| self.patiently(offset, bytes))
    }

    pub fn once(&self, offset: u64, bytes: u64) -> io::Result<Option<AlignedBuf>> {
        let mut buffer = AlignedBuf::zeros(bytes as usize);
        match self.policy.read(self.file, &mut buffer, offset) {
            Err(error) if is_media_error(&error) => Ok(None),
            count => Ok((count? == buffer.len()).then_some(buffer)),
        }
    }

    fn patiently(&self, offset: u64, bytes: u64) -> io::Result<Option<AlignedBuf>> {
        let mut buffer = AlignedBuf::zeros(bytes as usize);
        let read = || self.policy.read(self.file, &mut buffer, offset);
        let count = self.bad_blocks.borrow_mut().read((self.file, self.path), offset, read)?;
        Ok((count == Some(buffer.len())).then_some(buffer))
    }
}
