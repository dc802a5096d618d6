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
    /// The other file that read last.
    control: Option<PathBuf>,
}

impl BadBlocks {
    pub fn new(fs: Arc<dyn FileSystem>) -> Self {
        Self { fs, offsets: BTreeSet::new(), is_all_bad: false, control: None }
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
            if self.another_file_reads(path).unwrap_or(another_block_reads) {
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
    fn another_file_reads(&mut self, path: &Path) -> Option<bool> {
        let opens_and_reads =
            |path: &PathBuf| self.fs.open(path, Open::ReadDirect).is_ok_and(|file| shows_disk_works(&*file));
        if self.control.as_ref().is_some_and(opens_and_reads) {
            return Some(true);
        }
        let Ok(listing) = Listing::read(&*self.fs, &[parent_dir(path)?.to_owned()]) else {
            return Some(false);
        };
        // The file may have been set aside since it was opened.
        let segments = listing.segments.values().rev().map(SegmentFile::path);
        let mut segments = segments.filter(|other| other.file_stem() != path.file_stem()).peekable();
        // A spare is the weaker proof: some volumes give its zeros without reading anything.
        let spares = if segments.peek().is_none() { &listing.spares[..] } else { &[] };
        let others = segments.chain(spares.iter().cloned());
        let mut others = others.take(OTHER_FILES).peekable();
        others.peek()?;
        self.control = others.find(opens_and_reads);
        Some(self.control.is_some())
    }
}

/// The file may have bad blocks of its own. Past the first, zeros prove nothing: a hole reads without the disk.
fn shows_disk_works(file: &dyn File) -> bool {
    let has_data = |offset| read_block(file, offset).is_some_and(|block| block.iter().any(|byte| *byte != 0));
    read_block(file, 0).is_some() || has_data(BLOCK_BYTES as u64) || last_block(file).is_ok_and(has_data)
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
