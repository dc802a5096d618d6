//! Keeps other writers out of a channel's directories.
//!
//! The lock on the directory itself keeps logchute out, and cannot be deleted. The lock file is for Flume,
//! which knows no other lock, and deletes that file when it exits.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::full_disk::unless_full;
use crate::channel::file::error::OpenError;
use crate::channel::file::format::layout::LOCK_FILE;
use crate::channel::file::read::locks::holder;
use crate::fs::{At, FileError, FileId, FileSystem, Lock, if_found};

#[derive(Debug)]
pub(crate) struct DirLock {
    dir: PathBuf,
    dir_id: FileId,
    /// `None` where the file system cannot lock a directory.
    _dir_lock: Option<Lock>,
    /// `None` while there is no space for the file.
    file_lock: Option<(FileId, Lock)>,
    has_warned: bool,
}

impl DirLock {
    pub fn take(fs: &dyn FileSystem, dir: &Path) -> Result<Self, OpenError> {
        let lock = Self::try_take(fs, dir).or_else(|error| match error.cause.kind() {
            ErrorKind::WouldBlock => Err(OpenError::Locked { dir: dir.to_owned(), holder: holder(fs, dir)? }),
            _ => Err(error.into()),
        })?;
        // A killed process may have left names that are not durable yet, and recovery builds on them.
        fs.sync_dir(dir).at("sync", dir)?;
        Ok(lock)
    }

    fn try_take(fs: &dyn FileSystem, dir: &Path) -> Result<Self, FileError> {
        let dir_id = fs.metadata(dir).at("examine", dir)?.id;
        let (_dir_lock, file_lock) = match fs.lock(dir) {
            Err(error) if error.kind() == ErrorKind::Unsupported => (None, Some(lock_file(fs, dir)?)),
            dir_lock => (Some(dir_lock.at("lock", dir)?), unless_full(lock_file(fs, dir))?),
        };
        Ok(Self { dir: dir.to_owned(), dir_id, _dir_lock, file_lock, has_warned: false })
    }

    /// Makes the lock file again if it has been deleted.
    pub(crate) fn renew(&mut self, fs: &dyn FileSystem) {
        let outcome = self.try_renew(fs);
        if let (Err(error), false) = (&outcome, self.has_warned) {
            log::warn!("{error}; until that works, nothing keeps Flume out of this directory");
        }
        self.has_warned = outcome.is_err();
    }

    fn try_renew(&mut self, fs: &dyn FileSystem) -> Result<(), FileError> {
        let id_of = |path: &Path| Ok(if_found(fs.metadata(path)).at("examine", path)?.map(|file| file.id));
        let found = id_of(&self.dir.join(LOCK_FILE))?;
        let is_held = self.file_lock.as_ref().is_some_and(|(id, _)| Some(*id) == found);
        // An empty mount point must stay empty.
        if !is_held && id_of(&self.dir)? == Some(self.dir_id) {
            self.file_lock = Some(lock_file(fs, &self.dir)?);
        }
        Ok(())
    }
}

fn lock_file(fs: &dyn FileSystem, dir: &Path) -> Result<(FileId, Lock), FileError> {
    let path = dir.join(LOCK_FILE);
    let lock = fs.lock(&path).at("lock", &path)?;
    Ok((fs.metadata(&path).at("examine", &path)?.id, lock))
}
