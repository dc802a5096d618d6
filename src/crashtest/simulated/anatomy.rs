//! Where the parts of a stored segment lie, so that tests can aim their damage. It is written from `docs/format.md`,
//! and shares no code with the channel.

use std::ops::Range;

use crate::fs::BLOCK_BYTES;
#[cfg(feature = "internals")]
use crate::varint;

/// A frame's check, guard and stamp.
pub(super) const FIXED_BYTES: usize = 8;
pub(super) const WITNESS_AT: usize = 40;
pub(super) const SLOT_CONTENT_AT: usize = 96;

/// The offsets of a segment's parts.
#[derive(Clone, Debug)]
pub struct Anatomy {
    /// The two slots. The room for records ends at the first.
    pub slots: [usize; 2],
    /// The two indexes.
    pub indexes: [usize; 2],
    /// The parity between them.
    #[cfg_attr(not(feature = "internals"), expect(dead_code))]
    pub parity: Range<usize>,
}

impl Anatomy {
    /// Of a segment with these bytes.
    pub fn of(file: &[u8]) -> Self {
        let blocks = file.len() / BLOCK_BYTES;
        let parity_bytes = (blocks / 64).max(17.min(blocks / 3)) * BLOCK_BYTES;
        let index_bytes = (4 * blocks + 32).next_multiple_of(BLOCK_BYTES);
        let last = (blocks - 1) * BLOCK_BYTES;
        let parity = last - index_bytes - parity_bytes..last - index_bytes;
        let indexes = [parity.start - index_bytes, parity.end];
        Self { slots: [indexes[0] - BLOCK_BYTES, last], indexes, parity }
    }
}

#[cfg(feature = "internals")]
impl Anatomy {
    /// How many bytes from the segment's start the parity covers.
    pub fn covered(file: &[u8]) -> usize {
        two_numbers(&file[Self::of(file).indexes[1]..])
            .map_or(0, |[_, crc_bytes]| crc_bytes / 4 * BLOCK_BYTES)
    }

    /// For each slot in use, the offset of its contents and the offsets in the log that they stand for.
    pub fn open_blocks(file: &[u8]) -> Vec<(usize, Range<usize>)> {
        let open_block = |slot: usize| {
            let [block, len] = two_numbers(&file[slot..])?;
            Some((slot + SLOT_CONTENT_AT, block * BLOCK_BYTES..block * BLOCK_BYTES + len))
        };
        Self::of(file).slots.into_iter().filter_map(open_block).collect()
    }

    /// The room for records, with the slots laid over it.
    pub fn log(file: &[u8]) -> Vec<u8> {
        let mut log = file[..Self::of(file).slots[0]].to_vec();
        for (at, offsets) in Self::open_blocks(file) {
            log[offsets.clone()].copy_from_slice(&file[at..at + offsets.len()]);
        }
        log
    }

    /// Does damage that is beyond healing: it applies `harm` to every copy of the log's bytes, and wipes the parity.
    pub fn ruin(file: &mut [u8], harm: impl FnOnce(&mut [u8])) {
        let (before, open_blocks) = (Self::log(file), Self::open_blocks(file));
        let mut after = before.clone();
        harm(&mut after);
        let blocks = before.chunks(BLOCK_BYTES).zip(after.chunks(BLOCK_BYTES));
        for ((before, after), stored) in blocks.zip(file.chunks_mut(BLOCK_BYTES)) {
            if stored == before {
                stored.copy_from_slice(after);
            } else if before != after {
                // It is in a slot, so only what the harm changes reaches its place.
                (0..BLOCK_BYTES).filter(|at| before[*at] != after[*at]).for_each(|at| stored[at] = after[at]);
            }
        }
        for (at, offsets) in open_blocks {
            file[at..at + offsets.len()].copy_from_slice(&after[offsets]);
        }
        let parity = Self::of(file).parity;
        file[parity].fill(0);
    }
}

/// The first two numbers in the payload of the frame that starts here. `None` for zeros.
#[cfg(feature = "internals")]
fn two_numbers(frame: &[u8]) -> Option<[usize; 2]> {
    let mut rest = &frame[FIXED_BYTES..];
    varint::take(&mut rest).filter(|word| word & 3 == 3)?;
    Some([varint::take(&mut rest)? as usize, varint::take(&mut rest)? as usize])
}
