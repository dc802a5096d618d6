//! A local copy of the records, for the files that the channel has forgotten.
//!
//! A channel forgets when it keeps its cursors in memory, or is restored from a backup. The journal is a file
//! channel with cursors and no events. It cannot show that any event is still queued, so on its word alone
//! nothing is cut but a torn write, which no take can have committed. No event depends on it either, so the
//! sink goes on when it fails.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Result;
use crate::api::{Channel, ChannelError, ComponentError, Cursor, CursorUpdate, Environment};
use crate::channel::file::{FileChannel, Keys, Options};
use crate::fs::{At, FileSystem, Lock, Privacy};

/// Owns the records of all channels that have no id.
const COMMON_OWNER: &str = "hdfs";
/// How many agents of one user may have a sink of the same name and path.
const SLOTS: usize = 64;

pub(super) struct Journal {
    fs: Arc<dyn FileSystem>,
    /// Those of the channel, since the paths in the records may be made of its headers.
    keys: Keys,
    /// `None` if the sink keeps no journal.
    dir: Option<PathBuf>,
    open: Option<(FileChannel, Lock)>,
    /// After a failure it is left alone until the sink starts again.
    has_failed: bool,
    /// Owns this channel's records. Another agent must not finish a channel's files without its intents.
    owner: String,
    /// Whether the common owner, besides that one, has records.
    has_common: bool,
}

impl Journal {
    pub fn new(dir: Option<PathBuf>, env: &Environment) -> Self {
        let (fs, keys) = (env.fs.clone(), env.keys.clone());
        Self { fs, keys, dir, open: None, has_failed: false, owner: String::new(), has_common: false }
    }

    /// The stored records for the channel with this id. It creates nothing.
    pub fn load(&mut self, channel_id: Option<u64>) -> Vec<Cursor> {
        self.open.take_if(|(channel, _)| channel.check().is_err());
        self.has_failed = false;
        self.owner = channel_id.map_or(COMMON_OWNER.into(), |id| format!("{COMMON_OWNER}:{id:016x}"));
        let (mut common, mut own) = (Vec::new(), Vec::new());
        if self.dir.as_ref().is_some_and(|dir| self.fs.metadata(dir).is_ok()) {
            own = self.attempt(|channel, owner| channel.cursors(owner));
            if channel_id.is_some() {
                common = self.attempt(|channel, _| channel.cursors(COMMON_OWNER));
            }
        }
        self.has_common = !common.is_empty();
        [common, own].concat()
    }

    /// Whether it is to follow every write, because the channel may forget at any crash.
    pub fn follows_writes(&self) -> bool {
        self.dir.is_some() && self.owner == COMMON_OWNER
    }

    pub fn store(&mut self, updates: &[CursorUpdate]) {
        if !updates.is_empty() {
            self.attempt(|channel, owner| channel.commit_cursors(owner, updates));
        }
    }

    /// Deletes records, whichever owner has them.
    pub fn delete(&mut self, deletions: &[CursorUpdate]) {
        self.store(deletions);
        if self.has_common {
            self.attempt(|channel, _| channel.commit_cursors(COMMON_OWNER, deletions));
        }
    }

    /// Opens the journal if need be, and gives it to `call` with this channel's owner.
    fn attempt<T: Default>(&mut self, call: impl FnOnce(&FileChannel, &str) -> Result<T, ChannelError>) -> T {
        let Some(dir) = self.dir.as_ref().filter(|_| !self.has_failed) else { return T::default() };
        let done = self.open.take().map_or_else(|| open(&self.fs, dir, &self.keys), Ok).and_then(|open| {
            let answer = call(&open.0, &self.owner)?;
            self.open = Some(open);
            Ok(answer)
        });
        done.unwrap_or_else(|error| {
            log::warn!(
                "{error}; a file in use that the channel forgets will stay in use; check `hdfs.stateDir`"
            );
            self.has_failed = true;
            T::default()
        })
    }

    pub fn close(&mut self) -> Result<()> {
        Ok(self.open.take().map_or(Ok(()), |(channel, _slot)| channel.close())?)
    }
}

fn open(fs: &Arc<dyn FileSystem>, dir: &Path, keys: &Keys) -> Result<(FileChannel, Lock)> {
    fs.create_dirs(dir, Privacy::Owner).at("create", dir)?;
    for slot in 0..SLOTS {
        let path = dir.join(format!("{slot}.lock"));
        let lock = match fs.lock(&path) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
            locked => locked.at("lock", &path)?,
        };
        let mut options = Options::new(dir.join(slot.to_string()));
        options.fs = fs.clone();
        options.keys = keys.clone();
        options.max_file_size = 4 << 20;
        options.background = !fs.is_simulated();
        return Ok((FileChannel::open_with(options)?, lock));
    }
    Err(ComponentError::setup(format!("{SLOTS} other agents use {}", dir.display())))
}
