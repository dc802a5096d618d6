//! The operating system's files.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use parking_lot::Mutex;
use rustix::fs::{CWD, FlockOperation, OFlags, RenameFlags};
use rustix::io::Errno;
use rustix::process::{Flock, FlockType};

use super::{File, FileId, FileKind, FileSystem, Lock, Metadata, Open, Privacy, if_found};

/// The real file system.
#[derive(Clone, Copy, Debug, Default)]
pub struct RealFs;

/// Lock files that this process holds. Closing any descriptor of a file drops its fcntl lock,
/// so these must not be opened a second time.
static HELD_LOCKS: Mutex<BTreeSet<FileId>> = Mutex::new(BTreeSet::new());

#[cfg(target_os = "linux")]
const DIRECT: OFlags = OFlags::DIRECT;
#[cfg(not(target_os = "linux"))]
const DIRECT: OFlags = OFlags::empty();

impl FileSystem for RealFs {
    fn open(&self, path: &Path, mode: Open) -> io::Result<Box<dyn File>> {
        let mut options = OpenOptions::new();
        options.read(true).write(!matches!(mode, Open::Read | Open::ReadDirect));
        if let Open::CreateNew(privacy) = mode {
            options.create_new(true).mode(permissions(privacy) & 0o666);
        }
        // Without NONBLOCK, opening a named pipe would hang.
        let mut open =
            |flags: OFlags| options.custom_flags((flags | OFlags::NONBLOCK).bits() as i32).open(path);
        let file = match mode {
            Open::ReadDirect | Open::WriteDirect => match open(DIRECT) {
                Err(error) if error.kind() == ErrorKind::InvalidInput => open(OFlags::empty()),
                other => other,
            },
            _ => open(OFlags::empty()),
        };
        Ok(Box::new(RealFile(file?)))
    }

    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        describe(&fs::metadata(path)?)
    }

    fn list_dir(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn create_dir(&self, dir: &Path, privacy: Privacy) -> io::Result<()> {
        DirBuilder::new().mode(permissions(privacy)).create(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        fs::File::open(dir)?.sync_all()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn rename_new(&self, from: &Path, to: &Path) -> io::Result<()> {
        match rustix::fs::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
            // NFS and some FUSE file systems lack the flag.
            Err(Errno::INVAL | Errno::NOSYS) => match if_found(fs::symlink_metadata(to))? {
                Some(_) => Err(ErrorKind::AlreadyExists.into()),
                None => fs::rename(from, to),
            },
            other => Ok(other?),
        }
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf> {
        fs::canonicalize(path)
    }

    fn available_space(&self, dir: &Path) -> io::Result<u64> {
        fs2::available_space(dir)
    }

    fn lock(&self, path: &Path) -> io::Result<Lock> {
        let mut held = HELD_LOCKS.lock();
        if if_found(self.metadata(path))?.is_some_and(|file| held.contains(&file.id)) {
            return Err(ErrorKind::WouldBlock.into());
        }
        let file = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)?;
        // Java's lock is an fcntl lock, and that and flock do not see each other.
        fs2::FileExt::try_lock_exclusive(&file)?;
        match rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::ACCESS) => return Err(ErrorKind::WouldBlock.into()),
            other => other?,
        }
        let id = describe(&file.metadata()?)?.id;
        held.insert(id);
        Ok(Box::new(HeldLock { file: Some(file), id }))
    }

    fn lock_holder(&self, path: &Path) -> io::Result<Option<u32>> {
        let held = HELD_LOCKS.lock();
        let Some(file) = if_found(self.metadata(path))? else { return Ok(None) };
        if held.contains(&file.id) {
            return Ok(Some(std::process::id()));
        }
        let conflict =
            rustix::process::fcntl_getlk(fs::File::open(path)?, &Flock::from(FlockType::WriteLock))?;
        // A holder in another pid namespace shows as 0.
        Ok(conflict.map(|lock| lock.pid.map_or(0, |pid| pid.as_raw_nonzero().get().unsigned_abs())))
    }

    fn now(&self) -> SystemTime {
        SystemTime::now()
    }

    fn random(&self) -> io::Result<u64> {
        Ok(getrandom::u64()?)
    }
}

fn permissions(privacy: Privacy) -> u32 {
    match privacy {
        Privacy::Owner => 0o700,
        Privacy::Umask => 0o777,
    }
}

fn describe(metadata: &fs::Metadata) -> io::Result<Metadata> {
    let kind = if metadata.is_file() {
        FileKind::File
    } else if metadata.is_dir() {
        FileKind::Directory
    } else {
        FileKind::Other
    };
    let id = FileId { device: metadata.dev(), inode: metadata.ino() };
    Ok(Metadata {
        kind,
        id,
        len: metadata.len(),
        modified: metadata.modified()?,
        created: metadata.created().ok(),
    })
}

#[derive(Debug)]
struct HeldLock {
    file: Option<fs::File>,
    id: FileId,
}

impl Drop for HeldLock {
    fn drop(&mut self) {
        let mut held = HELD_LOCKS.lock();
        // Closing is not enough: a child between fork and exec shares the flock.
        if let Some(Err(error)) = self.file.take().map(|file| fs2::FileExt::unlock(&file)) {
            log::warn!("cannot release a directory lock: {error}");
        }
        held.remove(&self.id);
    }
}

#[derive(Debug)]
struct RealFile(fs::File);

impl File for RealFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.0.read_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize> {
        self.0.write_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.0.set_len(len)
    }

    fn metadata(&self) -> io::Result<Metadata> {
        describe(&self.0.metadata()?)
    }
}
