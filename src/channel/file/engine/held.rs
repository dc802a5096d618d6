//! Keeps retained segments from expiring while a tool has the channel open, by hiding them from the pool.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::full_disk;
use crate::channel::file::format::layout::{SegmentFile, SegmentKind};
use crate::fs::{File, FileSystem, Lock, Metadata, Open, Privacy};

/// A file system on which the `.delivered` files up to a number can be made and read, and no more.
#[derive(Debug)]
pub(super) struct Held {
    pub fs: Arc<dyn FileSystem>,
    pub last_segment: u64,
}

impl Held {
    fn holds(&self, path: &Path) -> bool {
        let file = path.file_name().and_then(|name| SegmentFile::parse(Path::new(""), name.to_str()?));
        file.is_some_and(|it| {
            matches!(it.kind, SegmentKind::Delivered { .. }) && it.number <= self.last_segment
        })
    }

    fn unless_held<'p>(&self, path: &'p Path) -> io::Result<&'p Path> {
        if self.holds(path) { Err(ErrorKind::NotFound.into()) } else { Ok(path) }
    }
}

impl FileSystem for Held {
    fn open(&self, path: &Path, mode: Open) -> io::Result<Box<dyn File>> {
        let only_reads = matches!(mode, Open::Read | Open::ReadDirect);
        self.fs.open(if only_reads { path } else { self.unless_held(path)? }, mode)
    }

    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        self.fs.metadata(self.unless_held(path)?)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        if !self.holds(to) {
            return self.fs.rename(self.unless_held(from)?, to);
        }
        // Told that the disk is full, the pool would recycle the segment instead.
        let is_renamed = full_disk::rename(&*self.fs, from, to).map_err(|error| error.cause)?;
        is_renamed.then_some(()).ok_or_else(|| io::Error::other("there is no room for its new name"))
    }

    fn rename_new(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.fs.rename_new(self.unless_held(from)?, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.fs.remove_file(self.unless_held(path)?)
    }

    fn list_dir(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        self.fs.list_dir(dir)
    }

    fn create_dir(&self, dir: &Path, privacy: Privacy) -> io::Result<()> {
        self.fs.create_dir(dir, privacy)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.fs.sync_dir(dir)
    }

    fn canonicalize(&self, path: &Path) -> io::Result<PathBuf> {
        self.fs.canonicalize(path)
    }

    fn available_space(&self, dir: &Path) -> io::Result<u64> {
        self.fs.available_space(dir)
    }

    fn lock(&self, path: &Path) -> io::Result<Lock> {
        self.fs.lock(path)
    }

    fn lock_holder(&self, path: &Path) -> io::Result<Option<u32>> {
        self.fs.lock_holder(path)
    }

    fn find_writer(&self, paths: &[PathBuf]) -> io::Result<Option<u32>> {
        self.fs.find_writer(paths)
    }

    fn pause(&self, time: Duration) {
        self.fs.pause(time);
    }

    fn now(&self) -> SystemTime {
        self.fs.now()
    }

    fn random(&self) -> io::Result<u64> {
        self.fs.random()
    }
}
