//! A byte buffer that starts on a block boundary in memory, as direct I/O needs.

use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

/// The unit in which segments are laid out, read and written.
pub(crate) const BLOCK_BYTES: usize = 4096;
pub(crate) const BLOCK: u64 = BLOCK_BYTES as u64;
const HUGE_PAGE_BYTES: usize = 2 << 20;

pub(crate) fn block_floor(offset: u64) -> u64 {
    offset - offset % BLOCK
}

pub(crate) fn block_ceil(offset: u64) -> u64 {
    offset.next_multiple_of(BLOCK)
}

#[derive(Debug, Default)]
pub(crate) struct AlignedBuf {
    heap: Vec<u8>,
    /// In place of `heap`, for a large buffer.
    mapped: Option<MmapMut>,
    start: usize,
    len: usize,
}

impl AlignedBuf {
    /// From this size on it asks for huge pages. Direct I/O costs time for each separate piece of memory.
    pub const LARGE_BYTES: usize = 256 << 10;
    /// Above this, a buffer swollen by one large transaction is given back.
    const KEPT_BYTES: usize = 10 << 20;

    pub fn zeros(len: usize) -> Self {
        Self { len, ..Self::with_room_for(len) }
    }

    #[inline]
    pub fn extend(&mut self, bytes: &[u8]) {
        self.room(bytes.len()).copy_from_slice(bytes);
        self.len += bytes.len();
    }

    /// Appends what `fill` writes into `most` spare bytes. It returns how many that were.
    #[inline]
    pub fn extend_with(&mut self, most: usize, fill: impl FnOnce(&mut [u8]) -> usize) -> usize {
        let count = fill(self.room(most));
        self.len += count;
        count
    }

    /// Cuts the buffer, or extends it with zeros.
    pub fn resize(&mut self, len: usize) {
        let more = len.saturating_sub(self.len);
        for block in self.room(more).chunks_mut(BLOCK_BYTES) {
            block.copy_from_slice(&[0; BLOCK_BYTES][..block.len()]);
        }
        self.len = len;
    }

    pub fn is_swollen(&self) -> bool {
        self.memory().len() > Self::KEPT_BYTES
    }

    #[inline]
    pub fn reserve(&mut self, more: usize) {
        if self.memory().len() - self.start - self.len < more {
            self.grow(more);
        }
    }

    #[inline]
    fn room(&mut self, bytes: usize) -> &mut [u8] {
        self.reserve(bytes);
        let end = self.start + self.len;
        &mut self.memory_mut()[end..end + bytes]
    }

    #[cold]
    fn grow(&mut self, more: usize) {
        let needed = self.len + more;
        let mut larger = Self::with_room_for(needed + needed / 4 + BLOCK_BYTES);
        larger.extend(self);
        *self = larger;
    }

    fn with_room_for(bytes: usize) -> Self {
        let aligned = |memory: &[u8], to: usize| memory.as_ptr().addr().wrapping_neg() % to;
        if bytes >= Self::LARGE_BYTES {
            match map_huge_pages(bytes.next_multiple_of(HUGE_PAGE_BYTES) + HUGE_PAGE_BYTES) {
                Ok(map) => {
                    return Self {
                        start: aligned(&map, HUGE_PAGE_BYTES),
                        mapped: Some(map),
                        ..Self::default()
                    };
                }
                Err(error) => log::trace!("going on without huge pages: {error}"),
            }
        }
        let heap = vec![0; bytes + BLOCK_BYTES];
        Self { start: aligned(&heap, BLOCK_BYTES), heap, ..Self::default() }
    }

    #[inline]
    fn memory(&self) -> &[u8] {
        self.mapped.as_deref().unwrap_or(&self.heap)
    }

    #[inline]
    fn memory_mut(&mut self) -> &mut [u8] {
        self.mapped.as_deref_mut().unwrap_or(&mut self.heap)
    }
}

fn map_huge_pages(bytes: usize) -> std::io::Result<MmapMut> {
    let map = MmapMut::map_anon(bytes)?;
    #[cfg(target_os = "linux")]
    map.advise(memmap2::Advice::HugePage)?;
    Ok(map)
}

impl Deref for AlignedBuf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.memory()[self.start..self.start + self.len]
    }
}

impl DerefMut for AlignedBuf {
    fn deref_mut(&mut self) -> &mut [u8] {
        let used = self.start..self.start + self.len;
        &mut self.memory_mut()[used]
    }
}
