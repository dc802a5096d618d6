//! A byte buffer that starts on a block boundary in memory, as direct I/O needs.

use std::ops::{Deref, DerefMut};

use crate::fs::BLOCK_BYTES;

const BLOCK: u64 = BLOCK_BYTES as u64;

pub(super) fn block_floor(offset: u64) -> u64 {
    offset - offset % BLOCK
}

pub(super) fn block_ceil(offset: u64) -> u64 {
    offset.next_multiple_of(BLOCK)
}

#[derive(Debug, Default)]
pub(super) struct AlignedBuf {
    bytes: Vec<u8>,
    start: usize,
}

impl AlignedBuf {
    /// Above this, a buffer swollen by one large transaction is given back.
    const KEPT_BYTES: usize = 8 << 20;

    pub fn zeros(len: usize) -> Self {
        let mut buffer = Self::default();
        buffer.resize(len);
        buffer
    }

    #[inline]
    pub fn extend(&mut self, bytes: &[u8]) {
        self.reserve(bytes.len());
        self.bytes.extend_from_slice(bytes);
    }

    /// Cuts the buffer, or extends it with zeros.
    pub fn resize(&mut self, len: usize) {
        self.reserve(len.saturating_sub(self.len()));
        let end = self.start + len;
        self.bytes.truncate(end);
        while self.bytes.len() < end {
            self.bytes.extend_from_slice(&[0; BLOCK_BYTES][..BLOCK_BYTES.min(end - self.bytes.len())]);
        }
    }

    pub fn is_swollen(&self) -> bool {
        self.bytes.capacity() > Self::KEPT_BYTES
    }

    #[inline]
    pub fn reserve(&mut self, more: usize) {
        if self.bytes.capacity() - self.bytes.len() < more {
            self.grow(more);
        }
    }

    #[cold]
    fn grow(&mut self, more: usize) {
        let needed = self.len() + more;
        let mut bytes: Vec<u8> = Vec::with_capacity(needed + needed / 4 + 2 * BLOCK_BYTES);
        let start = bytes.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
        bytes.extend_from_slice(&[0; BLOCK_BYTES][..start]);
        bytes.extend_from_slice(self);
        *self = Self { bytes, start };
    }
}

impl Deref for AlignedBuf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

impl DerefMut for AlignedBuf {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.start..]
    }
}
