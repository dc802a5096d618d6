//! `file://`.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Reclaimed, Record, Store, Writer};
use crate::api::ComponentError;
use crate::fs::{At, File, FileError, FileSystem, Open, Privacy, if_found, parent_dir};

const REMEMBERED_DIRECTORIES: usize = 10_000;

pub struct Local {
    fs: Arc<dyn FileSystem>,
    /// Directories whose whole path has been synced.
    durable: Mutex<HashSet<PathBuf>>,
}

fn directory_of(path: &Path) -> &Path {
    parent_dir(path).unwrap_or(path)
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

    fn create(&self, path: &str) -> Result<Box<dyn Writer>, ComponentError> {
        let path = PathBuf::from(path);
        self.create_directory(directory_of(&path))?;
        let file = self.fs.open(&path, Open::CreateNew(Privacy::Umask)).at("create", &path)?;
        self.sync_directory_of(&path)?;
        Ok(Box::new(LocalWriter { fs: self.fs.clone(), path, file, length: 0 }))
    }

    fn reclaim(&self, path: &str) -> Result<Reclaimed, ComponentError> {
        let path = Path::new(path);
        match self.fs.metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotADirectory => Ok(Reclaimed::Missing),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                // The last run may have died between a rename and its sync.
                if_found(self.fs.sync_dir(directory_of(path))).at("sync", directory_of(path))?;
                Ok(Reclaimed::Missing)
            }
            found => Ok(Reclaimed::Closed { length: found.at("find", path)?.len }),
        }
    }

    fn cut(&self, record: &Record) -> Result<(), ComponentError> {
        let path = Path::new(&record.in_use);
        let file = self.fs.open(path, Open::Write).at("open", path)?;
        file.set_len(record.length).at("cut", path)?;
        file.write_all_at(&record.trailer, record.length).at("write", path)?;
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

struct LocalWriter {
    fs: Arc<dyn FileSystem>,
    path: PathBuf,
    file: Box<dyn File>,
    length: u64,
}

impl Writer for LocalWriter {
    fn append_durably(&mut self, bytes: Vec<u8>) -> Result<(), ComponentError> {
        self.file.write_all_at(&bytes, self.length).at("write", &self.path)?;
        self.file.sync().at("sync", &self.path)?;
        self.length += bytes.len() as u64;
        // Writes to a file that somebody has deleted succeed, and go nowhere.
        self.fs.metadata(&self.path).at("find", &self.path)?;
        Ok(())
    }

    fn close(self: Box<Self>) -> Result<(), ComponentError> {
        Ok(())
    }
}
