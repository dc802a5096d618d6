//! Decides whether a block that will not read is bad, or the disk is only out for a while.
//!
//! | The block keeps failing, and | Decision |
//! |---|---|
//! | Other files do not read either | An outage, which is an error after 2 s. Nothing is written off. |
//! | Other files and other blocks of its own read, every time, for 5 s | It is bad. |
//! | Other files read, every time, for 30 s | It is bad, and so may its whole file be. |

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::listing::Listing;
use crate::channel::file::format::aligned::{AlignedBuf, block_floor};
use crate::channel::file::format::layout::SegmentFile;
use crate::fs::{BLOCK_BYTES, File, FileSystem, Open, is_media_error, parent_dir};

const OUTAGE_PATIENCE: Duration = Duration::from_secs(2);
const BLOCK_PATIENCE: Duration = Duration::from_secs(5);
const FILE_PATIENCE: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Damage that goes on from a bad block has had its time, and gets only this many tries.
const TRIES_WITHIN_DAMAGE: u32 = 3;
/// How many other files are tried before the disk counts as out.
const OTHER_FILES: usize = 4;

/// The bad blocks of one open file.
#[derive(Debug)]
pub(crate) struct BadBlocks {
    fs: Arc<dyn FileSystem>,
    /// Their offsets in the file.
    pub offsets: BTreeSet<u64>,
    /// Whether no block at all has read since the last was found bad.
    is_all_bad: bool,
    /// The block of another file that read last.
    control: Option<(PathBuf, u64)>,
    /// Whether another block of the same file is proof enough that the disk reads.
    trusts_own_file: bool,
}

impl BadBlocks {
    pub fn new(fs: Arc<dyn FileSystem>) -> Self {
        Self { fs, offsets: BTreeSet::new(), is_all_bad: false, control: None, trusts_own_file: false }
    }

    /// For blocks that hold no records, so that they keep no channel shut whose records all read.
    pub fn of_stand_ins(fs: Arc<dyn FileSystem>) -> Self {
        Self { trusts_own_file: true, ..Self::new(fs) }
    }

    /// Saves waiting a second time for a file in which nothing reads.
    pub fn learn_from(&mut self, other: &Self) {
        self.is_all_bad |= other.is_all_bad;
    }

    /// Calls `read` for the block at `offset` until it succeeds, or the block proves bad, which is `None`.
    pub fn read(
        &mut self,
        (file, path): (&dyn File, &Path),
        offset: u64,
        mut read: impl FnMut() -> io::Result<usize>,
    ) -> io::Result<Option<usize>> {
        let follows_damage =
            offset.checked_sub(BLOCK_BYTES as u64).is_some_and(|it| self.offsets.contains(&it));
        let (mut pause, mut outage) = (FIRST_PAUSE, Duration::ZERO);
        // Since the rest of the disk last failed: the tries, their time, and whether the file read at each.
        let (mut tries, mut waited, mut file_reads) = (0, Duration::ZERO, true);
        loop {
            let error = match read() {
                Err(error) if is_media_error(&error) => error,
                outcome => {
                    let count = outcome?;
                    self.offsets.remove(&offset);
                    self.is_all_bad = false;
                    return Ok(Some(count));
                }
            };
            if self.offsets.contains(&offset) {
                return Ok(None);
            }
            let another_block_reads = self.another_block_reads(file, offset)?;
            let gives_data = || matches!(probe_for_data(file, offset), Some(Probe::Data(_)));
            if (self.trusts_own_file && another_block_reads)
                || self.another_file_reads(path, gives_data).unwrap_or(another_block_reads)
            {
                (tries, file_reads) = (tries + 1, file_reads && another_block_reads);
                let is_within_damage = if file_reads { follows_damage } else { self.is_all_bad };
                let patience = if file_reads { BLOCK_PATIENCE } else { FILE_PATIENCE };
                if waited >= patience || (is_within_damage && tries >= TRIES_WITHIN_DAMAGE) {
                    self.offsets.insert(offset);
                    self.is_all_bad = !file_reads;
                    return Ok(None);
                }
                if is_within_damage {
                    continue;
                }
                waited += pause;
            } else if outage >= OUTAGE_PATIENCE {
                return Err(error);
            } else {
                (tries, waited, file_reads) = (0, Duration::ZERO, true);
                outage += pause;
            }
            self.fs.pause(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    fn another_block_reads(&self, file: &dyn File, failing: u64) -> io::Result<bool> {
        let last = last_block(file)?;
        let mut others = [last, block_floor(last / 2), 0].into_iter().filter(|offset| *offset != failing);
        Ok(others.any(|offset| read_block(file, offset).is_some()))
    }

    /// `None` if the directory holds no other file of the channel's.
    fn another_file_reads(&mut self, path: &Path, own_file_gives_data: impl Fn() -> bool) -> Option<bool> {
        let open = |path: &Path| self.fs.open(path, Open::ReadDirect).ok();
        // Only the same block is tried again: of many, one would read even on a disk that fails at random.
        if let Some((other, offset)) = self.control.take() {
            let reads = open(&other).is_some_and(|file| read_block(&*file, offset).is_some());
            self.control = reads.then_some((other, offset));
            return Some(reads);
        }
        let Ok(listing) = Listing::read(&*self.fs, &[parent_dir(path)?.to_owned()]) else {
            return Some(false);
        };
        // A crash can leave an empty file, which proves nothing either way.
        let has_bytes = |other: &PathBuf| !self.fs.metadata(other).is_ok_and(|it| it.len == 0);
        let segments = listing.segments.values().rev().map(SegmentFile::path).filter(has_bytes);
        let (mut unused, mut has_failed, mut has_blank) = (Vec::new(), false, false);
        // The file may have been set aside since it was opened.
        for other in segments.filter(|other| other.file_stem() != path.file_stem()).take(OTHER_FILES) {
            match open(&other).and_then(|file| probe(&*file)) {
                Some(Probe::Data(offset)) => {
                    self.control = Some((other, offset));
                    return Some(true);
                }
                Some(Probe::Unused) => unused.push(other),
                Some(Probe::Blank) => has_blank = true,
                None => has_failed = true,
            }
        }
        if has_failed || has_blank {
            // Neither zeros nor a block that may lie in some cache is proof by itself.
            return Some(!has_failed && own_file_gives_data());
        }
        // These are the weaker proof: some volumes give zeros without reading anything.
        unused.extend(listing.spares.into_iter().filter(has_bytes).take(OTHER_FILES));
        unused.first()?;
        for other in unused {
            match open(&other).and_then(|file| probe(&*file)) {
                Some(Probe::Data(offset)) => self.control = Some((other, offset)),
                Some(Probe::Unused) => self.control = Some((other, 0)),
                found => has_blank |= found.is_some(),
            }
            if self.control.is_some() {
                return Some(true);
            }
        }
        Some(has_blank && own_file_gives_data())
    }
}

/// What a segment gave.
enum Probe {
    /// A block with data, at this offset.
    Data(u64),
    Unused,
    /// Its start will not read, and the other blocks give zeros.
    Blank,
}

fn probe(file: &dyn File) -> Option<Probe> {
    match has_data(file, 0) {
        Some(is_used) => Some(if is_used { Probe::Data(0) } else { Probe::Unused }),
        None => probe_for_data(file, 0),
    }
}

/// The file may have bad blocks besides the `failing` one, so several are tried.
fn probe_for_data(file: &dyn File, failing: u64) -> Option<Probe> {
    let mut found = None;
    let offsets = [0, BLOCK_BYTES as u64].into_iter().chain(last_block(file).ok());
    for offset in offsets.filter(|offset| *offset != failing) {
        match has_data(file, offset) {
            Some(true) => return Some(Probe::Data(offset)),
            Some(false) => found = Some(Probe::Blank),
            None => {}
        }
    }
    found
}

fn has_data(file: &dyn File, offset: u64) -> Option<bool> {
    read_block(file, offset).map(|block| block.iter().any(|byte| *byte != 0))
}

fn last_block(file: &dyn File) -> io::Result<u64> {
    Ok(block_floor(file.metadata()?.len.saturating_sub(1)))
}

/// `None` if the disk does not give the block. Why makes no difference.
fn read_block(file: &dyn File, offset: u64) -> Option<AlignedBuf> {
    let mut block = AlignedBuf::zeros(BLOCK_BYTES);
    let count = file.drop_cache().and_then(|()| file.read_at(&mut block, offset));
    count.is_ok_and(|count| count > 0).then_some(block)
}
