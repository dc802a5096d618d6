//! Locks on real files and directories.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use rustix::process::{Flock, FlockType};

use super::real::id_of;
use super::{FileId, Lock, if_found};

/// The only way to ask about a directory's lock is to take it for a moment, so a refusal may mean no more.
const DIRECTORY_ATTEMPTS: u32 = 10;
const BETWEEN_ATTEMPTS: Duration = Duration::from_millis(20);

/// What this process has locked. Closing any descriptor of a file drops its fcntl lock,
/// so these must not be opened a second time.
static HELD: Mutex<BTreeSet<FileId>> = Mutex::new(BTreeSet::new());

pub(super) fn take(path: &Path) -> io::Result<Lock> {
    let mut held = HELD.lock();
    let file = match if_found(fs::metadata(path))? {
        Some(metadata) if held.contains(&id_of(&metadata)) => return Err(ErrorKind::WouldBlock.into()),
        Some(metadata) if metadata.is_dir() => lock_directory(path)?,
        _ => lock_file(path)?,
    };
    let id = id_of(&file.metadata()?);
    held.insert(id);
    Ok(Box::new(HeldLock { file: Some(file), id }))
}

fn lock_file(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)?;
    // Java's lock is an fcntl lock, and that and flock do not see each other.
    flock(&file, FlockOperation::NonBlockingLockExclusive)?;
    match rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
        Err(Errno::ACCESS) => Err(ErrorKind::WouldBlock.into()),
        other => Ok(other.map(|()| file)?),
    }
}

fn lock_directory(path: &Path) -> io::Result<File> {
    let dir = File::open(path)?;
    for _ in 0..DIRECTORY_ATTEMPTS {
        match flock(&dir, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::WOULDBLOCK) => std::thread::sleep(BETWEEN_ATTEMPTS),
            Err(errno) if is_unsupported(errno) => return Err(ErrorKind::Unsupported.into()),
            other => return Ok(other.map(|()| dir)?),
        }
    }
    Err(ErrorKind::WouldBlock.into())
}

/// Some network file systems lock only files that are open for writing.
fn is_unsupported(errno: Errno) -> bool {
    matches!(errno, Errno::BADF | Errno::NOLCK | Errno::NOSYS | Errno::OPNOTSUPP)
}

pub(super) fn holder(path: &Path) -> io::Result<Option<u32>> {
    let held = HELD.lock();
    let Some(metadata) = if_found(fs::metadata(path))? else { return Ok(None) };
    if held.contains(&id_of(&metadata)) {
        return Ok(Some(std::process::id()));
    }
    let Some(file) = if_found(File::open(path))? else { return Ok(None) };
    if metadata.is_dir() {
        return match flock(&file, FlockOperation::NonBlockingLockShared) {
            Err(Errno::WOULDBLOCK) => Ok(Some(0)),
            Err(errno) if is_unsupported(errno) => Ok(None),
            other => Ok(other.and_then(|()| flock(&file, FlockOperation::Unlock)).map(|()| None)?),
        };
    }
    let conflict = rustix::process::fcntl_getlk(file, &Flock::from(FlockType::WriteLock))?;
    // A holder in another pid namespace shows as 0.
    Ok(conflict.map(|lock| lock.pid.map_or(0, |pid| pid.as_raw_nonzero().get().unsigned_abs())))
}

/// Runs `look`, which may open and close the file, unless that would drop this process's lock on it.
pub(super) fn unless_held<T>(id: FileId, look: impl FnOnce() -> T) -> Option<T> {
    let held = HELD.lock();
    (!held.contains(&id)).then(look)
}

#[derive(Debug)]
struct HeldLock {
    file: Option<File>,
    id: FileId,
}

impl Drop for HeldLock {
    fn drop(&mut self) {
        let mut held = HELD.lock();
        // Closing is not enough: a child between fork and exec shares the flock.
        if let Some(Err(error)) = self.file.take().map(|file| flock(&file, FlockOperation::Unlock)) {
            log::warn!("cannot release a directory lock: {error}");
        }
        held.remove(&self.id);
    }
}
