//! Pre-written files that wait to become segments. Syncing into them changes no metadata and needs no space.

mod merge;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::full_disk::{rename, unless_full};
use super::reserve::{RESERVE, Sizes, largest};
use super::retention::Retained;
use crate::channel::file::format::aligned::{AlignedBuf, block_floor};
use crate::channel::file::format::layout::{SegmentFile, SegmentKind, spare_name};
use crate::channel::file::format::lineage::{self, Lineage};
use crate::channel::file::format::slot::{OpenBlock, Slot};
use crate::channel::file::format::state::State;
use crate::channel::file::format::trailer::Trailer;
use crate::channel::file::options::Options;
use crate::fs::{At, BLOCK_BYTES, File, FileError, FileSystem, Open, Privacy, if_found, parent_dir};

/// Consumed segments that are kept for reuse while the channel is busy.
const RECYCLED: usize = 8;
/// A large directory files a name by its hash, so where one finds no room another may.
const SALTS_TO_TRY: usize = 32;
const ZERO_FILL_BYTES: u64 = 1 << 20;

/// A segment that is open for writing.
#[derive(Debug)]
pub(crate) struct Writable {
    pub name: SegmentFile,
    pub file: Box<dyn File>,
}

/// A segment, and how many of its bytes are pre-written.
#[derive(Clone, Debug)]
pub(crate) struct Prepared {
    pub segment: Arc<Writable>,
    pub size: u64,
}

/// A file that holds nothing of value.
#[derive(Debug)]
struct Spare {
    path: PathBuf,
    /// How many bytes from its start are pre-written.
    size: u64,
}

#[derive(Debug)]
pub(crate) struct Pool {
    pub options: Arc<Options>,
    pub lineage: Arc<Lineage>,
    spares: Vec<Spare>,
    /// Damaged segments that are not to be recycled, but whose directory had no room to say so in their names.
    pub unrenamed: BTreeSet<u64>,
    torn: BTreeSet<u64>,
    pub retained: Retained,
    /// The size that the reserve's files were last asked to have.
    pub(super) reserve_bytes: u64,
    /// Whether a crash would repeat the recovery, which must then find the last segment's successor again.
    pub(super) is_recovering: bool,
}

impl Pool {
    pub fn new(options: Arc<Options>, lineage: Arc<Lineage>, unrenamed: BTreeSet<u64>) -> Self {
        let (spares, torn, retained) = Default::default();
        Self { options, lineage, spares, unrenamed, torn, retained, reserve_bytes: 0, is_recovering: true }
    }

    /// How many spares have at least `size` bytes.
    pub fn count(&self, size: u64) -> usize {
        self.spares.iter().filter(|spare| spare.size >= size).count()
    }

    pub(super) fn spare_bytes(&self) -> u64 {
        self.spares.iter().map(|spare| spare.size).sum()
    }

    /// The sizes of the largest spares, with 0 for those that it lacks.
    pub fn largest_sizes(&self) -> [u64; RESERVE] {
        let mut sizes = Vec::from_iter(self.spares.iter().map(|spare| spare.size));
        sizes.sort_unstable();
        std::array::from_fn(|_| sizes.pop().unwrap_or(0))
    }

    /// Takes in a segment that holds nothing of value any more.
    pub fn recycle(&mut self, file: &SegmentFile) -> Result<(), FileError> {
        self.adopt(file.path(), self.lineage.is_encrypted(file))
    }

    /// Likewise for one that is not on the log's line.
    pub fn recycle_off_line(&mut self, file: &SegmentFile) -> Result<(), FileError> {
        let is_wiped = self.options.keys.active().is_some() && !self.lineage.is_encrypted(file);
        // Half wiped, it would look as if damage might hide events in it. So it is kept only if space is short.
        if is_wiped && !self.is_unused_successor(file) && self.has_room(&file.dir, largest(&self.options))? {
            return if_found(self.fs().remove_file(&file.path())).at("remove", &file.path()).map(drop);
        }
        self.recycle(file)
    }

    /// Takes in a file under the name that it has, or deletes it if it is not wanted. One that is gone is skipped.
    /// A channel that encrypts wipes what is not encrypted, which would otherwise linger in the segments' unused ends.
    pub fn adopt(&mut self, path: PathBuf, is_encrypted: bool) -> Result<(), FileError> {
        let Some(metadata) = if_found(self.fs().metadata(&path)).at("examine", &path)? else { return Ok(()) };
        let in_data_dir = self.options.data_dirs.iter().any(|dir| dir == dir_of(&path));
        if !in_data_dir || metadata.len < BLOCK_BYTES as u64 || self.is_better_deleted(&path)? {
            return self.fs().remove_file(&path).at("remove", &path);
        }
        let size = written_bytes(self.fs(), &path).at("examine", &path)?;
        if !is_encrypted && self.options.keys.active().is_some() {
            let file = self.fs().open(&path, Open::WriteDirect).at("open", &path)?;
            let wiped = wipe(&*file, size, metadata.len).at("wipe", &path);
            // A copy-on-write file system needs space even to overwrite. A repeat of recovery must see the successor.
            if segment_at(&path).is_some_and(|name| self.is_unused_successor(&name)) {
                wiped?;
            } else if unless_full(wiped)?.is_none() {
                return self.fs().remove_file(&path).at("remove", &path);
            }
        }
        self.spares.push(Spare { path, size });
        Ok(())
    }

    /// Zeros that are written over a torn tail may be just what it lacks. If a power cut then leaves the file its
    /// name, it passes for a backup's, and the channel is refused. So it is used again only if space is short.
    fn is_better_deleted(&self, path: &Path) -> Result<bool, FileError> {
        let needed = largest(&self.options).saturating_add(self.options.minimum_required_space);
        Ok(segment_at(path).is_some_and(|file| self.torn.contains(&file.number))
            && self.has_room(dir_of(path), needed)?)
    }

    /// Notes the segments in which a torn tail was discarded, behind their snapshot.
    pub(super) fn note_tails(&mut self, state: &State) {
        let tails = state.losses.iter().filter(|loss| loss.is_tail() && loss.offset > 0);
        self.torn = tails.map(|loss| *loss.segments.start()).collect();
    }

    /// Whether an earlier incarnation prepared the segment, and ended before it.
    pub(super) fn is_unused_successor(&self, file: &SegmentFile) -> bool {
        let end = self.lineage.of_segment(file.number, file.salt).and_then(|it| it.end);
        end.is_some_and(|(last, _)| file.number > last)
    }

    /// Makes the spares' lengths durable, which a killed process may not have got to, and that plaintext was deleted.
    pub fn sync(&self) -> Result<(), FileError> {
        if self.options.keys.active().is_some() {
            self.options.data_dirs.iter().try_for_each(|dir| self.fs().sync_dir(dir).at("sync", dir))?;
        }
        self.spares.iter().try_for_each(|Spare { path, size }| {
            let file = self.fs().open(path, Open::Write).at("open", path)?;
            // The next sync would succeed, and leave holes where this one gave blocks up.
            file.sync().or_else(|error| write_zeros(&*file, 0, *size).and(Err(error))).at("sync", path)
        })
    }

    /// Renames the spares that still have a segment's name.
    pub fn rename_spares(&mut self) -> Result<(), FileError> {
        (0..self.spares.len()).try_for_each(|index| self.rename_spare(index))
    }

    fn rename_spare(&mut self, index: usize) -> Result<(), FileError> {
        let (fs, old) = (self.fs(), &self.spares[index].path);
        if segment_at(old).is_some_and(|name| !(self.is_recovering && self.is_unused_successor(&name))) {
            let path = new_spare_path(fs, dir_of(old))?;
            if unless_full(fs.rename(old, &path).at("rename", old))?.is_some() {
                self.spares[index].path = path;
            }
        }
        Ok(())
    }

    /// Deletes spares beyond the reserve and, if `busy`, a few for reuse.
    pub fn trim(&mut self, busy: bool, reserve_size: u64) -> Result<(), FileError> {
        self.reserve_bytes = reserve_size;
        // The reserve is the smallest that will do, or else the largest. Of the others the largest are of most use.
        self.spares.sort_by_key(|spare| (spare.size < reserve_size, spare.size.abs_diff(reserve_size)));
        while self.spares.len() > RESERVE + if busy { RECYCLED } else { 0 } {
            let spare = self.spares.remove(RESERVE);
            if_found(self.fs().remove_file(&spare.path)).at("remove", &spare.path)?;
        }
        Ok(())
    }

    /// Brings the reserve up to its number and size, as far as that leaves `margin` bytes free.
    pub fn fill_reserve(&mut self, sizes: Sizes, margin: u64, turn: u64) -> Result<(), FileError> {
        self.reserve_bytes = self.reserve_bytes.max(sizes.reserve);
        while self.count(sizes.reserve) < RESERVE {
            self.spares.sort_by_key(|spare| Reverse(spare.size));
            let short = self.spares.iter().position(|spare| spare.size < sizes.reserve);
            let spare = match short {
                Some(index) if self.grow(index, sizes.wanted, margin)? => {
                    Some(self.spares.swap_remove(index))
                }
                // Another directory may have the space that the short one's lacks.
                _ => self.create(sizes.wanted, margin, turn)?,
            };
            let Some(spare) = spare else { if self.give_way()? { continue } else { break } };
            // On a disk that has filled since, a reserve that a power cut took could not be made again.
            let dir = dir_of(&spare.path);
            self.fs().sync_dir(dir).at("sync", dir)?;
            self.spares.push(spare);
        }
        Ok(())
    }

    /// A file of at least `sizes.least` bytes; the reserve's, if there is no other. `None` if there is no space.
    fn obtain(&mut self, sizes: Sizes, turn: u64) -> Result<Option<Spare>, FileError> {
        self.reserve_bytes = self.reserve_bytes.max(sizes.reserve);
        let most = self.offer_file(sizes.wanted)?;
        // A file for large transactions may be above the largest size, and only retention asks for less.
        let is_capped = most < largest(&self.options);
        let wanted =
            if is_capped { sizes.wanted.min(most.max(sizes.least).max(sizes.reserve)) } else { sizes.wanted };
        loop {
            if let Some(spare) = self.find_or_create(Sizes { wanted, ..sizes }, turn)? {
                return Ok(Some(Spare { size: spare.size.min(wanted.max(most)), ..spare }));
            } else if !self.give_way()? {
                return Ok(None);
            }
        }
    }

    fn find_or_create(&mut self, sizes: Sizes, turn: u64) -> Result<Option<Spare>, FileError> {
        let margin = self.options.minimum_required_space;
        if self.spares.len() <= RESERVE
            && let Some(spare) = self.create(sizes.wanted, margin, turn)?
        {
            return Ok(Some(spare));
        }
        let turn_dir = self.dirs_from(turn).next().cloned();
        let fit = |spare: &Spare| {
            let elsewhere = Some(dir_of(&spare.path)) != turn_dir.as_deref();
            (sizes.wanted.saturating_sub(spare.size), elsewhere, spare.size)
        };
        let Some(index) = (0..self.spares.len()).min_by_key(|index| fit(&self.spares[*index])) else {
            return self.create(sizes.least, 0, turn);
        };
        if !self.grow(index, sizes.wanted, margin)? && !self.grow(index, sizes.least, 0)? {
            return self.create(sizes.least, 0, turn);
        }
        Ok(Some(self.spares.swap_remove(index)))
    }

    /// Turns a file into a segment, durable under its name with all that `begin` writes to it, and returns
    /// what `begin` did. `None` if there is no space.
    pub fn make_segment<T>(
        &mut self,
        sizes: Sizes,
        number: u64,
        channel_id: u64,
        begin: impl Fn(&Prepared) -> Result<T, FileError>,
    ) -> Result<Option<T>, FileError> {
        let Some(spare) = self.obtain(sizes, number)? else { return Ok(None) };
        let (fs, path, dir) = (self.fs(), &spare.path, dir_of(&spare.path));
        let incarnation = self.lineage.latest().map_or(0, |it| it.id);
        for _ in 0..SALTS_TO_TRY {
            let salt = lineage::salt(incarnation, number, fs.random().at("draw a salt for", path)?);
            let name =
                SegmentFile { dir: dir.to_owned(), number, channel_id, salt, kind: SegmentKind::Normal };
            let file = fs.open(path, Open::WriteDirect).at("open", path)?;
            // Readers find the trailer by the length.
            if file.metadata().at("examine", path)?.len != spare.size {
                file.set_len(spare.size).at("shorten", path)?;
            }
            write_slots(&*file, salt, spare.size).at("write", path)?;
            let prepared = Prepared { segment: Arc::new(Writable { name, file }), size: spare.size };
            let begun = begin(&prepared)?;
            // Even with nothing written: its length may be one that was never synced.
            prepared.segment.file.sync().at("sync", path)?;
            if rename(fs, path, &prepared.segment.name.path())? {
                return fs.sync_dir(dir).at("sync", dir).map(|()| Some(begun));
            }
        }
        self.spares.push(spare);
        Ok(None)
    }

    /// Makes a segment at least `size` long, if that leaves `margin` bytes free.
    pub fn lengthen(&mut self, prepared: &mut Prepared, size: u64, margin: u64) -> Result<(), FileError> {
        let name = &prepared.segment.name;
        while size > prepared.size {
            let (path, needed) = (name.path(), (size - prepared.size).saturating_add(margin));
            if self.has_room(&name.dir, needed)? {
                let file = self.fs().open(&path, Open::WriteDirect).at("open", &path)?;
                if zero_fill(&*file, &path, prepared.size, size)? {
                    write_slots(&*file, name.salt, size).and_then(|()| file.sync()).at("write", &path)?;
                    prepared.size = size;
                    break;
                }
            }
            // What is kept on a disk with room does nothing for one without.
            let may_help = self.retained.has_file_in(&name.dir) || self.free_space()?.0 < needed;
            if !may_help || !self.give_way()? {
                break;
            }
        }
        Ok(())
    }

    /// The free bytes in the roomiest data directory, and that directory.
    pub fn free_space(&self) -> Result<(u64, PathBuf), FileError> {
        let mut roomiest = (0, PathBuf::new());
        for dir in &self.options.data_dirs {
            roomiest = roomiest.max((self.fs().available_space(dir).at("measure", dir)?, dir.clone()));
        }
        Ok(roomiest)
    }

    fn create(&self, size: u64, margin: u64, turn: u64) -> Result<Option<Spare>, FileError> {
        for dir in self.dirs_from(turn) {
            if !self.has_room(dir, size.saturating_add(margin))? {
                continue;
            }
            let path = new_spare_path(self.fs(), dir)?;
            if unless_full(self.fs().open(&path, Open::CreateNew(Privacy::Owner)).at("create", &path))?
                .is_some()
            {
                if zero_fill(&*self.fs().open(&path, Open::WriteDirect).at("open", &path)?, &path, 0, size)? {
                    return Ok(Some(Spare { path, size }));
                }
                self.fs().remove_file(&path).at("remove", &path)?;
            }
        }
        Ok(None)
    }

    /// Makes a spare at least `size` long if that leaves `margin` bytes free, and says whether it is.
    fn grow(&mut self, index: usize, size: u64, margin: u64) -> Result<bool, FileError> {
        let Spare { path, size: old } = &self.spares[index];
        if *old < size && self.has_room(dir_of(path), (size - old).saturating_add(margin))? {
            // A segment that was cut could get its length back, and with that the records in its slots.
            self.rename_spare(index)?;
            let Spare { path, size: old } = &self.spares[index];
            self.fs().sync_dir(dir_of(path)).at("sync", dir_of(path))?;
            let file = self.fs().open(path, Open::WriteDirect).at("open", path)?;
            if zero_fill(&*file, path, *old, size)? {
                self.spares[index].size = size;
            }
        }
        Ok(self.spares[index].size >= size)
    }

    fn has_room(&self, dir: &Path, bytes: u64) -> Result<bool, FileError> {
        Ok(self.fs().available_space(dir).at("measure", dir)? >= bytes)
    }

    /// The data directories, starting with the one whose turn it is.
    fn dirs_from(&self, turn: u64) -> impl Iterator<Item = &PathBuf> {
        let dirs = &self.options.data_dirs;
        dirs.iter().cycle().skip((turn % dirs.len() as u64) as usize).take(dirs.len())
    }

    pub fn fs(&self) -> &dyn FileSystem {
        &*self.options.fs
    }
}

/// How much of a file's start needs no space to be written. A sparse copy or a failed sync leaves holes, which do.
pub(super) fn written_bytes(fs: &dyn FileSystem, path: &Path) -> std::io::Result<u64> {
    fs.open(path, Open::Read)?.first_hole().map(block_floor)
}

/// Gives a segment of this size two empty slots, so that their absence proves damage.
fn write_slots(file: &dyn File, salt: u64, size: u64) -> std::io::Result<()> {
    let trailer = Trailer::of(salt, size).expect("a segment is made with room for its trailer");
    let mut slot = AlignedBuf::default();
    trailer.slots().into_iter().try_for_each(|at| {
        Slot::encode(&trailer, at, &OpenBlock::default(), None, &mut slot);
        file.write_all_at(&slot, at)
    })
}

/// `None` unless the file has a segment's name.
pub(super) fn segment_at(path: &Path) -> Option<SegmentFile> {
    SegmentFile::parse(dir_of(path), path.file_name()?.to_str()?)
}

fn dir_of(path: &Path) -> &Path {
    parent_dir(path).unwrap_or(path)
}

fn new_spare_path(fs: &dyn FileSystem, dir: &Path) -> Result<PathBuf, FileError> {
    Ok(dir.join(spare_name(fs.random().at("name a file in", dir)?)))
}

/// Writes and syncs zeros from `from` to `to`. If the disk fills, it cuts them off again and says `false`.
fn zero_fill(file: &dyn File, path: &Path, from: u64, to: u64) -> Result<bool, FileError> {
    let outcome = unless_full(write_zeros(file, from, to).at("write", path))
        .and_then(|written| written.map(|()| file.sync().at("sync", path)).transpose());
    if !matches!(outcome, Ok(Some(()))) {
        // After a failed sync too: the cache would go on showing blocks where the disk has holes.
        let cut = file.set_len(from).at("shorten", path);
        return outcome.and(cut).map(|()| false);
    }
    Ok(true)
}

/// Makes a file of `len` bytes all zeros, of which `size` are pre-written. A failure leaves its length as it is.
fn wipe(file: &dyn File, size: u64, len: u64) -> std::io::Result<()> {
    write_zeros(file, 0, size)?;
    if size < len {
        file.set_len(size).and_then(|()| file.set_len(len))?;
    }
    file.sync()
}

fn write_zeros(file: &dyn File, from: u64, to: u64) -> std::io::Result<()> {
    let zeros = AlignedBuf::zeros(ZERO_FILL_BYTES.min(to - from) as usize);
    let mut offsets = (from..to).step_by(ZERO_FILL_BYTES as usize);
    offsets.try_for_each(|at| file.write_all_at(&zeros[..zeros.len().min((to - at) as usize)], at))
}
