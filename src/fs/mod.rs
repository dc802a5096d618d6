//! All access to files, behind one trait, so that a simulated disk can stand under channels, sources and sinks.

mod lock;
mod real;
#[cfg(any(test, feature = "sim"))]
pub mod sim;
mod writers;

use std::ffi::OsString;
use std::fmt::Debug;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::io::Errno;

pub use real::RealFs;
#[cfg(feature = "agent")]
pub(crate) use writers::{has_writer, is_for_writing, open_descriptors};

/// The alignment of memory, offsets and lengths that [`Open::ReadDirect`] and [`Open::WriteDirect`] need.
pub const BLOCK_BYTES: usize = 4096;

/// How to open a file. Every mode that writes also reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    /// An existing file, to read.
    Read,
    /// An existing file, to write.
    Write,
    /// Like `Read`, in whole aligned blocks, past the page cache where the file system allows it.
    ReadDirect,
    /// Like `Write`, in whole aligned blocks, past the page cache where the file system allows it.
    /// Writes still need a sync.
    WriteDirect,
    /// A new file; `AlreadyExists` if the name is taken.
    CreateNew(Privacy),
}

/// Who may read a new file or directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Privacy {
    /// Its owner alone.
    Owner,
    /// Whomever the umask allows.
    Umask,
}

/// What a name refers to, after following symbolic links.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// A regular file.
    File,
    /// A directory.
    Directory,
    /// A pipe, socket or device.
    Other,
}

/// What identifies a file whatever its name, until it is deleted and its inode is reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId {
    /// The device number, which may change at a reboot.
    pub device: u64,
    /// The inode number.
    pub inode: u64,
}

/// What `stat` says of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metadata {
    /// File, directory or other.
    pub kind: FileKind,
    /// Its identity.
    pub id: FileId,
    /// Its length in bytes.
    pub len: u64,
    /// When its contents last changed.
    pub modified: SystemTime,
    /// When it was made, where the file system records that. It tells a reused inode from the old file.
    pub created: Option<SystemTime>,
}

/// A held lock, released when dropped.
pub type Lock = Box<dyn Debug + Send + Sync>;

/// Files and directories, and the clock and randomness that end up stored in them.
///
/// Nothing is durable until it is synced: contents and length by [`File::sync`], and names
/// (created, renamed or removed) by [`sync_dir`](Self::sync_dir).
pub trait FileSystem: Debug + Send + Sync {
    /// Opens or creates a file.
    fn open(&self, path: &Path, mode: Open) -> io::Result<Box<dyn File>>;
    /// Describes a file, following symbolic links.
    fn metadata(&self, path: &Path) -> io::Result<Metadata>;
    /// The names in a directory, in no particular order.
    fn list_dir(&self, dir: &Path) -> io::Result<Vec<OsString>>;
    /// Those of the names that may be directories, or links to them.
    fn list_folders(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        self.list_dir(dir)
    }
    /// Creates one directory.
    fn create_dir(&self, dir: &Path, privacy: Privacy) -> io::Result<()>;
    /// Makes the directory's names durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    /// Renames atomically, replacing `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Renames atomically; `AlreadyExists` if `to` does.
    fn rename_new(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file.
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    /// The absolute path of an existing file, with symbolic links resolved.
    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf>;
    /// The bytes that an ordinary user may still write under `dir`.
    fn available_space(&self, dir: &Path) -> io::Result<u64>;
    /// Locks a file, creating it if need be, against both logchute and Flume; `WouldBlock` if it is held.
    /// A directory can be locked too. Flume does not see that lock, but nobody can delete it.
    fn lock(&self, path: &Path) -> io::Result<Lock>;
    /// The id of the process that holds the lock on `path`, if any does. Changes nothing.
    fn lock_holder(&self, path: &Path) -> io::Result<Option<u32>>;
    /// The id of a process that has one of these files open for writing; 0 if its id cannot be seen
    /// from here. `Unsupported` if none is seen and there may be one all the same. Changes nothing.
    fn find_writer(&self, _paths: &[PathBuf]) -> io::Result<Option<u32>> {
        Err(ErrorKind::Unsupported.into())
    }
    /// Lets time pass, between two tries.
    fn pause(&self, time: Duration) {
        std::thread::sleep(time);
    }
    /// Whether its time and randomness come from a seed. A thread that works by itself would keep a run from repeating.
    fn is_simulated(&self) -> bool {
        false
    }
    /// The time.
    fn now(&self) -> SystemTime;
    /// Bits that nobody can predict.
    fn random(&self) -> io::Result<u64>;
}

/// An open file.
pub trait File: Debug + Send + Sync {
    /// Reads some bytes; 0 at the end of the file.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    /// Writes some of the bytes, perhaps not all.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize>;
    /// Makes contents and length durable. After a failure, a later success proves nothing about earlier writes.
    fn sync(&self) -> io::Result<()>;
    /// Cuts the file, or extends it with zeros.
    fn set_len(&self, len: u64) -> io::Result<()>;
    /// Describes the file.
    fn metadata(&self) -> io::Result<Metadata>;

    /// Where the first hole starts, or else the length. A write before that needs no space.
    fn first_hole(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len)
    }

    /// An offset from `offset` on, before which the file has only a hole. Where none is known, it is `offset`.
    fn skip_hole(&self, offset: u64) -> io::Result<u64> {
        Ok(offset)
    }

    /// Makes later writes go to the file's end, whatever their offset, where other programs can write to it too.
    fn keep_to_the_end(&self) -> io::Result<()> {
        Ok(())
    }

    /// Drops what the page cache holds of the file and has no need to write, so that reads go to the disk.
    fn drop_cache(&self) -> io::Result<()> {
        Ok(())
    }

    /// Fills `buffer`, or as much of it as the file has, and returns the count.
    fn read_full_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.read_at(&mut buffer[filled..], offset + filled as u64) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    /// Writes all of `bytes`.
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut written = 0;
        while written < bytes.len() {
            match self.write_at(&bytes[written..], offset + written as u64) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => written += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl dyn FileSystem + '_ {
    /// Whether `path` exists.
    pub fn exists(&self, path: &Path) -> io::Result<bool> {
        Ok(if_found(self.metadata(path))?.is_some())
    }

    /// Creates `dir` and its parents, and makes the whole path durable.
    pub fn create_dirs(&self, dir: &Path, privacy: Privacy) -> io::Result<()> {
        let Some(parent) = parent_dir(dir) else { return Ok(()) };
        if parent != dir {
            self.create_dirs(parent, privacy)?;
        }
        let existed = self.exists(dir)?;
        if !existed {
            match self.create_dir(dir, privacy) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        // An earlier run may have died between creating and syncing, so sync what exists too,
        // except in a parent that is closed to us: we created nothing there.
        let closed = [ErrorKind::PermissionDenied, ErrorKind::ReadOnlyFilesystem, ErrorKind::InvalidInput];
        match self.sync_dir(parent) {
            Err(error) if existed && closed.contains(&error.kind()) => Ok(()),
            other => other,
        }
    }

    /// Reads a whole file; `FileTooLarge` past `limit` bytes.
    pub fn read_file(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        let file = self.open(path, Open::Read)?;
        let len = file.metadata()?.len;
        if len > limit {
            let message = format!("the file has {len} bytes, and the limit is {limit}");
            return Err(io::Error::new(ErrorKind::FileTooLarge, message));
        }
        let mut bytes = vec![0; len as usize];
        let count = file.read_full_at(&mut bytes, 0)?;
        bytes.truncate(count);
        Ok(bytes)
    }

    /// Replaces a file atomically and durably, by way of `<path>.tmp`.
    pub fn replace_file(&self, path: &Path, bytes: &[u8], privacy: Privacy) -> io::Result<()> {
        let temporary = path.with_added_extension("tmp");
        if_found(self.remove_file(&temporary))?;
        let file = self.open(&temporary, Open::CreateNew(privacy))?;
        file.write_all_at(bytes, 0)?;
        file.sync()?;
        self.rename(&temporary, path)?;
        self.sync_dir(parent_dir(path).unwrap_or(path))
    }
}

/// The directory that holds `path`: `.` for a bare name, and none for the root.
pub fn parent_dir(path: &Path) -> Option<&Path> {
    path.parent().map(|parent| if parent.as_os_str().is_empty() { Path::new(".") } else { parent })
}

/// Turns `NotFound` into `None`.
pub fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// A file operation that failed: what was tried, on which path, and what to do about it.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}{}", path.display(), advice(cause))]
pub struct FileError {
    /// What was tried, as a verb: "open", "sync".
    pub action: &'static str,
    /// The file or directory.
    pub path: PathBuf,
    /// What the system answered.
    pub cause: io::Error,
}

impl FileError {
    /// Whether the device failed, as opposed to descriptors, permissions or the mount. That may pass by itself.
    pub fn is_media_error(&self) -> bool {
        is_media_error(&self.cause)
    }
}

pub(crate) fn is_media_error(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::IO | Errno::BADMSG | Errno::NODATA | Errno::ILSEQ))
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        _ if is_media_error(cause) => "; check that disk",
        ErrorKind::PermissionDenied => "; give this user access to it",
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "; free some space on that volume",
        ErrorKind::ReadOnlyFilesystem => "; mount that volume for writing",
        ErrorKind::NotFound | ErrorKind::NotADirectory => "; check the path",
        _ => "",
    }
}

/// Adds the action and the path to an I/O error: `file.sync().at("sync", &path)?`.
pub trait At<T> {
    /// Names what failed.
    fn at(self, action: &'static str, path: &Path) -> Result<T, FileError>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, action: &'static str, path: &Path) -> Result<T, FileError> {
        self.map_err(|cause| FileError { action, path: path.to_owned(), cause })
    }
}
