//! The slots, which hold the log's last block while that is not full.
//!
//! A block is written to its own place once, when it is full. Until then each write puts it in the slot that the
//! last sync did not, so no write touches the only copy of an acknowledged byte.

use super::aligned::{AlignedBuf, BLOCK, BLOCK_BYTES};
use super::queue::Point;
use super::trailer::Trailer;
use crate::codec::{Decoder, Encoder};

/// The header stands twice, so that one bad byte does not hide what the slot holds.
const HEADER_BYTES: usize = 20;
const WITNESS_BYTES: usize = 56;
const WITNESS_AT: usize = 2 * HEADER_BYTES;
const CONTENT_AT: usize = WITNESS_AT + WITNESS_BYTES;
/// The most bytes of a block that a slot holds.
pub(crate) const SLOT_CAPACITY: usize = BLOCK_BYTES - CONTENT_AT;

/// The first bytes of the block at `offset`, as they will stay.
#[derive(Clone, Debug, Default)]
pub(crate) struct OpenBlock {
    pub offset: u64,
    pub bytes: Vec<u8>,
}

impl OpenBlock {
    pub fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }
}

/// The segment was synced up to `durable`, and this is how the queue stood there. It lies far from the log's end,
/// so the loss of that end is seen as damage, and not as a write that never finished.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Witness {
    pub durable: u64,
    pub next_seq: u64,
    pub low_water: Point,
}

impl Witness {
    pub fn decode(payload: &[u8]) -> Option<Self> {
        let mut fields = Decoder(payload);
        Some(Self { next_seq: fields.bounded()?, durable: fields.bounded()?, low_water: fields.point()? })
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Slot {
    pub block: OpenBlock,
    /// Whether its header can be read. A segment is made with both, and no write touches both.
    pub has_header: bool,
    /// Whether the block's bytes pass their check.
    pub is_intact: bool,
    pub witness: Option<Witness>,
}

impl Slot {
    /// Fills `out` with the slot at offset `at`.
    pub fn encode(
        trailer: &Trailer,
        at: u64,
        block: &OpenBlock,
        witness: Option<Witness>,
        out: &mut AlignedBuf,
    ) {
        let mut payload = Vec::with_capacity(WITNESS_BYTES);
        let crc = crc32fast::hash(&block.bytes).to_le_bytes();
        Encoder(&mut payload).number(block.offset / BLOCK).number(block.bytes.len() as u64).raw(&crc);
        out.resize(0);
        for copy in [0, HEADER_BYTES as u64] {
            trailer.write_frame(out, at + copy, &payload, HEADER_BYTES);
        }
        if let Some(Witness { durable, next_seq, low_water }) = witness {
            payload.clear();
            Encoder(&mut payload).number(next_seq).number(durable).point(low_water);
            trailer.write_frame(out, at + WITNESS_AT as u64, &payload, WITNESS_BYTES);
        }
        out.resize(CONTENT_AT);
        out.extend(&block.bytes);
        assert!(out.len() <= BLOCK_BYTES, "a block outgrew its slot");
        out.resize(BLOCK_BYTES);
    }

    /// `bytes` lie at offset `at`. A slot with no header holds an empty block.
    pub fn decode(trailer: &Trailer, at: u64, bytes: &[u8]) -> Self {
        let frame = |start: usize| trailer.read_frame(bytes.get(start..)?, at + start as u64);
        let block = || {
            let mut fields = Decoder(frame(0).or_else(|| frame(HEADER_BYTES))?);
            let offset = fields.bounded()?.checked_mul(BLOCK).filter(|offset| *offset < trailer.start)?;
            let content = bytes.get(CONTENT_AT..)?.get(..fields.number()?)?;
            let is_intact = *fields.0.first_chunk()? == crc32fast::hash(content).to_le_bytes();
            Some((OpenBlock { offset, bytes: content.to_vec() }, is_intact))
        };
        let block = block();
        let (has_header, (block, is_intact)) = (block.is_some(), block.unwrap_or_default());
        let witness = frame(WITNESS_AT).and_then(Witness::decode).filter(|it| it.durable <= trailer.start);
        Self { block, has_header, is_intact, witness }
    }
}
