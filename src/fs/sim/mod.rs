//! A simulated disk: seeded, deterministic, and as unkind as a real one is allowed to be.
//!
//! It keeps what was written apart from what is durable, for data, lengths and names. At a power cut
//! any subset of the unsynced 512-byte sectors, length changes and directory operations survives.
//! With [`SimDisk::garble_at_power_cuts`], the blocks that those sectors lie in may hold anything.
//! A rename is atomic, and an operation on a name never survives without the earlier ones on that name.
//! [`Fault`] makes operations fail or lie, and [`Damage`] harms what is stored. The disk keeps a
//! [ledger](SimDisk::ledger) of the harm that it did.
//!
//! ```
//! use logchute::fs::sim::{Crash, SimDisk};
//! use logchute::fs::Privacy;
//!
//! let disk = SimDisk::new(7);
//! disk.fs().replace_file("/state".as_ref(), b"safe", Privacy::Owner)?;
//! let disk = disk.crash(Crash::PowerCut);
//! assert_eq!(disk.read("/state")?, b"safe");
//! # Ok::<(), std::io::Error>(())
//! ```

mod contents;
mod damage;
mod fault;
mod ledger;
mod machine;
mod moment;
mod names;
mod operations;
mod operator;
mod pages;
#[cfg(test)]
mod tests;
mod tree;

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::{BLOCK_BYTES, FileSystem};
pub use damage::Damage;
pub use fault::{Fault, Op, Operation};
pub use ledger::{FileKey, Harm, HarmKind};
use machine::{Machine, Space};
pub use moment::{Moment, Unsynced};
pub use operator::Holes;

/// The bytes that reach the disk together or not at all.
pub const SECTOR_BYTES: usize = 512;

/// How a program comes to a sudden end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    /// The process dies. The cache survives, and what was unsynced is still unsynced.
    Kill,
    /// The power fails. A random part of what was unsynced survives.
    PowerCut,
    /// The power fails, and nothing unsynced survives.
    PowerCutLosingAll,
}

/// A simulated disk, as one process sees it. Clones are handles to the same disk.
///
/// Relative paths start at the root. The methods here are the tester's hands: unlike those of
/// [`FileSystem`], they meet no faults and do not count as operations.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<Machine>>);

impl SimDisk {
    /// An empty disk. The seed decides its random numbers, listing order, faults and crashes.
    pub fn new(seed: u64) -> Self {
        Self::running(Machine::new(seed))
    }

    fn running(machine: Machine) -> Self {
        Self(Arc::new(Mutex::new(machine)))
    }

    /// The disk, for the code under test.
    pub fn fs(&self) -> Arc<dyn FileSystem> {
        Arc::new(self.clone())
    }

    /// Crashes now, and returns the disk that the next process finds. Every later operation on this one
    /// fails, so destructors change nothing.
    #[must_use]
    pub fn crash(&self, crash: Crash) -> Self {
        let mut machine = self.0.lock();
        machine.halt_at = 0;
        Self::running(machine.image(crash, 0))
    }

    /// The disk that a crash now would leave, while this one runs on. Each `variant` draws other
    /// survivors. An image is cheap, and has no locks, faults or observer.
    #[must_use]
    pub fn image(&self, crash: Crash, variant: u64) -> Self {
        Self::running(self.0.lock().image(crash, variant))
    }

    /// An independent copy, unsynced state included: the image of a kill.
    #[must_use]
    pub fn fork(&self) -> Self {
        self.image(Crash::Kill, 0)
    }

    /// A hash of what reads would find: names, lengths, bytes and unreadable blocks. It is for counting
    /// distinct states, and costs time only for the blocks that no image has hashed yet.
    ///
    /// It leaves out times, inode numbers, free space, which zeros are holes, and what is unsynced.
    /// It may differ between builds.
    pub fn fingerprint(&self) -> u64 {
        self.0.lock().tree.fingerprint()
    }

    /// What a power cut now could keep or lose.
    pub fn unsynced(&self) -> Unsynced {
        self.0.lock().tree.unsynced()
    }

    /// How many [changing](Op::changes) operations this process has tried.
    pub fn operations(&self) -> u64 {
        self.0.lock().operations
    }

    /// Lets `count` more changing operations through. The next, and everything after it, fails and
    /// changes nothing; [`crash`](Self::crash) then gives the disk as it was at that moment.
    pub fn halt_after(&self, count: u64) {
        let mut machine = self.0.lock();
        machine.halt_at = machine.operations.saturating_add(count).saturating_add(1);
    }

    /// Whether it has crashed, or reached the moment set by [`halt_after`](Self::halt_after).
    pub fn is_halted(&self) -> bool {
        self.0.lock().is_halted()
    }

    /// Calls `observer` before every changing operation, with a [fork](Self::fork) of the disk.
    /// The disk stands still meanwhile, so the observer must use only the fork.
    pub fn observe(&self, mut observer: impl FnMut(&Operation<'_>, SimDisk) + Send + 'static) {
        self.watch(move |moment| observer(moment.operation, moment.fork()));
    }

    /// Like [`observe`](Self::observe), but the observer sees what is unsynced, and makes only the copies that it wants.
    pub fn watch(&self, observer: impl FnMut(&Moment<'_>) + Send + 'static) {
        self.0.lock().observer = Some(Box::new(observer));
    }

    /// Drops the observer.
    pub fn stop_observing(&self) {
        self.0.lock().observer = None;
    }

    /// Adds a fault. Where several strike one operation, the first wins.
    pub fn inject(&self, fault: Fault) {
        self.0.lock().faults.push(fault);
    }

    /// Removes all faults.
    pub fn clear_faults(&self) {
        self.0.lock().faults.clear();
    }

    /// How many operations faults have struck.
    pub fn faults_struck(&self) -> u64 {
        self.0.lock().faults_struck
    }

    /// Leaves `bytes` free. Files use whole 4 KiB blocks, holes none, and deleting gives space back.
    /// With no block free, creating a file or directory fails too, and so does a rename in a directory
    /// that has no room for the new name beside the old. A new disk has 1 TiB.
    pub fn set_free_space(&self, bytes: u64) {
        let mut machine = self.0.lock();
        machine.space = Space::Blocks(machine.tree.used_blocks() + bytes / BLOCK_BYTES as u64);
    }

    /// Keeps zero bytes free, whatever is deleted, until [`set_free_space`](Self::set_free_space).
    pub fn fill(&self) {
        self.0.lock().space = Space::Hogged;
    }

    /// Makes directories grow by this many bytes of names at a time, and not by 4 KiB, so that a few
    /// files fill one. A name takes 8 bytes more than its length.
    pub fn set_directory_block(&self, bytes: usize) {
        self.0.lock().tree.directory_block_bytes = bytes.max(1);
    }

    /// Whether a new file gets the lowest free inode number, as at first, or one never used.
    /// A file that reuses a number never survives without the removal that freed it.
    pub fn reuse_inodes(&self, reuse: bool) {
        self.0.lock().tree.reuse_inodes = reuse;
    }

    /// Whether a [`Crash::PowerCut`] may store a part of a write to one 4 KiB block, as at first. A drive with 4 KiB sectors does not.
    pub fn tear_blocks(&self, tear: bool) {
        self.0.lock().tree.tears_blocks = tear;
    }

    /// Whether a [`Crash::PowerCut`] may leave any bytes at all in each 4 KiB block that an unsynced write touched, even
    /// where that write changed nothing. A file that is appended to cannot survive that, so it is off at first.
    pub fn garble_at_power_cuts(&self, garble: bool) {
        self.0.lock().tree.garbles_under = garble.then(|| Path::new("/").into());
    }

    /// Turns [`garble_at_power_cuts`](Self::garble_at_power_cuts) on for the files under `dir`, and off for all others.
    pub fn garble_only_under(&self, dir: impl AsRef<Path>) {
        self.0.lock().tree.garbles_under = Some(dir.as_ref().into());
    }

    /// Moves the clock on. By itself it moves a millisecond for each changing operation, and
    /// by the length of each [`pause`](FileSystem::pause), which takes no real time.
    pub fn advance_clock(&self, by: Duration) {
        self.0.lock().clock += by;
    }

    /// Makes everything durable, but for what a failed sync has already given up.
    pub fn sync_all(&self) {
        self.0.lock().tree.sync_all();
    }

    /// Evicts the cache, so that what a failed sync gave up can no longer be read.
    pub fn drop_caches(&self) {
        self.0.lock().tree.drop_caches();
    }

    /// The absolute path of every file, sorted.
    pub fn files(&self) -> Vec<PathBuf> {
        self.0.lock().tree.files()
    }

    /// The contents of a file.
    pub fn read(&self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        let machine = self.0.lock();
        Ok(machine.tree.file(machine.tree.find(path.as_ref())?)?.to_vec())
    }

    /// Durably replaces the contents of a file, keeping its inode, or creates it and its directories.
    pub fn write(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.lock().edit_durably(path.as_ref(), |file| {
            file.set_len(0);
            file.write(bytes.as_ref(), 0);
        })
    }

    /// Durably appends to a file, or creates it and its directories.
    pub fn append(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.lock().edit_durably(path.as_ref(), |file| file.write(bytes.as_ref(), file.len()))
    }

    /// Has another process keep the file open for writing, until the next crash.
    pub fn hold_open(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let mut machine = self.0.lock();
        let node = machine.tree.find(path.as_ref())?;
        machine.held_files.insert(node);
        Ok(())
    }

    /// Harms a file, in the cache and on the disk alike. What was unsynced in it becomes durable.
    pub fn damage(&self, path: impl AsRef<Path>, damage: Damage) -> io::Result<()> {
        self.0.lock().damage(path.as_ref(), damage)
    }

    /// Does random damage to a random file under `dir`, mostly where that has data, and says what it was.
    /// It harms at most 256 KiB and the rest of their blocks, and never cuts or deletes. `None` if no file has a block.
    pub fn damage_at_random(&self, dir: impl AsRef<Path>) -> io::Result<Option<(PathBuf, Damage)>> {
        self.0.lock().damage_at_random(dir.as_ref())
    }
}

impl fmt::Debug for SimDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SimDisk")
    }
}
