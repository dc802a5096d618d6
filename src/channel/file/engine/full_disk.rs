//! Going on when the disk is full.
//!
//! A rename adds the new name before it removes the old, so a full directory has to grow for it.
//! Each data directory therefore holds empty files with long names, which make way when it cannot.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::fs::{At, BLOCK_BYTES, FileError, FileSystem, Open, Privacy, if_found, parent_dir};

/// Together they take the room of four segments' names.
const PLACEHOLDERS: usize = 2;
const PLACEHOLDER_NAME_BYTES: usize = 120;
/// What a directory may need in order to grow.
const GROWTH_BYTES: u64 = 3 * BLOCK_BYTES as u64;

fn placeholders(dir: &Path) -> impl Iterator<Item = PathBuf> {
    (0..PLACEHOLDERS)
        .map(|n| dir.join(format!("{:_<PLACEHOLDER_NAME_BYTES$}", format!(".room-for-renames-{n}"))))
}

/// Makes the placeholders that are missing, if there is space.
pub(crate) fn keep_room(fs: &dyn FileSystem, dir: &Path) -> Result<(), FileError> {
    let mut has_made = false;
    for path in placeholders(dir) {
        if !fs.exists(&path).at("examine", &path)?
            && fs.available_space(dir).at("measure", dir)? >= GROWTH_BYTES
        {
            has_made |=
                unless_full(fs.open(&path, Open::CreateNew(Privacy::Owner)).at("create", &path))?.is_some();
        }
    }
    if has_made { fs.sync_dir(dir).at("sync", dir) } else { Ok(()) }
}

/// Renames within a data directory, and says whether there was room for the new name.
pub(crate) fn rename(fs: &dyn FileSystem, from: &Path, to: &Path) -> Result<bool, FileError> {
    let attempt = || Ok(unless_full(fs.rename(from, to).at("rename", from))?.is_some());
    if attempt()? {
        return Ok(true);
    }
    for path in placeholders(parent_dir(to).unwrap_or(to)) {
        if_found(fs.remove_file(&path)).at("remove", &path)?;
    }
    attempt()
}

/// Turns "no space" into `None`.
pub(crate) fn unless_full<T>(result: Result<T, FileError>) -> Result<Option<T>, FileError> {
    match result {
        Err(error) if matches!(error.cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
            Ok(None)
        }
        other => other.map(Some),
    }
}
