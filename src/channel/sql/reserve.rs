//! A file beside an SQLite database that holds room for takes, should other programs fill the disk.
//!
//! Removing events first writes to the write-ahead log. That keeps the room that it gets and uses it again, so
//! the reserve is given up in small steps, which leave little for whatever filled the disk.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Options, file_name};
use crate::event::MAX_BODY_BYTES;
use crate::fs::{At, FileError, FileSystem, Open, Privacy, if_found, parent_dir};
use crate::sql::Address;

/// Room for a take, and for twice the 4 MiB that SQLite lets its log have between checkpoints.
const LEAST_BYTES: u64 = 16 << 20;
const STEP_BYTES: u64 = 1 << 20;

pub(super) struct Reserve {
    fs: Arc<dyn FileSystem>,
    path: PathBuf,
    minimum_space: u64,
    filling: Mutex<()>,
}

impl Reserve {
    /// `None` for PostgreSQL.
    pub fn of(options: &Options) -> Result<Option<Self>, FileError> {
        let Address::Sqlite(database) = &options.address else { return Ok(None) };
        let real = if_found(options.fs.canonicalize(database)).at("find", database)?;
        let path = real
            .as_ref()
            .unwrap_or(database)
            .with_added_extension(format!("{}.reserve", file_name(&options.queue)));
        let (fs, minimum_space) = (Arc::clone(&options.fs), options.minimum_space);
        Ok(Some(Self { fs, path, minimum_space, filling: Mutex::default() }))
    }

    pub fn dir(&self) -> &Path {
        parent_dir(&self.path).unwrap_or(&self.path)
    }

    pub fn free_space(&self) -> Result<u64, FileError> {
        self.fs.available_space(self.dir()).at("measure the free space in", self.dir())
    }

    fn len(&self) -> Result<Option<u64>, FileError> {
        Ok(if_found(self.fs.metadata(&self.path)).at("examine", &self.path)?.map(|found| found.len))
    }

    /// Says whether the disk has room for a put of this size, and if so makes the reserve enough to take it again.
    pub fn admits(&self, put_bytes: usize) -> Result<bool, FileError> {
        if self.free_space()?.saturating_sub(put_bytes as u64) < self.minimum_space {
            return Ok(false);
        }
        let wanted = LEAST_BYTES + 2 * put_bytes.min(MAX_BODY_BYTES) as u64;
        // At most half of the room that is to stay free, which was just seen to be there.
        let wanted = wanted.min(self.minimum_space / 2) / STEP_BYTES * STEP_BYTES;
        let _one_at_a_time = self.filling.lock();
        let len = self.len()?;
        if len.unwrap_or(0) < wanted {
            let mode = if len.is_some() { Open::Write } else { Open::CreateNew(Privacy::Owner) };
            let file = self.fs.open(&self.path, mode).at("open", &self.path)?;
            // Zeros would take no room on a file system that compresses.
            let mut noise = vec![0; STEP_BYTES as usize];
            fastrand::fill(&mut noise);
            for offset in (len.unwrap_or(0)..wanted).step_by(noise.len()) {
                file.write_all_at(&noise, offset).at("write", &self.path)?;
            }
            file.sync().at("sync", &self.path)?;
        }
        Ok(true)
    }

    /// After a failure: gives up a step if the disk is full, and says whether another try is worthwhile.
    pub fn gives_room(&self) -> bool {
        let give = || {
            let Some(len @ 1..) = self.len()? else { return Ok(false) };
            if self.free_space()? >= STEP_BYTES {
                return Ok(false);
            }
            let file = self.fs.open(&self.path, Open::Write).at("open", &self.path)?;
            // Some file systems free the blocks only with the sync.
            let shortened = file.set_len(len.saturating_sub(STEP_BYTES)).and_then(|()| file.sync());
            shortened.at("shorten", &self.path).map(|()| true)
        };
        give().unwrap_or_else(|error: FileError| {
            log::error!("{error}");
            false
        })
    }
}
