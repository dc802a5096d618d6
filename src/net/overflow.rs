//! The file in which unfinished requests wait when memory is short.
//!
//! A server has one, so that it takes one descriptor. It has no name, and exists only while it is in use.
//! Nothing in it has been acknowledged, so it is never synced.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

const BLOCK_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub(super) enum OverflowError {
    #[error("it is full; raise `max-overflow-bytes`")]
    Full,
    #[error("{0}; set `overflow-directory` to a writable directory with free space")]
    Io(#[from] io::Error),
}

pub(super) struct Overflow {
    /// The first that can be written is used.
    directories: Vec<PathBuf>,
    max_blocks: u64,
    current: Mutex<Weak<BlockFile>>,
}

struct BlockFile {
    file: File,
    blocks: Mutex<Blocks>,
}

#[derive(Default)]
struct Blocks {
    count: u64,
    free: Vec<u64>,
}

/// One connection's bytes in the file. Dropping it frees their blocks.
#[derive(Default)]
pub(super) struct Spilled {
    file: Option<Arc<BlockFile>>,
    blocks: Vec<u64>,
    len: usize,
}

impl Overflow {
    pub fn new(directory: Option<PathBuf>, max_bytes: u64) -> Self {
        // `/tmp` is often in memory, and the packaged service can write only to its working directory.
        let usual = || {
            let chosen = std::env::var_os("TMPDIR").map(PathBuf::from);
            chosen.into_iter().chain(["/var/tmp", "/tmp", "."].map(PathBuf::from)).collect()
        };
        Self {
            directories: directory.map_or_else(usual, |directory| vec![directory]),
            max_blocks: max_bytes / BLOCK_BYTES as u64,
            current: Mutex::default(),
        }
    }

    /// Adds all of `bytes`, or none.
    pub fn append(&self, spilled: &mut Spilled, mut bytes: &[u8]) -> Result<(), OverflowError> {
        let shared = spilled.file.clone().map_or_else(|| self.open(), Ok)?;
        let missing = (spilled.len + bytes.len()).div_ceil(BLOCK_BYTES).saturating_sub(spilled.blocks.len());
        spilled.blocks.extend(shared.blocks.lock().take(missing, self.max_blocks)?);
        let (file, mut end) = (&spilled.file.insert(shared).file, spilled.len);
        while !bytes.is_empty() {
            let (block, offset) = (spilled.blocks[end / BLOCK_BYTES], end % BLOCK_BYTES);
            let (piece, rest) = bytes.split_at(bytes.len().min(BLOCK_BYTES - offset));
            file.write_all_at(piece, block * BLOCK_BYTES as u64 + offset as u64)?;
            (bytes, end) = (rest, end + piece.len());
        }
        spilled.len = end;
        Ok(())
    }

    fn open(&self) -> io::Result<Arc<BlockFile>> {
        let mut current = self.current.lock();
        if let Some(open) = current.upgrade() {
            return Ok(open);
        }
        let mut file = Err(io::ErrorKind::NotFound.into());
        for directory in &self.directories {
            file = file.or_else(|_| tempfile::tempfile_in(directory));
        }
        let shared = Arc::new(BlockFile { file: file?, blocks: Mutex::default() });
        *current = Arc::downgrade(&shared);
        Ok(shared)
    }
}

impl Blocks {
    fn take(&mut self, wanted: usize, max_blocks: u64) -> Result<Vec<u64>, OverflowError> {
        let reused = wanted.min(self.free.len());
        let new = self.count..self.count + (wanted - reused) as u64;
        if new.end > max_blocks {
            return Err(OverflowError::Full);
        }
        self.count = new.end;
        Ok(self.free.drain(self.free.len() - reused..).chain(new).collect())
    }
}

impl Spilled {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Its bytes, followed by `tail`.
    pub fn read_with(&self, tail: &[u8]) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.len + tail.len()];
        let (front, back) = bytes.split_at_mut(self.len);
        back.copy_from_slice(tail);
        if let Some(shared) = &self.file {
            for (piece, block) in front.chunks_mut(BLOCK_BYTES).zip(&self.blocks) {
                shared.file.read_exact_at(piece, block * BLOCK_BYTES as u64)?;
            }
        }
        Ok(bytes)
    }
}

impl Drop for Spilled {
    fn drop(&mut self) {
        if let Some(shared) = &self.file {
            shared.blocks.lock().free.append(&mut self.blocks);
        }
    }
}
