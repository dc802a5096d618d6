//! One file's bytes: as the cache has them, as the disk has them, and the changes in between.

use std::collections::BTreeSet;
use std::ops::Range;

use super::pages::{Page, Pages, hash, offsets, pieces};
use super::{Holes, SECTOR_BYTES, Unsynced};
use crate::fs::BLOCK_BYTES;

/// Bytes that are still harmed, and the place in the ledger of the harm.
pub(super) type Wound = (Range<u64>, usize);

#[derive(Clone)]
enum Change {
    /// Written bytes, with the page that the write left. They span several blocks only if all of those are zero.
    /// If it `grows` the file, the length follows each block.
    Write {
        bytes: Range<u64>,
        page: Page,
        grows: bool,
    },
    /// A write that will never be stored. It waits its turn, so that only later writes end the harm.
    Lost(Wound),
    Grow(u64),
    Cut(u64),
}

/// What the disk has.
#[derive(Clone, Default)]
struct Stored {
    pages: Pages,
    wounds: Vec<Wound>,
}

#[derive(Clone, Default)]
pub(super) struct Contents {
    cached: Pages,
    durable: Stored,
    unsynced: Vec<Change>,
    /// Whether the cache may hold bytes that no sync will store.
    cache_differs: bool,
    /// The blocks that do not read until they are written whole.
    pub unreadable: BTreeSet<usize>,
}

fn pieces_of(bytes: &Range<u64>) -> impl Iterator<Item = (usize, Range<usize>)> {
    pieces(bytes.start, (bytes.end - bytes.start) as usize)
}

fn sectors(part: &Range<usize>) -> Range<usize> {
    part.start / SECTOR_BYTES..part.end.div_ceil(SECTOR_BYTES)
}

impl Stored {
    fn heal(&mut self, good: Range<u64>) {
        if self.wounds.iter().any(|(bytes, _)| bytes.start < good.end && good.start < bytes.end) {
            let sides = |(bytes, harm): Wound| {
                [(bytes.start..bytes.end.min(good.start), harm), (bytes.start.max(good.end)..bytes.end, harm)]
            };
            self.wounds = self.wounds.drain(..).flat_map(sides).filter(|side| !side.0.is_empty()).collect();
        }
    }

    /// Stores those sectors of a write to one block that survive.
    fn land(&mut self, index: usize, part: &Range<usize>, from: &Page, survives: &mut impl FnMut() -> bool) {
        let landed = sectors(part).fold(0u8, |bits, sector| bits | u8::from(survives()) << sector);
        if landed == u8::MAX {
            self.pages.edit(index, |page| page.clone_from(from));
            return self.heal(offsets(index, part));
        }
        for sector in sectors(part).filter(|sector| landed >> sector & 1 == 1) {
            let whole = sector * SECTOR_BYTES..(sector + 1) * SECTOR_BYTES;
            self.heal(offsets(index, &(whole.start.max(part.start)..whole.end.min(part.end))));
            self.pages.edit(index, |page| page.write(whole.clone(), &from.bytes()[whole]));
        }
    }

    /// Asks `survives` of each sector, and of each length unless `keeps_lengths`.
    fn apply(&mut self, change: &Change, keeps_lengths: bool, survives: &mut impl FnMut() -> bool) {
        match change {
            Change::Write { bytes, page, grows } => {
                for (index, part) in pieces_of(bytes) {
                    self.land(index, &part, page, survives);
                    if *grows {
                        self.apply(&Change::Grow(offsets(index, &part).end), keeps_lengths, survives);
                    }
                }
            }
            Change::Lost(wound) => self.wounds.push(wound.clone()),
            _ if !keeps_lengths && !survives() => {}
            Change::Grow(len) => self.pages.len = self.pages.len.max(*len),
            Change::Cut(len) => {
                self.pages.cut(*len);
                self.heal(*len..u64::MAX);
            }
        }
    }
}

impl Contents {
    /// What reads find.
    pub fn cached(&self) -> &Pages {
        &self.cached
    }

    pub fn durable(&self) -> &Pages {
        &self.durable.pages
    }

    pub fn len(&self) -> u64 {
        self.cached.len
    }

    pub fn hash(&self) -> u64 {
        hash((self.cached.hash(), &self.unreadable))
    }

    /// Whether the disk has just what the cache has.
    pub fn is_settled(&self) -> bool {
        self.unsynced.is_empty() && !self.cache_differs
    }

    pub fn is_readable(&self, offset: u64, len: usize) -> bool {
        self.unreadable.is_empty() || pieces(offset, len).all(|(index, _)| !self.unreadable.contains(&index))
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.len() as usize];
        self.cached.read(&mut bytes, 0);
        bytes
    }

    /// How many of `len` bytes can be written at `offset`. Only a hole needs one of the `free_blocks`.
    pub fn room(&self, offset: u64, len: usize, free_blocks: impl Fn() -> u64) -> usize {
        let mut holes = pieces(offset, len).filter(|(index, _)| self.cached.is_hole(*index)).peekable();
        let refused = holes.peek().is_some().then(free_blocks).and_then(|free| holes.nth(free as usize));
        refused.map_or(len, |(index, part)| (offsets(index, &part).start - offset) as usize)
    }

    pub fn write(&mut self, bytes: &[u8], offset: u64) {
        self.cached.write(bytes, offset);
        for (index, part) in pieces(offset, bytes.len()) {
            let (written, page) = (offsets(index, &part), self.cached.page(index).clone());
            let (grows, is_whole) = (written.end > self.len(), part.len() == BLOCK_BYTES);
            self.cached.len = self.len().max(written.end);
            if is_whole {
                self.unreadable.remove(&index);
            }
            match self.unsynced.last_mut() {
                Some(Change::Write { bytes: run, page: last, grows: grew })
                    if is_whole
                        && page.is_zero()
                        && last.is_zero()
                        && (run.end, *grew) == (written.start, grows) =>
                {
                    run.end = written.end
                }
                _ => self.unsynced.push(Change::Write { bytes: written, page, grows }),
            }
        }
    }

    /// Takes a write whose space and length reach the disk, and whose bytes never do. Returns the
    /// bytes that the disk will therefore have wrong, which stand as harm number `harm`.
    pub fn lose_write(&mut self, bytes: &[u8], offset: u64, caches: bool, harm: usize) -> Option<Range<u64>> {
        let wrong = self.once_synced().difference(bytes, offset);
        let end = offset + bytes.len() as u64;
        for (index, _) in pieces(offset, bytes.len()) {
            self.cached.edit(index, |_| {});
            self.durable.pages.edit(index, |_| {});
        }
        if end > self.len() && !bytes.is_empty() {
            self.set_len(end);
        }
        if caches {
            self.cached.write(bytes, offset);
        }
        self.cache_differs = true;
        self.unsynced.extend(wrong.clone().map(|wrong| Change::Lost((wrong, harm))));
        wrong
    }

    /// Changes what the disk has, behind the back of the file's users and within its length. Returns what changed.
    pub fn overwrite(&mut self, bytes: &[u8], offset: u64) -> Option<Range<u64>> {
        let bytes = &bytes[..self.durable().within(offset, bytes.len() as u64)];
        let changed = self.durable().difference(bytes, offset);
        self.durable.pages.write(bytes, offset);
        if self.is_settled() {
            self.cached.clone_from(&self.durable.pages);
        } else {
            let stored = self.once_synced();
            for (index, _) in pieces(offset, self.cached.within(offset, bytes.len() as u64)) {
                self.cached.edit(index, |page| page.clone_from(stored.page(index)));
            }
        }
        changed
    }

    /// Cuts a file that has nothing unsynced. Unlike a cut by its users, this ends no harm.
    pub fn chop(&mut self, len: u64) {
        self.cached.cut(len);
        self.durable.pages.cut(len);
        self.unreadable.retain(|index| self.cached.blocks().contains(index));
    }

    pub fn wound(&mut self, wound: Wound) {
        self.durable.wounds.push(wound);
    }

    pub fn wounds(&self) -> impl Iterator<Item = &Wound> {
        let waiting = self.unsynced.iter().filter_map(|change| match change {
            Change::Lost(wound) => Some(wound),
            _ => None,
        });
        self.durable.wounds.iter().chain(waiting)
    }

    /// A durable file with the bytes that reads find in this one, and no wounds.
    pub fn copy(&self, holes: Holes) -> Self {
        let mut pages = self.cached.clone();
        match holes {
            Holes::Kept => {}
            Holes::Punched => pages.punch_holes(),
            Holes::Filled => pages.fill_holes(),
        }
        Self { cached: pages.clone(), durable: Stored { pages, wounds: Vec::new() }, ..Self::default() }
    }

    pub fn set_len(&mut self, len: u64) {
        if len < self.len() {
            self.cached.cut(len);
            self.unreadable.retain(|index| self.cached.blocks().contains(index));
            self.unsynced.push(Change::Cut(len));
        } else {
            self.cached.len = len;
            self.unsynced.push(Change::Grow(len));
        }
    }

    pub fn sync(&mut self) {
        if self.cache_differs || !self.durable.wounds.is_empty() {
            self.unsynced.iter().for_each(|change| self.durable.apply(change, true, &mut || true));
        } else if !self.unsynced.is_empty() {
            self.durable.pages.clone_from(&self.cached);
        }
        self.unsynced.clear();
    }

    /// As Linux does, gives up the sectors that did not land: they stay readable, and no later sync writes them.
    pub fn fail_sync(&mut self, mut survives: impl FnMut() -> bool) {
        self.cache_differs |= !self.unsynced.is_empty();
        self.unsynced.drain(..).for_each(|change| self.durable.apply(&change, true, &mut survives));
    }

    /// What the disk would have after a sync.
    fn once_synced(&self) -> Pages {
        let mut stored = Stored { pages: self.durable().clone(), wounds: Vec::new() };
        self.unsynced.iter().for_each(|change| stored.apply(change, true, &mut || true));
        stored.pages
    }

    pub fn drop_cache(&mut self) {
        if self.cache_differs {
            self.cached = self.once_synced();
            self.cache_differs = self.unsynced.iter().any(|change| matches!(change, Change::Lost(_)));
        }
    }

    pub fn count_unsynced(&self, count: &mut Unsynced) {
        for change in &self.unsynced {
            match change {
                Change::Write { bytes, grows, .. } => {
                    count.sectors += sectors(&(bytes.start as usize..bytes.end as usize)).len() as u64;
                    count.lengths += u64::from(*grows);
                }
                Change::Lost(_) => {}
                Change::Grow(_) | Change::Cut(_) => count.lengths += 1,
            }
        }
    }

    pub fn unsynced_blocks(&self) -> Vec<usize> {
        let mut blocks = Vec::new();
        for change in &self.unsynced {
            if let Change::Write { bytes, .. } = change {
                blocks.extend(pieces_of(bytes).map(|(index, _)| index));
            }
        }
        blocks.sort_unstable();
        blocks.dedup();
        blocks
    }

    /// Puts zeros or noise in all of a block, or in a part. Returns what changed.
    pub fn garble(&mut self, index: usize, rng: &mut fastrand::Rng) -> Option<Range<u64>> {
        let start = rng.usize(..BLOCK_BYTES);
        let part = if rng.bool() { 0..BLOCK_BYTES } else { start..rng.usize(start + 1..=BLOCK_BYTES) };
        let offset = offsets(index, &part).start;
        let mut garbage = vec![0; self.cached.within(offset, part.len() as u64)];
        if rng.bool() {
            rng.fill(&mut garbage);
        }
        self.overwrite(&garbage, offset)
    }

    pub fn cut_power(&mut self, tears_blocks: bool, mut survives: impl FnMut() -> bool) {
        for change in self.unsynced.drain(..) {
            let whole = (!tears_blocks).then(&mut survives);
            self.durable.apply(&change, false, &mut || whole.unwrap_or_else(&mut survives));
        }
        // Sectors past the length that survived are out of reach.
        self.durable.pages.cut(self.durable.pages.len);
        self.cached.clone_from(&self.durable.pages);
        self.cache_differs = false;
    }
}
