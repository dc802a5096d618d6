//! Checks blocks against a segment's index as they are read, and rebuilds the bad ones from parity.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::raw::{RawReader, ReadBlocks};
use crate::channel::file::format::aligned::{AlignedBuf, BLOCK, BLOCK_BYTES};
use crate::channel::file::format::parity::{Index, xor};
use crate::channel::file::format::slot::OpenBlock;
use crate::channel::file::format::trailer::Trailer;

/// A power cut can leave each run of this many bytes either old or new.
const SECTOR_BYTES: usize = 512;

#[derive(Debug)]
pub(crate) struct Healer {
    pub trailer: Trailer,
    /// It is empty if the segment has no parity.
    pub index: Index,
    /// The rebuilt blocks, by offset. There is at most one for each column.
    pub healed: BTreeMap<u64, Vec<u8>>,
    /// The bad blocks that could not be rebuilt.
    pub unhealable: BTreeSet<u64>,
}

impl Healer {
    pub(super) fn load(trailer: Trailer, read: ReadBlocks<'_>) -> io::Result<Self> {
        let [first, second] = trailer.indexes();
        let index = match read_index(&trailer, first, read)? {
            None => read_index(&trailer, second, read)?.unwrap_or_default(),
            Some(index) => index,
        };
        Ok(Self { trailer, index, healed: BTreeMap::new(), unhealable: BTreeSet::new() })
    }

    /// Whether both indexes agree. The second is written last, so the parity between them was then written whole.
    pub(super) fn is_whole(&self, read: ReadBlocks<'_>) -> io::Result<bool> {
        for at in self.trailer.indexes() {
            let mut expected = AlignedBuf::default();
            self.index.encode(&self.trailer, at, &mut expected);
            if read(at, self.trailer.index_bytes)?.as_deref() != Some(&expected[..]) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Heals the block if it is bad, and says whether it is now known to be as it was written.
    #[inline]
    pub(super) fn verify(&mut self, offset: u64, block: &mut [u8], raw: &RawReader<'_>) -> io::Result<bool> {
        match self.index.check(offset, block) {
            Some(false) if !self.unhealable.contains(&offset) => self.heal(offset, block, raw),
            known => Ok(known == Some(true)),
        }
    }

    /// Replaces the block, if parity gives one with the right checksum.
    #[cold]
    pub(super) fn heal(&mut self, offset: u64, block: &mut [u8], raw: &RawReader<'_>) -> io::Result<bool> {
        if !self.healed.contains_key(&offset)
            && let Some(rebuilt) =
                raw.attempt(|read| self.rebuild(offset, read, raw.open_blocks), Option::is_some)?
        {
            self.healed.insert(offset, rebuilt);
        }
        let Some(healed) = self.healed.get(&offset) else {
            self.unhealable.extend((offset < self.index.end()).then_some(offset));
            return Ok(false);
        };
        block.copy_from_slice(healed);
        self.unhealable.remove(&offset);
        Ok(true)
    }

    /// While the parity is being replaced, each of its sectors goes with one index or the other.
    fn rebuild(
        &self,
        offset: u64,
        read: ReadBlocks<'_>,
        open_blocks: &[OpenBlock],
    ) -> io::Result<Option<Vec<u8>>> {
        let mut sums: Vec<(Index, AlignedBuf)> = Vec::new();
        for at in self.trailer.indexes() {
            if let Some(index) = read_index(&self.trailer, at, read)?
                && sums.iter().all(|(tried, _)| *tried != index)
                && let Some(sum) = self.sum_of_others(&index, offset, read, open_blocks)?
            {
                sums.push((index, sum));
            }
        }
        let Some((index, _)) = sums.first() else { return Ok(None) };
        let sectors = BLOCK_BYTES / SECTOR_BYTES;
        let mix = |choice: usize| {
            let sector = |at: usize| &sums[choice >> at & 1].1[at * SECTOR_BYTES..][..SECTOR_BYTES];
            Vec::from_iter((0..sectors).map(sector)).concat()
        };
        Ok((0..sums.len().pow(sectors as u32))
            .map(mix)
            .find(|block| index.check(offset, block) == Some(true)))
    }

    /// The XOR of the parity and the other blocks in the column, if those are all good.
    fn sum_of_others(
        &self,
        index: &Index,
        offset: u64,
        read: ReadBlocks<'_>,
        open_blocks: &[OpenBlock],
    ) -> io::Result<Option<AlignedBuf>> {
        let row = self.trailer.columns * BLOCK;
        let parity = if offset < index.end() { read(self.trailer.parity_of(offset), BLOCK)? } else { None };
        let Some(mut sum) = parity else { return Ok(None) };
        for other in (offset % row..index.end()).step_by(row as usize).filter(|other| *other != offset) {
            let Some(mut block) = read(other, BLOCK)? else { return Ok(None) };
            // A failed sync can leave parity over a block that has not reached its place.
            let mut stand_ins = open_blocks.iter().filter(|it| it.offset == other);
            while index.check(other, &block) != Some(true) {
                let Some(open) = stand_ins.next() else { return Ok(None) };
                block[..open.bytes.len()].copy_from_slice(&open.bytes);
            }
            xor(&mut sum, &block);
        }
        Ok(Some(sum))
    }
}

fn read_index(trailer: &Trailer, at: u64, read: ReadBlocks<'_>) -> io::Result<Option<Index>> {
    Ok(read(at, trailer.index_bytes)?.and_then(|bytes| Index::decode(trailer, &bytes, at)))
}
