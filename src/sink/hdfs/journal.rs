//! A local copy of the records, for channels that forget their cursors when the agent dies.
//!
//! It is a file channel with cursors and no events. Its lengths are stored after the sync and before
//! the commit, so cutting a file to one never drops an event that the channel has given up.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use super::settings::Plan;
use crate::api::{Channel, ComponentError, Cursor, CursorUpdate, Environment};
use crate::channel::file::{FileChannel, Options};
use crate::fs::{At, FileSystem, Lock, Privacy};

const OWNER: &str = "hdfs";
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
}

impl Journal {
    pub fn new(plan: &Plan, env: &Environment) -> Self {
        let default = || std::env::home_dir().map(|home| home.join(".flume/hdfs-sink"));
        let plain: String = env.name.chars().filter(char::is_ascii_alphanumeric).take(100).collect();
        let name =
            format!("{plain}-{:08x}", crc32fast::hash(format!("{} {}", env.name, plan.path).as_bytes()));
        let dir = plan.state_dir.clone().or_else(default).map(|parent| parent.join(name));
        Self { fs: env.fs.clone(), dir, state: State::Closed }
    }

    /// The stored records. It creates nothing.
    pub fn load(&mut self) -> Result<Vec<Cursor>, ComponentError> {
        if !matches!(&self.state, State::Open { channel, .. } if channel.check().is_ok()) {
            self.state = State::Closed;
        }
        let exists = self.dir.as_ref().is_some_and(|dir| self.fs.metadata(dir).is_ok());
        match (exists && self.is_usable(), &self.state) {
            (true, State::Open { channel, .. }) => Ok(channel.cursors(OWNER)?),
            _ => Ok(Vec::new()),
        }
    }

    /// Opens the journal if need be. No event depends on it, so the sink can go on without.
    pub fn is_usable(&mut self) -> bool {
        if let State::Closed = self.state {
            self.state = self.open().unwrap_or_else(|error| {
                log::warn!("{error}; files that are in use at a crash will stay so; set `hdfs.stateDir`");
                State::Unusable
            });
        }
        matches!(self.state, State::Open { .. })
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

    /// Stores the changes, if the journal is open.
    pub fn store(&self, updates: &[CursorUpdate]) -> Result<(), ComponentError> {
        match &self.state {
            State::Open { channel, .. } if !updates.is_empty() => Ok(channel.commit_cursors(OWNER, updates)?),
            _ => Ok(()),
        }
    }

    pub fn close(&mut self) -> Result<(), ComponentError> {
        match std::mem::replace(&mut self.state, State::Closed) {
            State::Open { channel, _slot } => Ok(channel.close()?),
            _ => Ok(()),
        }
    }
}
