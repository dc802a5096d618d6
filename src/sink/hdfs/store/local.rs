//! `file://`.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::Errno;

use super::{Reclaimed, Record, Store, Writer};
use crate::api::ComponentError;
use crate::fs::{At, FileError, FileKind, FileSystem, Open, Privacy, if_found, parent_dir};
use crate::sink::files;

const REMEMBERED_DIRECTORIES: usize = 10_000;

pub struct Local {
    fs: Arc<dyn FileSystem>,
    /// Directories whose whole path has been synced.
    durable: Mutex<HashSet<PathBuf>>,
}

fn directory_of(path: &Path) -> &Path {
    parent_dir(path).unwrap_or(path)
}

/// FAT and SMB refuse some characters, and encrypting file systems allow only short names.
fn is_bad_name(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NAMETOOLONG | Errno::INVAL | Errno::ILSEQ))
}

impl Local {
    pub fn new(fs: Arc<dyn FileSystem>) -> Self {
        Self { fs, durable: Mutex::default() }
    }

    fn create_directory(&self, dir: &Path) -> Result<(), FileError> {
        if self.durable.lock().contains(dir) && self.fs.exists(dir).at("find", dir)? {
            return Ok(());
        }
        self.fs.create_dirs(dir, Privacy::Umask).at("create", dir)?;
        let mut durable = self.durable.lock();
        if durable.len() == REMEMBERED_DIRECTORIES {
            durable.clear();
        }
        durable.insert(dir.to_owned());
        Ok(())
    }

    fn sync_directory_of(&self, path: &Path) -> Result<(), FileError> {
        self.fs.sync_dir(directory_of(path)).at("sync", directory_of(path))
    }
}

impl Store for Local {
    fn root(&self) -> &str {
        "file://"
    }

    fn holds_descriptors(&self) -> bool {
        false
    }

    fn is_bad_name(&self, error: &ComponentError) -> bool {
        matches!(error, ComponentError::File(FileError { action: "create" | "find", cause, .. }) if is_bad_name(cause))
    }

    fn kind(&self, path: &str) -> Result<Option<FileKind>, ComponentError> {
        let path = Path::new(path);
        Ok(if_found(self.fs.metadata(path)).at("find", path)?.map(|found| found.kind))
    }

    fn create(&self, path: &str) -> Result<Box<dyn Writer>, ComponentError> {
        let path = PathBuf::from(path);
        self.create_directory(directory_of(&path))?;
        self.fs.open(&path, Open::CreateNew(Privacy::Umask)).at("create", &path)?;
        self.sync_directory_of(&path)?;
        Ok(Box::new(LocalWriter { fs: self.fs.clone(), path, length: 0 }))
    }

    fn reclaim(&self, path: &str) -> Result<Reclaimed, ComponentError> {
        let path = Path::new(path);
        match self.fs.metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotADirectory || is_bad_name(&error) => {
                Ok(Reclaimed::Missing)
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                // The last run may have died between a rename and its sync.
                if_found(self.fs.sync_dir(directory_of(path))).at("sync", directory_of(path))?;
                Ok(Reclaimed::Missing)
            }
            found => Ok(Reclaimed::Closed { length: found.at("find", path)?.len }),
        }
    }

    fn sync(&self, path: &str) -> Result<(), ComponentError> {
        let path = Path::new(path);
        Ok(self.fs.open(path, Open::Read).and_then(|file| file.sync()).at("sync", path)?)
    }

    fn read(&self, path: &str, buffer: &mut [u8], offset: u64) -> Result<(), ComponentError> {
        let path = Path::new(path);
        let count = self.fs.open(path, Open::Read).and_then(|file| file.read_full_at(buffer, offset));
        let is_full = count.at("read", path)? == buffer.len();
        Ok(if is_full { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }.at("read", path)?)
    }

    fn cut(&self, record: &Record, length: u64) -> Result<(), ComponentError> {
        let path = Path::new(&record.in_use);
        let file = self.fs.open(path, Open::Write).at("open", path)?;
        file.set_len(length).at("cut", path)?;
        if !record.trailer.is_empty() {
            // Otherwise a power cut could leave the trailer inside the old bytes, which would then be kept.
            file.sync().at("sync", path)?;
            file.write_all_at(&record.trailer, length).at("write", path)?;
        }
        Ok(file.sync().at("sync", path)?)
    }

    fn rename_new(&self, from: &str, to: &str) -> Result<bool, ComponentError> {
        let (from, to) = (Path::new(from), Path::new(to));
        match self.fs.rename_new(from, to) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
            renamed => renamed.at("rename", from)?,
        }
        self.sync_directory_of(to)?;
        if directory_of(from) != directory_of(to) {
            self.sync_directory_of(from)?;
        }
        Ok(true)
    }

    fn remove(&self, path: &str) -> Result<(), ComponentError> {
        let path = Path::new(path);
        self.fs.remove_file(path).at("remove", path)?;
        Ok(self.sync_directory_of(path)?)
    }
}

/// It opens its file for each write, so any number can be in use. That costs little beside the sync.
struct LocalWriter {
    fs: Arc<dyn FileSystem>,
    path: PathBuf,
    length: u64,
}

impl Writer for LocalWriter {
    fn append_durably(&mut self, bytes: &[u8]) -> Result<(), ComponentError> {
        let file = self.fs.open(&self.path, Open::Write).at("open", &self.path)?;
        files::append(&*self.fs, &self.path, &*file, bytes, self.length)?;
        self.length += bytes.len() as u64;
        Ok(())
    }

    fn close(self: Box<Self>) -> Result<(), ComponentError> {
        Ok(())
    }
}
