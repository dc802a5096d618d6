//! What an operator does to a disk: writing, copying and removing files, and unmounting directories.
//! All of it is durable at once, and needs no free space.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;

use super::contents::Contents;
use super::machine::Machine;
use super::tree::{NodeId, Tree, steps};
use super::{HarmKind, SimDisk};
use crate::fs::{FileKind, if_found};

/// What a copy makes of holes, which read as zeros and need space when they are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holes {
    /// They stay where they are.
    Kept,
    /// Every block of zeros becomes one, as with `rsync --sparse`.
    Punched,
    /// None is left, as with `tar`.
    Filled,
}

/// A volume's top directory and its mount point, of which one hides the other.
#[derive(Clone)]
pub(super) struct Mount {
    shown: NodeId,
    pub hidden: NodeId,
    /// While it is unmounted, the place of that in the ledger.
    pub harm: Option<usize>,
}

impl SimDisk {
    /// Syncs what is under `dir` and takes it away, as if it were a volume of its own. The mount point
    /// shows in its place: empty at first, and later with whatever was written to it. That outlasts a crash.
    /// Open files go on working, as after `umount --lazy`. `EINVAL` if it is unmounted already.
    pub fn unmount(&self, dir: impl AsRef<Path>) -> io::Result<()> {
        self.0.lock().set_mounted(dir.as_ref(), false)
    }

    /// Brings back what [`unmount`](Self::unmount) took away, over the mount point. `EINVAL` if it is not unmounted.
    pub fn remount(&self, dir: impl AsRef<Path>) -> io::Result<()> {
        self.0.lock().set_mounted(dir.as_ref(), true)
    }

    /// Removes what was written to mount points that are covered again.
    pub fn clear_mount_points(&self) {
        self.0.lock().tree.mounts.retain(|mount| mount.harm.is_some());
    }

    /// Durably copies a file, or a directory with all that it holds, so that the copy has the path `to`.
    ///
    /// Files of the same name are replaced, and others stay. The copies are new files with the old times of
    /// modification. They have zeros for unreadable blocks, and enter the ledger with the harm that stands in
    /// their originals. They share memory with those, so the size of a file hardly matters.
    pub fn copy(&self, from: impl AsRef<Path>, to: impl AsRef<Path>, holes: Holes) -> io::Result<()> {
        self.copy_from(self, from, to, holes)
    }

    /// Like [`copy`](Self::copy), from another disk. A [fork](Self::fork) serves as a backup.
    pub fn copy_from(
        &self,
        source: &Self,
        from: impl AsRef<Path>,
        to: impl AsRef<Path>,
        holes: Holes,
    ) -> io::Result<()> {
        let source = source.0.lock().tree.clone();
        self.0.lock().copy(&source, from.as_ref(), to.as_ref(), holes)
    }

    /// Durably removes a file, or a directory with all that it holds. Unlike damage, it is not entered in the ledger.
    pub fn remove_all(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.0.lock().remove_all(path.as_ref())
    }
}

impl Machine {
    /// Makes a whole path durable, creating what is missing of it.
    fn make_path(&mut self, path: &Path, kind: FileKind) -> io::Result<NodeId> {
        let steps = steps(path);
        for depth in 1..=steps.len() {
            let entry = self.tree.entry(&steps[..depth].iter().collect::<PathBuf>())?;
            if self.tree.get(&entry).is_none() {
                let kind = if depth == steps.len() { kind } else { FileKind::Directory };
                self.tree.create(entry.clone(), kind, self.clock)?;
            }
            self.tree.sync_entry(&entry);
        }
        self.tree.find(path)
    }

    /// Edits a file and syncs it, with its whole path, which is created if need be.
    pub fn edit_durably(&mut self, path: &Path, edit: impl FnOnce(&mut Contents)) -> io::Result<()> {
        self.clock += Duration::from_millis(1);
        let node = self.make_path(path, FileKind::File)?;
        let file = self.tree.file_mut(node)?;
        edit(file);
        file.sync();
        self.tree.touch(node, self.clock);
        Ok(())
    }

    fn copy(&mut self, source: &Tree, from: &Path, to: &Path, holes: Holes) -> io::Result<()> {
        self.clock += Duration::from_millis(1);
        for (path, original) in source.paths_under(from)? {
            let path = to.join(path.strip_prefix(from).map_err(io::Error::other)?);
            let Ok(file) = source.file(original) else {
                let dir = self.make_path(&path, FileKind::Directory)?;
                self.tree.as_dir(dir)?;
                continue;
            };
            if_found(self.tree.entry(&path).and_then(|entry| self.tree.remove_file(entry, self.clock)))?;
            let node = self.make_path(&path, FileKind::File)?;
            *self.tree.file_mut(node)? = file.copy(holes);
            self.tree.touch(node, source.metadata(original).modified);
            for (_, harm) in source.wounds(original) {
                let kind = if harm.kind == HarmKind::Unreadable { HarmKind::Zeroed } else { harm.kind };
                self.tree.wound(node, harm.bytes, kind, self.clock);
            }
        }
        Ok(())
    }

    pub fn remove_all(&mut self, top: &Path) -> io::Result<()> {
        let doomed = self.tree.paths_under(top)?;
        let is_busy = |node| self.tree.mounts.iter().any(|mount| mount.shown == node && mount.harm.is_some());
        if steps(top).is_empty() || doomed.iter().any(|(_, node)| is_busy(*node)) {
            return Err(Errno::BUSY.into());
        }
        for (path, node) in doomed.into_iter().rev() {
            let entry = self.tree.entry(&path)?;
            self.tree.sync_dir(node);
            self.tree.remove(entry.clone(), node, self.clock);
            self.tree.sync_entry(&entry);
        }
        Ok(())
    }

    fn set_mounted(&mut self, dir: &Path, mounted: bool) -> io::Result<()> {
        let (shown, entry) = (self.tree.as_dir(self.tree.find(dir)?)?, self.tree.entry(dir)?);
        let known = self.tree.mounts.iter().position(|mount| mount.shown == shown);
        if mounted != known.is_some_and(|at| self.tree.mounts[at].harm.is_some()) {
            return Err(Errno::INVAL.into());
        }
        self.clock += Duration::from_millis(1);
        self.make_path(dir, FileKind::Directory)?;
        for (_, node) in self.tree.paths_under(dir)? {
            self.tree.sync_dir(node);
            self.tree.if_unsettled(node, Contents::sync);
            self.tree.if_unsettled(node, Contents::drop_cache);
        }
        let other = match known {
            Some(at) => self.tree.mounts.remove(at).hidden,
            None => self.tree.add_node(FileKind::Directory, self.clock),
        };
        let harm = (!mounted).then(|| self.tree.note(shown, 0..0, HarmKind::Unmounted, self.clock));
        self.tree.rebind(&entry, other);
        self.tree.mounts.push(Mount { shown: other, hidden: shown, harm });
        Ok(())
    }
}
