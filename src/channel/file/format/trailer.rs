//! Where the parts of a segment lie. The length that it was made with alone decides that, so no damage can hide them.
//!
//! ```text
//! records … | slot 0 | index 0 | parity … | index 1 | slot 1
//! ```

use super::aligned::{AlignedBuf, BLOCK, BLOCK_BYTES};
use super::frame::{FrameWriter, Prefix};

/// The most blocks that a hole of 64 KiB touches.
pub(crate) const HOLE_BLOCKS: u64 = 17;
const BLOCKS_PER_COLUMN: u64 = 64;
/// An index has four bytes for each block, and at most this many more.
const INDEX_HEAD_BYTES: u64 = 32;
/// XORed with the segment's salt, so that no frame of the trailer passes for a record.
const SALT: u64 = u64::from_le_bytes(*b"trailer.");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Trailer {
    salt: u64,
    /// The offset at which the records must end.
    pub start: u64,
    pub index_bytes: u64,
    /// The number of parity blocks. A block's column is its number in the file modulo this.
    pub columns: u64,
}

impl Trailer {
    /// `None` if the file is too short to have one.
    pub fn of(salt: u64, file_bytes: u64) -> Option<Self> {
        let blocks = file_bytes / BLOCK;
        let columns = (blocks / BLOCKS_PER_COLUMN).max(HOLE_BLOCKS.min(blocks / 3));
        let index_blocks = (4 * blocks + INDEX_HEAD_BYTES).div_ceil(BLOCK);
        let records = blocks.checked_sub(columns + 2 * index_blocks + 2).filter(|records| *records > 0)?;
        Some(Self { salt: salt ^ SALT, start: records * BLOCK, index_bytes: index_blocks * BLOCK, columns })
    }

    pub fn slots(&self) -> [u64; 2] {
        [self.start, self.indexes()[1] + self.index_bytes]
    }

    pub fn indexes(&self) -> [u64; 2] {
        [self.start + BLOCK, self.parity_start() + self.columns * BLOCK]
    }

    pub fn parity_start(&self) -> u64 {
        self.start + BLOCK + self.index_bytes
    }

    /// Where the parity of the block at `offset` lies. It is in the same column, so a hole takes only one of the two.
    pub fn parity_of(&self, offset: u64) -> u64 {
        let row = self.columns * BLOCK;
        self.parity_start() + (offset + row - self.parity_start() % row) % row
    }

    /// Appends a frame that will lie at `offset`, and zeros up to `bytes`.
    pub(super) fn write_frame(&self, out: &mut AlignedBuf, mut offset: u64, payload: &[u8], bytes: usize) {
        let end = out.len() + bytes;
        FrameWriter { buffer: out, salt: self.salt, offset: &mut offset }.control(payload);
        assert!(out.len() <= end, "a frame of the trailer outgrew its place");
        out.resize(end);
    }

    /// The payload of the intact frame at the start of `bytes`, which lie at `offset`.
    pub(super) fn read_frame<'b>(&self, bytes: &'b [u8], offset: u64) -> Option<&'b [u8]> {
        Prefix::parse(bytes, self.salt, offset)?.intact_payload(bytes)
    }
}

/// A length from which on every file has room for `record_bytes` before its trailer.
#[inline]
pub(crate) fn file_bytes_for(record_bytes: u64) -> u64 {
    let blocks = record_bytes.div_ceil(BLOCK_BYTES as u64);
    let with_few_columns = ((blocks + 4) * 3 / 2).min(blocks + 4 + HOLE_BLOCKS);
    with_few_columns.max(blocks + blocks / 48 + 6) * BLOCK
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_the_length_that_is_asked_for_has_the_room() {
        for blocks in (1..5_000).chain([65_000, 300_000]) {
            for more in 0..4 {
                let trailer = Trailer::of(0, file_bytes_for(blocks * BLOCK) + more * BLOCK).unwrap();
                assert!(trailer.start >= blocks * BLOCK, "{blocks} + {more}");
            }
        }
    }

    #[test]
    fn a_hole_meets_no_column_twice_and_leaves_an_index() {
        for bytes in [256 << 10, 1 << 20, 4 << 20, 16 << 20, (16 << 20) + 5 * BLOCK] {
            let trailer = Trailer::of(0, bytes).unwrap();
            assert_eq!(trailer.slots()[1] + BLOCK, bytes);
            assert!(trailer.columns >= HOLE_BLOCKS);
            for offset in (0..trailer.start).step_by(BLOCK_BYTES) {
                let parity = trailer.parity_of(offset);
                assert!((trailer.parity_start()..trailer.indexes()[1]).contains(&parity));
                assert!(parity - offset >= HOLE_BLOCKS * BLOCK);
            }
        }
    }
}
