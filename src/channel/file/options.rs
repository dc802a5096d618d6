//! How a file channel is set up.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::format::retention::Retention;
use crate::fs::{FileSystem, RealFs};
use crate::keys::Keys;

/// How a [`FileChannel`](super::FileChannel) is set up. Any of it may change between two opens,
/// with a backlog present. Start from [`Options::new`].
#[derive(Clone, Debug)]
pub struct Options {
    /// The files to use.
    pub fs: Arc<dyn FileSystem>,
    /// Where the checkpoint is kept.
    pub checkpoint_dir: PathBuf,
    /// Where a second copy of the checkpoint is kept.
    pub backup_checkpoint_dir: Option<PathBuf>,
    /// Where the log is kept. New segments go to each in turn.
    pub data_dirs: Vec<PathBuf>,
    /// The most events that may be queued.
    pub capacity: u64,
    /// The most bytes of headers and bodies that may be queued. An empty channel accepts any one transaction.
    pub byte_capacity: Option<u64>,
    /// The most events in one transaction. It is cut to `capacity`.
    pub transaction_capacity: usize,
    /// How long a put waits for room.
    pub keep_alive: Duration,
    /// The time between checkpoints.
    pub checkpoint_interval: Duration,
    /// Whether closing writes a checkpoint.
    pub checkpoint_on_close: bool,
    /// The largest segment, unless one transaction needs more. Segments stop growing at 16 MiB anyway.
    pub max_file_size: u64,
    /// Puts are refused unless a data directory has this many bytes free.
    pub minimum_required_space: u64,
    /// `None` syncs every commit before it returns. Otherwise the log is synced this often, and a power
    /// cut can lose the commits since.
    pub sync_interval: Option<Duration>,
    /// The keys for encryption at rest. There are none by default.
    pub keys: Keys,
    /// How long delivered events stay readable. By default they do not.
    pub retention: Retention,
    /// No retained segment up to this number is given up, however old it is or full the disk. It is for tools that
    /// read those segments while they put.
    pub retention_hold: u64,
    /// The time from one reading of the backlog, which heals what it finds damaged, to the next.
    pub scrub_interval: Option<Duration>,
    /// Whether two threads do the housekeeping. Without them the channel is deterministic, and its user
    /// calls [`maintain`](super::FileChannel::maintain) now and then.
    pub background: bool,
    /// Opens directories that also hold Flume's files, which are left as they are.
    pub beside_flume: bool,
    /// Opens even if a whole data directory is missing, and counts its events as lost. It also sets aside files
    /// that are off the log's line of descent, which are otherwise refused.
    pub accept_missing_log: bool,
    /// Opens without the keys that have these ids. It is for `repair`, which then writes their events off.
    #[doc(hidden)]
    pub lost_key_ids: Vec<u32>,
}

impl Options {
    /// Flume's defaults, in `dir/checkpoint` and `dir/data`.
    pub fn new(dir: impl AsRef<Path>) -> Self {
        Self {
            fs: Arc::new(RealFs),
            checkpoint_dir: dir.as_ref().join("checkpoint"),
            backup_checkpoint_dir: None,
            data_dirs: vec![dir.as_ref().join("data")],
            capacity: 1_000_000,
            byte_capacity: None,
            transaction_capacity: 10_000,
            keep_alive: Duration::from_secs(3),
            checkpoint_interval: Duration::from_secs(30),
            checkpoint_on_close: true,
            max_file_size: 2_146_435_071,
            minimum_required_space: 500 << 20,
            sync_interval: None,
            keys: Keys::default(),
            retention: Retention::default(),
            retention_hold: 0,
            scrub_interval: Some(Duration::from_secs(6 * 60 * 60)),
            background: true,
            beside_flume: false,
            accept_missing_log: false,
            lost_key_ids: Vec::new(),
        }
    }

    /// The checkpoint directory, then its backup.
    pub(crate) fn checkpoint_dirs(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.checkpoint_dir].into_iter().chain(&self.backup_checkpoint_dir)
    }

    /// Every directory, the data directories first.
    pub(crate) fn dirs(&self) -> impl Iterator<Item = &PathBuf> {
        self.data_dirs.iter().chain(self.checkpoint_dirs())
    }

    #[inline]
    pub(crate) fn events_per_transaction(&self) -> usize {
        self.transaction_capacity.min(self.capacity.try_into().unwrap_or(usize::MAX))
    }
}
