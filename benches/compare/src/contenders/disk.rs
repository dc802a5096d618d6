//! The limit: direct, synchronous writes into a file that was written beforehand.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use logchute::fs::BLOCK_BYTES;
use memmap2::{Advice, MmapMut};
use rustix::fs::OFlags;

use super::{Contender, Queue};

const FILE_BYTES: u64 = 128 << 20;
const LARGEST_WRITE: usize = 4 << 20;
const HUGE_PAGE_BYTES: usize = 2 << 20;

pub const CONTENDER: Contender = Contender { name: "limit", open: |dir, _| Ok(Box::new(Disk::open(dir)?)) };

pub struct Disk {
    file: File,
    memory: MmapMut,
    written: AtomicU64,
}

impl Disk {
    pub fn open(dir: &Path) -> Result<Self> {
        let flags = (OFlags::DIRECT | OFlags::DSYNC).bits() as i32;
        let file =
            OpenOptions::new().write(true).create_new(true).custom_flags(flags).open(dir.join("limit"))?;
        // Direct writes are fastest from huge pages, so the limit gets them as logchute does.
        let mut memory = MmapMut::map_anon(LARGEST_WRITE + HUGE_PAGE_BYTES)?;
        memory.advise(Advice::HugePage)?;
        memory.copy_from_slice(&crate::load::body(0, LARGEST_WRITE + HUGE_PAGE_BYTES));
        let disk = Self { file, memory, written: 0.into() };
        for _ in 0..FILE_BYTES >> 20 {
            disk.write(1 << 20)?;
        }
        Ok(disk)
    }

    fn write(&self, bytes: usize) -> Result<()> {
        let blocks = &self.memory[self.memory.as_ptr().align_offset(HUGE_PAGE_BYTES)..];
        let blocks = &blocks[..bytes.next_multiple_of(BLOCK_BYTES)];
        let offset = self.written.fetch_add(blocks.len() as u64, Ordering::Relaxed) % FILE_BYTES;
        Ok(self.file.write_all_at(blocks, offset.min(FILE_BYTES - blocks.len() as u64))?)
    }
}

impl Queue for Disk {
    fn put(&self, _thread: usize, bodies: &[Vec<u8>]) -> Result<()> {
        self.write(bodies.len() * bodies[0].len())
    }

    fn take(&self, _events: usize) -> Result<Option<usize>> {
        Ok(None)
    }
}
