//! Finding out what the directories hold, and opening the channel to change it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::Serialize;

use super::Error;
use crate::channel::file::Options;
use crate::channel::file::view::{self, KeyName, View};
use crate::flume::{ReadErrors, Store};
use crate::fs::Open;

/// Progress is reported once in this many bytes.
const PROGRESS_STEP: u64 = 1 << 20;

type Listener = dyn Fn(u64, u64) + Send + Sync;

/// Who wrote a channel's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// logchute.
    #[default]
    Logchute,
    /// Apache Flume.
    Flume,
}

/// A channel's directories, and the commands that work on them.
///
/// `stat`, `dump`, `verify`, `export`, `select` and the `plan_` methods change nothing and take no lock.
/// The others lock the directories, and may be cut off at any step and run again.
/// They keep the key and the retention that the channel has stored, and let no retained event expire.
#[derive(Clone)]
pub struct Inspector {
    pub(super) options: Options,
    pub(super) mode: Open,
    only_flume: bool,
    may_create: bool,
    pub(super) key_if_new: Option<KeyName>,
    pub(super) accepts_plaintext: bool,
    pub(super) keys_to_give_up: Vec<String>,
    listener: Arc<Listener>,
}

/// What the directories hold.
pub(super) enum Contents {
    Log(Box<View>),
    Flume(Store),
}

impl Inspector {
    /// Works on the directories in `options`. If they hold both formats, it works on logchute's.
    pub fn new(options: Options) -> Result<Self, Error> {
        let options = Options {
            background: false,
            sync_interval: None,
            checkpoint_on_close: true,
            beside_flume: true,
            ..view::normalized(options)?
        };
        let listener = Arc::new(|_, _| {});
        Ok(Self {
            options,
            mode: Open::Read,
            only_flume: false,
            may_create: false,
            key_if_new: None,
            accepts_plaintext: false,
            keys_to_give_up: Vec::new(),
            listener,
        })
    }

    /// Reads Flume's files even after a takeover.
    #[must_use]
    pub fn only_flume(self) -> Self {
        Self { only_flume: true, ..self }
    }

    /// Reads segments from the disk, and not from the page cache.
    #[must_use]
    pub fn uncached(self) -> Self {
        Self { mode: Open::ReadDirect, ..self }
    }

    /// Lets an import or a move create the channel.
    #[must_use]
    pub fn creating(self) -> Self {
        Self { may_create: true, ..self }
    }

    /// Tells `listener` how many bytes of each pass are done, and how many it has; 0 if that is unknown.
    #[must_use]
    pub fn with_progress(self, listener: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self { listener: Arc::new(listener), ..self }
    }

    pub(super) fn contents(&self) -> Result<Contents, Error> {
        if !self.only_flume
            && let Some(log) = View::read(&self.options, self.mode)?
        {
            return Ok(Contents::Log(Box::new(log)));
        }
        match self.flume_store()? {
            Some(store) => Ok(Contents::Flume(store)),
            None if self.only_flume => Err(Error::NoFlumeFiles(self.options.data_dirs[0].clone())),
            None => Err(Error::NoChannel(self.options.data_dirs[0].clone())),
        }
    }

    /// Whether Flume has files here, readable or not.
    pub(super) fn has_flume_files(&self) -> Result<bool, Error> {
        match self.flume_store() {
            Err(crate::flume::Error::File(error)) => Err(error.into()),
            store => Ok(!matches!(store, Ok(None))),
        }
    }

    fn flume_store(&self) -> Result<Option<Store>, crate::flume::Error> {
        let Options { fs, checkpoint_dir, data_dirs, keys, .. } = &self.options;
        Store::find_with_keys(Arc::clone(fs), checkpoint_dir, data_dirs, ReadErrors::AreDamage, keys)
    }

    /// The log of a channel that is to be changed.
    pub(super) fn log(&self) -> Result<View, Error> {
        match self.contents()? {
            Contents::Log(log) => Ok(*log),
            Contents::Flume(_) => Err(Error::FlumeIsReadOnly(self.options.data_dirs[0].clone())),
        }
    }

    /// The log of a channel that is to get events; `None` if it may be created for them.
    pub(super) fn log_to_fill(&self) -> Result<Option<View>, Error> {
        match self.log() {
            Err(Error::NoChannel(_)) if self.may_create => Ok(None),
            Err(Error::NoChannel(dir)) => Err(Error::NotCreated(dir)),
            other => other.map(Some),
        }
    }

    pub(super) fn meter(&self, total_bytes: u64) -> Meter {
        (self.listener)(0, total_bytes);
        Meter { done: AtomicU64::new(0), total_bytes, listener: Arc::clone(&self.listener) }
    }
}

impl fmt::Debug for Inspector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inspector").field("options", &self.options).finish_non_exhaustive()
    }
}

/// Counts the bytes of one pass.
pub(super) struct Meter {
    done: AtomicU64,
    total_bytes: u64,
    listener: Arc<Listener>,
}

impl Meter {
    pub fn add(&self, bytes: u64) {
        let before = self.done.fetch_add(bytes, Ordering::Relaxed);
        if before % PROGRESS_STEP + bytes >= PROGRESS_STEP {
            (self.listener)(before + bytes, self.total_bytes);
        }
    }
}
