//! One file's bytes: as the cache has them, as the disk has them, and the changes in between.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use super::SECTOR_BYTES;
use crate::fs::BLOCK_BYTES;

type Block = Arc<[u8; BLOCK_BYTES]>;

const SECTORS_PER_BLOCK: usize = BLOCK_BYTES / SECTOR_BYTES;

/// Bytes in blocks that copies share. A missing block is a hole.
#[derive(Clone, Default)]
struct Bytes {
    len: u64,
    blocks: Vec<Option<Block>>,
}

#[derive(Clone)]
enum Change {
    Sectors { index: usize, sectors: Range<usize>, from: Block },
    Grow(u64),
    Cut(u64),
}

#[derive(Clone, Default)]
pub(super) struct Contents {
    cached: Bytes,
    durable: Bytes,
    unsynced: Vec<Change>,
    /// The blocks that do not read until they are written whole.
    pub unreadable: BTreeSet<usize>,
}

/// Splits a byte range into the index of each block that it touches, and its part of that block.
fn pieces(offset: u64, len: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    let (start, end) = (offset as usize, offset as usize + len);
    let blocks = if len == 0 { 0..0 } else { start / BLOCK_BYTES..end.div_ceil(BLOCK_BYTES) };
    blocks.map(move |index| {
        let base = index * BLOCK_BYTES;
        (index, start.max(base) - base..end.min(base + BLOCK_BYTES) - base)
    })
}

impl Bytes {
    fn block(&self, index: usize) -> Option<&Block> {
        self.blocks.get(index)?.as_ref()
    }

    fn slot(&mut self, index: usize) -> &mut Option<Block> {
        if self.blocks.len() <= index {
            self.blocks.resize(index + 1, None);
        }
        &mut self.blocks[index]
    }

    fn write(&mut self, index: usize, part: Range<usize>, bytes: &[u8]) -> &Block {
        let block = self.slot(index).get_or_insert_with(|| Arc::new([0; BLOCK_BYTES]));
        Arc::make_mut(block)[part].copy_from_slice(bytes);
        block
    }

    fn cut(&mut self, len: u64) {
        self.len = self.len.min(len);
        self.blocks.truncate((len as usize).div_ceil(BLOCK_BYTES));
        if let Some(Some(last)) = self.blocks.get_mut(len as usize / BLOCK_BYTES) {
            let kept = len as usize % BLOCK_BYTES;
            Arc::make_mut(last)[kept..].copy_from_slice(&[0; BLOCK_BYTES][kept..]);
        }
    }

    fn apply(&mut self, change: &Change) {
        match change {
            Change::Sectors { index, sectors, from } if sectors.len() == SECTORS_PER_BLOCK => {
                *self.slot(*index) = Some(from.clone());
            }
            Change::Sectors { index, sectors, from } => {
                let part = sectors.start * SECTOR_BYTES..sectors.end * SECTOR_BYTES;
                self.write(*index, part.clone(), &from[part]);
            }
            Change::Grow(len) => self.len = self.len.max(*len),
            Change::Cut(len) => self.cut(*len),
        }
    }

    fn apply_some(&mut self, change: &Change, survives: &mut impl FnMut() -> bool) {
        match change {
            Change::Sectors { index, sectors, from } => {
                for sector in sectors.clone().filter(|_| survives()) {
                    self.apply(&Change::Sectors {
                        index: *index,
                        sectors: sector..sector + 1,
                        from: from.clone(),
                    });
                }
            }
            _ if survives() => self.apply(change),
            _ => {}
        }
    }
}

impl Contents {
    pub fn len(&self) -> u64 {
        self.cached.len
    }

    pub fn used_blocks(&self) -> u64 {
        self.cached.blocks.iter().flatten().count() as u64
    }

    pub fn first_hole(&self) -> u64 {
        let whole = self.cached.blocks.iter().take_while(|block| block.is_some()).count();
        self.len().min((whole * BLOCK_BYTES) as u64)
    }

    pub fn read(&self, buffer: &mut [u8], offset: u64) -> usize {
        let count = self.len().saturating_sub(offset).min(buffer.len() as u64) as usize;
        let mut done = 0;
        for (index, part) in pieces(offset, count) {
            let block = self.cached.block(index).map_or(&[0; BLOCK_BYTES], |block| &**block);
            buffer[done..done + part.len()].copy_from_slice(&block[part.clone()]);
            done += part.len();
        }
        count
    }

    pub fn is_readable(&self, offset: u64, len: usize) -> bool {
        self.unreadable.is_empty() || pieces(offset, len).all(|(index, _)| !self.unreadable.contains(&index))
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.len() as usize];
        self.read(&mut bytes, 0);
        bytes
    }

    /// How many of `len` bytes can be written at `offset` with `free_blocks` to spare.
    pub fn room(&self, offset: u64, len: usize, mut free_blocks: u64) -> usize {
        let fits = |(index, _): &(usize, Range<usize>)| {
            self.cached.block(*index).is_some()
                || free_blocks.checked_sub(1).map(|n| free_blocks = n).is_some()
        };
        pieces(offset, len).take_while(fits).map(|(_, part)| part.len()).sum()
    }

    pub fn write(&mut self, mut bytes: &[u8], offset: u64) {
        for (index, part) in pieces(offset, bytes.len()) {
            let (piece, rest) = bytes.split_at(part.len());
            bytes = rest;
            if part.len() == BLOCK_BYTES {
                self.unreadable.remove(&index);
            }
            let from = self.cached.write(index, part.clone(), piece).clone();
            let sectors = part.start / SECTOR_BYTES..part.end.div_ceil(SECTOR_BYTES);
            self.unsynced.push(Change::Sectors { index, sectors, from });
            let end = (index * BLOCK_BYTES + part.end) as u64;
            if end > self.len() {
                self.set_len(end);
            }
        }
    }

    pub fn set_len(&mut self, len: u64) {
        let change = if len < self.len() { Change::Cut(len) } else { Change::Grow(len) };
        self.cached.apply(&change);
        self.unsynced.push(change);
    }

    pub fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| self.durable.apply(&change));
    }

    /// As Linux does, gives up the sectors that did not land: they stay readable, and no later sync writes them.
    pub fn fail_sync(&mut self, mut survives: impl FnMut() -> bool) {
        for change in self.unsynced.drain(..) {
            match change {
                Change::Sectors { .. } => self.durable.apply_some(&change, &mut survives),
                _ => self.durable.apply(&change),
            }
        }
    }

    pub fn drop_cache(&mut self) {
        self.cached = self.durable.clone();
        self.unsynced.iter().for_each(|change| self.cached.apply(change));
    }

    pub fn unsynced_blocks(&self) -> Vec<usize> {
        let index =
            |change: &Change| if let Change::Sectors { index, .. } = change { Some(*index) } else { None };
        Vec::from_iter(BTreeSet::from_iter(self.unsynced.iter().filter_map(index)))
    }

    /// Durably puts zeros or noise in all of a block, or in a part.
    pub fn garble(&mut self, index: usize, rng: &mut fastrand::Rng) {
        let start = rng.usize(..BLOCK_BYTES);
        let part = if rng.bool() { 0..BLOCK_BYTES } else { start..rng.usize(start + 1..=BLOCK_BYTES) };
        let offset = (index * BLOCK_BYTES + part.start) as u64;
        let mut garbage = vec![0; part.len().min(self.len().saturating_sub(offset) as usize)];
        if rng.bool() {
            rng.fill(&mut garbage);
        }
        self.write(&garbage, offset);
        self.sync();
    }

    pub fn cut_power(&mut self, mut survives: impl FnMut() -> bool) {
        if !self.unsynced.is_empty() {
            self.unsynced.drain(..).for_each(|change| self.durable.apply_some(&change, &mut survives));
            // Sectors past the length that survived are out of reach.
            self.durable.cut(self.durable.len);
        }
        self.cached = self.durable.clone();
    }
}
