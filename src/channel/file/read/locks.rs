//! Notices the process that has a channel's directory. It takes no lock.

use std::io::ErrorKind;
use std::path::Path;

use super::listing::flume_files;
use crate::channel::file::error::OpenError;
use crate::channel::file::format::layout::LOCK_FILE;
use crate::fs::{At, FileError, FileSystem};

/// The process that uses the directory, be it logchute or Flume; 0 if its id cannot be seen from here.
pub(crate) fn holder(fs: &dyn FileSystem, dir: &Path) -> Result<Option<u32>, FileError> {
    for path in [&dir.join(LOCK_FILE), dir] {
        match fs.lock_holder(path) {
            // The lock file may be closed to a user who can read the log.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
            Ok(None) => {}
            other => return other.at("test the lock on", path),
        }
    }
    match running_flume(fs, dir) {
        Err(error) if matches!(error.cause.kind(), ErrorKind::Unsupported | ErrorKind::PermissionDenied) => {
            Ok(None)
        }
        other => other,
    }
}

/// Flume tests its lock through a second descriptor, and closing that drops the lock. What shows that it
/// runs is that it keeps its files open for writing. The error is `Unsupported` if that cannot be told.
pub(crate) fn running_flume(fs: &dyn FileSystem, dir: &Path) -> Result<Option<u32>, FileError> {
    let mut files = flume_files(fs, dir)?;
    if files.is_empty() {
        return Ok(None);
    }
    files.insert(0, dir.join(LOCK_FILE));
    fs.find_writer(&files).at("tell whether Flume runs in", dir)
}

pub(crate) fn check_unused(fs: &dyn FileSystem, dir: &Path) -> Result<(), OpenError> {
    match holder(fs, dir)? {
        None => Ok(()),
        holder => Err(OpenError::Locked { dir: dir.to_owned(), holder }),
    }
}
