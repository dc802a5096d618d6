//! The operating system's files.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{CWD, OFlags, RenameFlags};
use rustix::io::Errno;

use super::{File, FileId, FileKind, FileSystem, Lock, Metadata, Open, Privacy, if_found, lock, writers};

/// The real file system.
#[derive(Clone, Copy, Debug, Default)]
pub struct RealFs;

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
        let wants_direct = matches!(mode, Open::ReadDirect | Open::WriteDirect);
        let file = match open(if wants_direct { DIRECT } else { OFlags::empty() }) {
            Err(error) if wants_direct && error.kind() == ErrorKind::InvalidInput => open(OFlags::empty()),
            other => other,
        };
        Ok(Box::new(RealFile { file: file?, wants_direct }))
    }

    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        describe(&fs::metadata(path)?)
    }

    fn list_dir(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn list_folders(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        let may_be_folder = |entry: &fs::DirEntry| !entry.file_type().is_ok_and(|kind| kind.is_file());
        let entries = fs::read_dir(dir)?.filter(|entry| entry.as_ref().map_or(true, may_be_folder));
        entries.map(|entry| Ok(entry?.file_name())).collect()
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
        lock::take(path)
    }

    fn lock_holder(&self, path: &Path) -> io::Result<Option<u32>> {
        lock::holder(path)
    }

    fn find_writer(&self, paths: &[PathBuf]) -> io::Result<Option<u32>> {
        writers::find(paths)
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

pub(super) fn id_of(metadata: &fs::Metadata) -> FileId {
    FileId { device: metadata.dev(), inode: metadata.ino() }
}

fn describe(metadata: &fs::Metadata) -> io::Result<Metadata> {
    let kind = if metadata.is_file() {
        FileKind::File
    } else if metadata.is_dir() {
        FileKind::Directory
    } else {
        FileKind::Other
    };
    Ok(Metadata {
        kind,
        id: id_of(metadata),
        len: metadata.len(),
        modified: metadata.modified()?,
        created: metadata.created().ok(),
    })
}

#[derive(Debug)]
struct RealFile {
    file: fs::File,
    wants_direct: bool,
}

impl RealFile {
    /// A volume whose sectors are larger than a block opens a file for direct I/O, and then refuses
    /// each transfer that is not made of whole sectors. From then on the file goes through the cache.
    #[inline]
    fn transfer(&self, mut transfer: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
        match transfer() {
            Err(error) if self.wants_direct && error.kind() == ErrorKind::InvalidInput => {
                rustix::fs::fcntl_setfl(&self.file, rustix::fs::fcntl_getfl(&self.file)? - DIRECT)?;
                transfer()
            }
            other => other,
        }
    }
}

impl File for RealFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.transfer(|| self.file.read_at(buffer, offset))
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<usize> {
        self.transfer(|| self.file.write_at(bytes, offset))
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.file.set_len(len)
    }

    fn metadata(&self) -> io::Result<Metadata> {
        describe(&self.file.metadata()?)
    }

    #[cfg(target_os = "linux")]
    fn first_hole(&self) -> io::Result<u64> {
        match rustix::fs::seek(&self.file, rustix::fs::SeekFrom::Hole(0)) {
            // The file is empty, or its file system knows no holes.
            Err(Errno::NXIO | Errno::INVAL) => Ok(self.file.metadata()?.len()),
            other => Ok(other?),
        }
    }

    #[cfg(target_os = "linux")]
    fn skip_hole(&self, offset: u64) -> io::Result<u64> {
        match rustix::fs::seek(&self.file, rustix::fs::SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => Ok(self.file.metadata()?.len().max(offset)),
            Err(Errno::INVAL | Errno::OPNOTSUPP | Errno::SPIPE) => Ok(offset),
            other => Ok(other?),
        }
    }

    #[cfg(target_os = "linux")]
    fn keep_to_the_end(&self) -> io::Result<()> {
        // On Linux this holds for `pwrite` too.
        let flags = rustix::fs::fcntl_getfl(&self.file)?;
        Ok(rustix::fs::fcntl_setfl(&self.file, flags | rustix::fs::OFlags::APPEND)?)
    }

    #[cfg(target_os = "linux")]
    fn drop_cache(&self) -> io::Result<()> {
        Ok(rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_that_keeps_to_the_end_overwrites_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("out");
        let file = RealFs.open(&path, Open::CreateNew(Privacy::Umask)).unwrap();
        file.keep_to_the_end().unwrap();
        std::fs::write(&path, "theirs\n").unwrap();
        file.write_all_at(b"ours\n", 0).unwrap();
        assert_eq!(std::fs::read(&path).unwrap(), b"theirs\nours\n");
    }

    /// No disk has sectors this small, so it is refused as a block is by one with sectors of 16 KiB.
    #[test]
    fn a_direct_transfer_of_less_than_a_sector_goes_through_the_cache() {
        let dir = tempfile::tempdir().unwrap();
        let (path, mut read) = (dir.path().join("file"), [0; 5]);
        fs::write(&path, [0; 8192]).unwrap();
        RealFs.open(&path, Open::WriteDirect).unwrap().write_all_at(b"hello", 3).unwrap();
        RealFs.open(&path, Open::ReadDirect).unwrap().read_full_at(&mut read, 3).unwrap();
        assert_eq!(&read, b"hello");
    }

    #[test]
    fn a_hole_is_found() {
        let dir = tempfile::tempdir().unwrap();
        let file = RealFs.open(&dir.path().join("file"), Open::CreateNew(Privacy::Owner)).unwrap();
        assert_eq!(file.first_hole().unwrap(), 0);
        file.write_all_at(&vec![1; 256 << 10], 0).and_then(|()| file.set_len(8 << 20)).unwrap();
        assert!((256 << 10..8 << 20).contains(&file.first_hole().unwrap()));
    }
}
