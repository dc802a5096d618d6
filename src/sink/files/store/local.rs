//! A local disk, where other programs can reach the files.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::Errno;

use super::{Reclaimed, Record, Result, Store, Writer};
use crate::api::ComponentError;
use crate::fs::{At, File, FileError, FileId, FileKind, FileSystem, Open, Privacy, if_found, parent_dir};

pub const LOCAL_ROOT: &str = "file://";
const REMEMBERED_DIRECTORIES: usize = 10_000;

pub struct Local {
    fs: Arc<dyn FileSystem>,
    /// Whether the sink has one file at a time, in a directory that it has made, and other programs are free to
    /// take that file. It is then kept open, which tells them that it is in use.
    is_shared: bool,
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
    pub fn new(fs: Arc<dyn FileSystem>, is_shared: bool) -> Self {
        Self { fs, is_shared, durable: Mutex::default() }
    }

    fn create_directory(&self, dir: &Path) -> Result<(), FileError> {
        if self.is_shared || (self.durable.lock().contains(dir) && self.fs.exists(dir).at("find", dir)?) {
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
        LOCAL_ROOT
    }

    fn holds_descriptors(&self) -> bool {
        false
    }

    fn is_bad_name(&self, error: &ComponentError) -> bool {
        matches!(error, ComponentError::File(FileError { action: "create" | "find", cause, .. }) if is_bad_name(cause))
    }

    fn kind(&self, path: &Path) -> Result<Option<FileKind>> {
        Ok(if_found(self.fs.metadata(path)).at("find", path)?.map(|found| found.kind))
    }

    fn create(&self, path: &Path) -> Result<Box<dyn Writer>> {
        self.create_directory(directory_of(path))?;
        let file = self.fs.open(path, Open::CreateNew(Privacy::Umask)).at("create", path)?;
        let (id, kept_open) = (file.metadata().at("examine", path)?.id, self.is_shared.then_some(file));
        self.sync_directory_of(path)?;
        Ok(Box::new(LocalWriter { fs: self.fs.clone(), path: path.to_owned(), id, kept_open, length: 0 }))
    }

    fn reclaim(&self, path: &Path) -> Result<Reclaimed> {
        match self.fs.metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotADirectory || is_bad_name(&error) => {
                Ok(Reclaimed::Missing)
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                // The last run may have died between a rename and its sync.
                if_found(self.fs.sync_dir(directory_of(path))).at("sync", directory_of(path))?;
                Ok(Reclaimed::Missing)
            }
            found => {
                let found = found.at("find", path)?;
                Ok(Reclaimed::Closed { length: found.len, inode: Some(found.id.inode) })
            }
        }
    }

    fn sync(&self, path: &Path) -> Result<()> {
        Ok(self.fs.open(path, Open::Read).and_then(|file| file.sync()).at("sync", path)?)
    }

    fn read(&self, path: &Path, buffer: &mut [u8], offset: u64) -> Result<()> {
        let count = self.fs.open(path, Open::Read).and_then(|file| file.read_full_at(buffer, offset));
        let is_full = count.at("read", path)? == buffer.len();
        Ok(if is_full { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }.at("read", path)?)
    }

    fn cut(&self, record: &Record, length: u64) -> Result<()> {
        let path = &record.path;
        let file = self.fs.open(path, Open::Write).at("open", path)?;
        file.set_len(length).at("cut back", path)?;
        if !record.footer.is_empty() {
            // Otherwise a power cut could leave the footer inside the old bytes, which would then be kept.
            file.sync().at("sync", path)?;
            file.write_all_at(&record.footer, length).at("write", path)?;
        }
        Ok(file.sync().at("sync", path)?)
    }

    fn rename_new(&self, from: &Path, to: &Path) -> Result<bool> {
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

    fn remove(&self, path: &Path) -> Result<()> {
        self.fs.remove_file(path).at("remove", path)?;
        Ok(self.sync_directory_of(path)?)
    }
}

struct LocalWriter {
    fs: Arc<dyn FileSystem>,
    path: PathBuf,
    id: FileId,
    /// Otherwise it opens the file for each write, so any number can be in use. That costs little beside the sync.
    kept_open: Option<Box<dyn File>>,
    length: u64,
}

impl LocalWriter {
    fn append(&self, file: &dyn File, bytes: &[u8]) -> Result<(), FileError> {
        let (path, offset) = (&self.path, self.length);
        let changed = || {
            let cause = "another program has changed it, so the events will go to a new file";
            Err(io::Error::other(cause)).at("write", path)
        };
        let expect_length = |length: u64| match file.metadata().at("examine", path)? {
            found if (found.id, found.len) == (self.id, length) => Ok(()),
            _ => changed(),
        };
        expect_length(offset)?;
        file.keep_to_the_end().at("append to", path)?;
        if let Err(cause) = file.write_all_at(bytes, offset) {
            if let Err(error) = take_back(file, bytes, offset).at("take a failed write out of", path) {
                log::warn!("{error}");
            }
            return Err(cause).at("write", path);
        }
        // A line that came between the look and the write has moved ours.
        expect_length(offset + bytes.len() as u64)?;
        file.sync().at("sync", path)?;
        // While it was empty, another sink's recovery may have taken it for a leftover of the same name.
        if offset == 0 && self.fs.metadata(path).at("find", path)?.id != self.id { changed() } else { Ok(()) }
    }
}

/// A failed write can end within a sector, which an intent's sums could not tell from a stranger's bytes.
fn take_back(file: &dyn File, bytes: &[u8], offset: u64) -> io::Result<()> {
    let mut found = vec![0; bytes.len() + 1];
    let count = file.read_full_at(&mut found, offset)?;
    if count > 0 && bytes.starts_with(&found[..count]) {
        // Synced here, since with a memory channel no later run knows of the file.
        file.set_len(offset).and_then(|()| file.sync())?;
    }
    Ok(())
}

impl Writer for LocalWriter {
    fn append_durably(&mut self, bytes: &[u8]) -> Result<()> {
        match &self.kept_open {
            Some(file) => self.append(&**file, bytes)?,
            None => self.append(&*self.fs.open(&self.path, Open::Write).at("open", &self.path)?, bytes)?,
        }
        self.length += bytes.len() as u64;
        Ok(())
    }

    fn inode(&self) -> Option<u64> {
        Some(self.id.inode)
    }

    fn was_disturbed(&self) -> Result<bool> {
        let look = || if_found(self.fs.metadata(&self.path)).at("examine", &self.path);
        Ok(self.kept_open.is_some()
            && look()?.is_none_or(|found| (found.id, found.len) != (self.id, self.length)))
    }
}
