//! A local copy of the records, for the files that the channel has forgotten.
//!
//! A channel forgets when it keeps its cursors in memory, or is restored from a backup. The journal is a file
//! channel with cursors and no events. It cannot show that any event is still queued, so on its word alone
//! nothing is cut but a torn write, which no take can have committed. No event depends on it either, so the
//! sink goes on when it fails.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use super::settings::Plan;
use crate::api::{Channel, ChannelError, ComponentError, Cursor, CursorUpdate, Environment};
use crate::channel::file::{FileChannel, Options};
use crate::fs::{At, FileSystem, Lock, Privacy};

/// Owns the records of all channels that have no id.
const COMMON_OWNER: &str = "hdfs";
/// How many agents of one user may have a sink of the same name and path.
const SLOTS: usize = 64;

enum State {
    Closed,
    Open { channel: FileChannel, _slot: Lock },
    Unusable,
}

pub(super) struct Journal {
    fs: Arc<dyn FileSystem>,
    dir: Option<PathBuf>,
    state: State,
    /// Owns this channel's records, if it has an id. Another agent must not finish its files without its intents.
    own_owner: Option<String>,
    /// Whether the common owner may have records.
    has_common: bool,
}

impl Journal {
    pub fn new(plan: &Plan, env: &Environment) -> Self {
        let plain: String = env.name.chars().filter(char::is_ascii_alphanumeric).take(100).collect();
        let name =
            format!("{plain}-{:08x}", crc32fast::hash(format!("{} {}", env.name, plan.path).as_bytes()));
        let dir = plan.state_dir.as_ref().map(|parent| parent.join(name));
        Self { fs: env.fs.clone(), dir, state: State::Closed, own_owner: None, has_common: false }
    }

    /// The stored records for the channel with this id. It creates nothing.
    pub fn load(&mut self, channel_id: Option<u64>) -> Vec<Cursor> {
        if !matches!(&self.state, State::Open { channel, .. } if channel.check().is_ok()) {
            self.state = State::Closed;
        }
        self.own_owner = channel_id.map(|id| format!("{COMMON_OWNER}:{id:016x}"));
        let exists = self.dir.as_ref().is_some_and(|dir| self.fs.metadata(dir).is_ok());
        let mut cursors = Vec::new();
        if exists {
            self.attempt(|channel| channel.cursors(COMMON_OWNER).map(|found| cursors = found));
        }
        self.has_common = !cursors.is_empty() || channel_id.is_none();
        if let Some(owner) = self.own_owner.clone().filter(|_| exists) {
            self.attempt(|channel| channel.cursors(&owner).map(|found| cursors.extend(found)));
        }
        cursors
    }

    /// Whether it is to follow every write, because the channel may forget at any crash.
    pub fn follows_writes(&self) -> bool {
        self.own_owner.is_none()
    }

    pub fn store(&mut self, updates: &[CursorUpdate]) {
        let owner = self.own_owner.clone();
        if !updates.is_empty() {
            self.attempt(|channel| channel.commit_cursors(owner.as_deref().unwrap_or(COMMON_OWNER), updates));
        }
    }

    /// Deletes records, whichever owner has them.
    pub fn delete(&mut self, deletions: &[CursorUpdate]) {
        self.store(deletions);
        if self.has_common && self.own_owner.is_some() {
            self.attempt(|channel| channel.commit_cursors(COMMON_OWNER, deletions));
        }
    }

    /// Opens the journal if need be. After a failure it is left alone until the sink starts again.
    fn attempt(&mut self, call: impl FnOnce(&FileChannel) -> Result<(), ChannelError>) {
        let opened = match self.state {
            State::Closed => self.open().map(|state| self.state = state),
            _ => Ok(()),
        };
        let done = opened.and_then(|()| match &self.state {
            State::Open { channel, .. } => Ok(call(channel)?),
            _ => Ok(()),
        });
        if let Err(error) = done {
            log::warn!(
                "{error}; a file in use that the channel forgets will stay in use; check `hdfs.stateDir`"
            );
            self.state = State::Unusable;
        }
    }

    fn open(&self) -> Result<State, ComponentError> {
        let dir = self.dir.as_ref().ok_or_else(|| ComponentError::setup("there is no home directory"))?;
        self.fs.create_dirs(dir, Privacy::Owner).at("create", dir)?;
        for slot in 0..SLOTS {
            let lock = dir.join(format!("{slot}.lock"));
            let _slot = match self.fs.lock(&lock) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                locked => locked.at("lock", &lock)?,
            };
            let mut options = Options::new(dir.join(slot.to_string()));
            options.fs = self.fs.clone();
            options.max_file_size = 4 << 20;
            return Ok(State::Open { channel: FileChannel::open_with(options)?, _slot });
        }
        Err(ComponentError::setup(format!("{SLOTS} other agents use {}", dir.display())))
    }

    pub fn close(&mut self) -> Result<(), ComponentError> {
        match std::mem::replace(&mut self.state, State::Closed) {
            State::Open { channel, _slot } => Ok(channel.close()?),
            _ => Ok(()),
        }
    }
}
