//! Parity: the XOR of each column of blocks, and an index of the blocks' checksums that tells which one is bad.

use super::aligned::{AlignedBuf, BLOCK, BLOCK_BYTES};
use super::trailer::Trailer;
use crate::codec::{Decoder, Encoder};

/// The blocks that the parity covers, from the segment's first on. They never change.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Index {
    crcs: Vec<u32>,
    /// Whether they hold all the records that the segment will ever have.
    pub is_final: bool,
}

impl Index {
    /// `bytes` lie at `offset`, where one of the trailer's indexes does.
    pub fn decode(trailer: &Trailer, bytes: &[u8], offset: u64) -> Option<Self> {
        let mut fields = Decoder(trailer.read_frame(bytes, offset)?);
        let (is_final, crcs) = (fields.flag()?, fields.bytes()?.as_chunks().0);
        let index = Self { crcs: crcs.iter().copied().map(u32::from_le_bytes).collect(), is_final };
        (index.end() <= trailer.start).then_some(index)
    }

    /// Appends the index as it lies at `offset`.
    pub fn encode(&self, trailer: &Trailer, offset: u64, out: &mut AlignedBuf) {
        let (crcs, mut payload) =
            (Vec::from_iter(self.crcs.iter().flat_map(|crc| crc.to_le_bytes())), Vec::new());
        Encoder(&mut payload).flag(self.is_final).bytes(crcs);
        trailer.write_frame(out, offset, &payload, trailer.index_bytes as usize);
    }

    /// The offset after the last block.
    pub fn end(&self) -> u64 {
        self.crcs.len() as u64 * BLOCK
    }

    /// Whether the block at `offset` is as it was written. `None` if it is not covered.
    #[inline]
    pub fn check(&self, offset: u64, block: &[u8]) -> Option<bool> {
        Some(*self.crcs.get((offset / BLOCK) as usize)? == crc32fast::hash(block))
    }
}

/// The parity of the blocks that have been added so far.
#[derive(Clone, Debug)]
pub(crate) struct Parity {
    pub trailer: Trailer,
    pub index: Index,
    /// As they lie in the file. Empty until the first block is added.
    columns: Vec<u8>,
}

impl Parity {
    pub fn new(trailer: Trailer) -> Self {
        Self { trailer, index: Index::default(), columns: Vec::new() }
    }

    /// Adds the segment's next whole blocks.
    pub fn add(&mut self, blocks: &[u8]) {
        if self.columns.is_empty() {
            self.columns = vec![0; (self.trailer.columns * BLOCK) as usize];
        }
        for block in blocks.chunks_exact(BLOCK_BYTES) {
            let at = (self.trailer.parity_of(self.index.end()) - self.trailer.parity_start()) as usize;
            xor(&mut self.columns[at..at + BLOCK_BYTES], block);
            self.index.crcs.push(crc32fast::hash(block));
        }
    }

    /// The first index, the parity and the second index, which follow each other in the file.
    pub fn encode(&self) -> AlignedBuf {
        let (mut out, [first, second]) = (AlignedBuf::default(), self.trailer.indexes());
        self.index.encode(&self.trailer, first, &mut out);
        out.extend(&self.columns);
        out.resize((second - first) as usize);
        self.index.encode(&self.trailer, second, &mut out);
        out
    }
}

pub(crate) fn xor(into: &mut [u8], from: &[u8]) {
    for (into, from) in into.as_chunks_mut::<16>().0.iter_mut().zip(from.as_chunks::<16>().0) {
        *into = (u128::from_ne_bytes(*into) ^ u128::from_ne_bytes(*from)).to_ne_bytes();
    }
}
