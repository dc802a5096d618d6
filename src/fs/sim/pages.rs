//! A file's bytes, in pages that copies share until one of them writes. Zeros take no memory.

use std::hash::{BuildHasher, Hash};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::fs::BLOCK_BYTES;

static ZEROS: [u8; BLOCK_BYTES] = [0; BLOCK_BYTES];

const CHUNK_BLOCKS: usize = u64::BITS as usize;

/// Not a CRC, to which all records that carry their own CRC look alike.
pub(super) fn hash(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

/// Splits a byte range into the index of each block that it touches, and its part of that block.
pub(super) fn pieces(offset: u64, len: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    let (start, end) = (offset as usize, offset as usize + len);
    let blocks = if len == 0 { 0..0 } else { start / BLOCK_BYTES..end.div_ceil(BLOCK_BYTES) };
    blocks.map(move |index| {
        let base = index * BLOCK_BYTES;
        (index, start.max(base) - base..end.min(base + BLOCK_BYTES) - base)
    })
}

/// The offsets in the file of a part of a block.
pub(super) fn offsets(index: usize, part: &Range<usize>) -> Range<u64> {
    (index * BLOCK_BYTES + part.start) as u64..(index * BLOCK_BYTES + part.end) as u64
}

#[derive(Clone)]
struct Data {
    bytes: [u8; BLOCK_BYTES],
    hash: OnceLock<u64>,
}

/// The bytes of one block. It has data only if some byte is not zero.
#[derive(Clone, Default)]
pub(super) struct Page(Option<Arc<Data>>);

static ZERO_PAGE: Page = Page(None);

impl Page {
    pub fn is_zero(&self) -> bool {
        self.0.is_none()
    }

    pub fn bytes(&self) -> &[u8; BLOCK_BYTES] {
        self.0.as_ref().map_or(&ZEROS, |data| &data.bytes)
    }

    pub fn write(&mut self, part: Range<usize>, bytes: &[u8]) {
        let old = self.bytes();
        let is_zero = |bytes: &[u8]| *bytes == ZEROS[..bytes.len()];
        if is_zero(bytes) && (self.is_zero() || is_zero(&old[..part.start]) && is_zero(&old[part.end..])) {
            self.0 = None;
        } else if old[part.clone()] == *bytes {
            // It stays shared, and keeps its hash.
        } else if let Ok(whole) = bytes.try_into() {
            self.0 = Some(Arc::new(Data { bytes: whole, hash: OnceLock::new() }));
        } else {
            let blank = || Arc::new(Data { bytes: [0; BLOCK_BYTES], hash: OnceLock::new() });
            let data = Arc::make_mut(self.0.get_or_insert_with(blank));
            data.bytes[part].copy_from_slice(bytes);
            data.hash.take();
        }
    }

    fn hash(&self) -> Option<u64> {
        self.0.as_ref().map(|data| *data.hash.get_or_init(|| hash(data.bytes.as_slice())))
    }
}

/// Neighbouring blocks, so that a copy of a large file costs little more than that of a small one.
#[derive(Clone, Default)]
struct Chunk {
    /// A bit for each block that is not a hole.
    allocated: u64,
    /// Those past its end are zero.
    pages: Vec<Page>,
    hash: OnceLock<Option<u64>>,
}

impl Chunk {
    fn hash(&self) -> Option<u64> {
        *self.hash.get_or_init(|| hash_in_place(self.pages.iter().map(Page::hash)))
    }
}

/// Hashes the parts that have data with their positions, or nothing if none has.
fn hash_in_place(parts: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    parts.enumerate().filter_map(|(at, part)| Some(hash((at, part?)))).reduce(u64::wrapping_add)
}

#[derive(Clone, Default)]
pub(super) struct Pages {
    pub len: u64,
    chunks: Vec<Option<Arc<Chunk>>>,
}

impl Pages {
    fn chunk(&self, index: usize) -> Option<&Chunk> {
        self.chunks.get(index / CHUNK_BLOCKS)?.as_deref()
    }

    fn chunk_mut(&mut self, index: usize) -> &mut Chunk {
        let at = index / CHUNK_BLOCKS;
        if self.chunks.len() <= at {
            self.chunks.resize(at + 1, None);
        }
        let chunk = Arc::make_mut(self.chunks[at].get_or_insert_default());
        chunk.hash.take();
        chunk
    }

    pub fn page(&self, index: usize) -> &Page {
        self.chunk(index).and_then(|chunk| chunk.pages.get(index % CHUNK_BLOCKS)).unwrap_or(&ZERO_PAGE)
    }

    /// Changes a block, which is then no hole.
    pub fn edit(&mut self, index: usize, edit: impl FnOnce(&mut Page)) {
        let (chunk, at) = (self.chunk_mut(index), index % CHUNK_BLOCKS);
        chunk.allocated |= 1 << at;
        if let Some(page) = chunk.pages.get_mut(at) {
            return edit(page);
        }
        let mut page = Page::default();
        edit(&mut page);
        if !page.is_zero() {
            chunk.pages.resize(at, Page::default());
            chunk.pages.push(page);
        }
    }

    pub fn is_hole(&self, index: usize) -> bool {
        self.chunk(index).is_none_or(|chunk| chunk.allocated >> (index % CHUNK_BLOCKS) & 1 == 0)
    }

    pub fn blocks(&self) -> Range<usize> {
        0..(self.len as usize).div_ceil(BLOCK_BYTES)
    }

    pub fn used_blocks(&self) -> u64 {
        self.chunks.iter().flatten().map(|chunk| u64::from(chunk.allocated.count_ones())).sum()
    }

    pub fn first_hole(&self) -> u64 {
        let runs =
            self.chunks.iter().map(|chunk| chunk.as_ref().map_or(0, |it| it.allocated.trailing_ones()));
        let full = runs.clone().take_while(|run| *run == u64::BITS).count();
        let blocks = full * CHUNK_BLOCKS + runs.clone().nth(full).unwrap_or(0) as usize;
        self.len.min((blocks * BLOCK_BYTES) as u64)
    }

    /// Makes a hole of every block of zeros.
    pub fn punch_holes(&mut self) {
        for chunk in self.chunks.iter_mut().flatten().map(Arc::make_mut) {
            chunk.allocated =
                chunk.pages.iter().rfold(0, |bits, page| bits << 1 | u64::from(!page.is_zero()));
        }
    }

    pub fn fill_holes(&mut self) {
        self.blocks().for_each(|index| self.edit(index, |_| {}));
    }

    /// How many of `len` bytes from `offset` on lie in the file.
    pub fn within(&self, offset: u64, len: u64) -> usize {
        self.len.saturating_sub(offset).min(len) as usize
    }

    pub fn read(&self, buffer: &mut [u8], offset: u64) -> usize {
        let mut done = 0;
        for (index, part) in pieces(offset, self.within(offset, buffer.len() as u64)) {
            buffer[done..done + part.len()].copy_from_slice(&self.page(index).bytes()[part.clone()]);
            done += part.len();
        }
        done
    }

    /// Writes, leaving the length as it is.
    pub fn write(&mut self, mut bytes: &[u8], offset: u64) {
        for (index, part) in pieces(offset, bytes.len()) {
            let (piece, rest) = bytes.split_at(part.len());
            bytes = rest;
            self.edit(index, |page| page.write(part, piece));
        }
    }

    /// From the first to the last byte that a write would change.
    pub fn difference(&self, bytes: &[u8], offset: u64) -> Option<Range<u64>> {
        let mut old = vec![0; bytes.len()];
        self.read(&mut old, offset);
        let differs = || old.iter().zip(bytes).map(|(old, new)| old != new);
        let first = if old == bytes { None } else { differs().position(|it| it) }?;
        Some(offset + first as u64..offset + differs().rposition(|it| it)? as u64 + 1)
    }

    pub fn cut(&mut self, len: u64) {
        self.len = self.len.min(len);
        let (blocks, kept) = ((len as usize).div_ceil(BLOCK_BYTES), len as usize % BLOCK_BYTES);
        self.chunks.truncate(blocks.div_ceil(CHUNK_BLOCKS));
        let at = blocks % CHUNK_BLOCKS;
        if self.chunk(blocks).is_some_and(|chunk| chunk.allocated >> at != 0) {
            let chunk = self.chunk_mut(blocks);
            chunk.allocated &= (1 << at) - 1;
            chunk.pages.truncate(at);
        }
        if kept > 0 && !self.page(blocks - 1).is_zero() {
            self.edit(blocks - 1, |page| page.write(kept..BLOCK_BYTES, &ZEROS[kept..]));
        }
    }

    pub fn hash(&self) -> u64 {
        hash((self.len, hash_in_place(self.chunks.iter().map(|chunk| chunk.as_ref()?.hash()))))
    }
}
