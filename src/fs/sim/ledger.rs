//! The record of the harm that the disk did, from which an oracle can bound what may be lost.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::SimDisk;
use super::tree::{NodeId, Tree};

/// Identifies a file or directory across renames and crashes. Unlike an inode number, it is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileKey(pub(super) NodeId);

/// What was done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum HarmKind {
    /// Bits were flipped.
    Flipped,
    /// The bytes were zeroed.
    Zeroed,
    /// The bytes were replaced with random ones.
    Noise,
    /// The bytes were lost, and their blocks do not read.
    Unreadable,
    /// The file's end was cut off.
    Cut,
    /// The file was deleted.
    Deleted,
    /// A write was acknowledged and not stored here.
    LostWrite,
    /// A write that was meant for another place was stored here.
    StrayWrite,
    /// A power cut left zeros or noise in a block that was being written.
    PowerCutGarbage,
    /// A read failed, although the bytes are there.
    FailedRead,
    /// A read gave other bytes than are there.
    WrongRead,
    /// A write or a new name was refused, because the disk was full. For a name, the file is its directory.
    NoSpace,
    /// The directory was unmounted.
    Unmounted,
}

impl HarmKind {
    /// Whether it can destroy what a careful program has synced. The other kinds must cost nothing.
    pub fn excuses_loss(self) -> bool {
        use HarmKind::*;
        matches!(self, Flipped | Zeroed | Noise | Unreadable | Cut | Deleted | LostWrite | StrayWrite)
    }
}

/// An entry in the ledger.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Harm {
    /// The file or directory.
    pub file: FileKey,
    /// The absolute path that it had then; empty if it had none.
    pub path: PathBuf,
    /// From the first byte that was affected to the last; empty for a directory.
    pub bytes: Range<u64>,
    /// What was done.
    pub kind: HarmKind,
    /// When, by the disk's clock.
    pub time: SystemTime,
}

impl Tree {
    /// Enters a harm, unless it only repeats the last one at the same time, and returns its place.
    pub fn note(&mut self, node: NodeId, bytes: Range<u64>, kind: HarmKind, time: SystemTime) -> usize {
        let path = self.path_of(node).unwrap_or_default();
        let harm = Arc::new(Harm { file: FileKey(node), path, bytes, kind, time });
        if kind.excuses_loss() || self.ledger.last() != Some(&harm) {
            Arc::make_mut(&mut self.ledger).push(harm);
        }
        self.ledger.len() - 1
    }

    /// Enters a harm to stored bytes, which stands until they are written again.
    pub fn wound(&mut self, node: NodeId, bytes: Range<u64>, kind: HarmKind, time: SystemTime) {
        let harm = self.note(node, bytes.clone(), kind, time);
        self.file_mut(node).expect("only files have bytes").wound((bytes, harm));
    }

    /// The harms that stand in a file, each with its place in the ledger.
    pub fn wounds(&self, node: NodeId) -> impl Iterator<Item = (usize, Harm)> {
        let wounds = self.file(node).into_iter().flat_map(|file| file.wounds());
        wounds.map(|(bytes, at)| (*at, Harm { bytes: bytes.clone(), ..Harm::clone(&self.ledger[*at]) }))
    }

    fn standing_harms(&self) -> Vec<Harm> {
        let mut harms = Vec::from_iter(self.named_nodes().flat_map(|node| self.wounds(node)));
        for (at, harm) in self.ledger.iter().enumerate() {
            let stands = match harm.kind {
                HarmKind::Deleted => self.find(&harm.path).is_err(),
                _ => self.mounts.iter().any(|mount| mount.harm == Some(at)),
            };
            harms.extend(stands.then(|| (at, Harm::clone(harm))));
        }
        harms.sort_by_key(|(at, harm)| (*at, harm.bytes.start));
        harms.into_iter().map(|(_, harm)| harm).collect()
    }
}

impl SimDisk {
    /// All the harm that was done to this disk and to those that it is an image of, oldest first.
    /// It only grows. Damage that changes no byte is not entered, nor is a failure that repeats the last
    /// entry before the clock has moved.
    pub fn ledger(&self) -> Vec<Harm> {
        self.0.lock().tree.ledger.iter().map(|harm| Harm::clone(harm)).collect()
    }

    /// The harm that still stands, oldest first.
    ///
    /// Harm to bytes ends where a later write or cut reaches the disk, whatever that write holds, and so
    /// may stand in several parts. It also ends with its file. A deletion stands while its path is free,
    /// and an unmount until the remount. Failed reads and refusals never stand.
    pub fn harms(&self) -> Vec<Harm> {
        self.0.lock().tree.standing_harms()
    }

    /// The key of what is at `path`.
    pub fn key_of(&self, path: impl AsRef<Path>) -> io::Result<FileKey> {
        self.0.lock().tree.find(path.as_ref()).map(FileKey)
    }

    /// Where a file is now, unless it is removed or unmounted.
    pub fn path_of(&self, file: FileKey) -> Option<PathBuf> {
        self.0.lock().tree.path_of(file.0)
    }
}
