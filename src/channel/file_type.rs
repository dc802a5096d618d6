//! The `file` channel type: Flume's keys, turned into [`Options`].

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::sync::Arc;

use super::file::{FileChannel, Options};
use crate::api::{Channel, ChannelFactory, ComponentError, Environment, Guarantee};
use crate::config::{ChannelType, ConfigError, Context, Millis, Seconds};

/// The types that this module registers.
pub(super) const TYPES: &[ChannelType] = &[ChannelType {
    name: "file",
    aliases: &[
        "org.apache.flume.channel.file.FileChannel",
        "recoverablememory",
        "org.apache.flume.channel.recoverable.memory.RecoverableMemoryChannel",
    ],
    summary: "A queue on a write-ahead log. A commit returns once it is on disk. \
              It takes over a backlog that Flume left in its directories.",
    keys: &[QueueSettings::KEYS, StorageSettings::KEYS],
    ignored: IGNORED_KEYS,
    build,
}];

pub(super) const IGNORED_KEYS: &[(&str, &str)] = &[
    ("use-fast-replay", "replay reads one segment, whatever the backlog"),
    ("use-log-replay-v1", "there is one kind of replay"),
    ("compressBackupCheckpoint", "the checkpoint is small"),
    ("write-timeout", "commits do not wait for checkpoints"),
    ("checkpoint-timeout", "commits do not wait for checkpoints"),
    ("wal.rollSize", "set `maxFileSize`"),
    ("wal.maxLogsSize", "set `byteCapacity`"),
    ("wal.minRetentionPeriod", "segments are kept as long as they hold queued events"),
    ("wal.workerInterval", "segments are recycled as soon as they are consumed"),
];

crate::settings! {
    struct QueueSettings {
        /// The most events that may be queued.
        "capacity" capacity: NonZeroU64 = "1000000";
        /// The most bytes of headers and bodies that may be queued; 0 for no limit. An empty channel accepts any one transaction.
        "byteCapacity" byte_capacity: u64 = "0";
        /// The most events in one transaction.
        "transactionCapacity" transaction_capacity: NonZeroUsize = "10000";
        /// Seconds that a put waits for room.
        "keep-alive" keep_alive: Seconds = "3";
    }
}

crate::settings! {
    pub(crate) struct StorageSettings {
        /// Where the checkpoint is kept; unset, `~/.flume/file-channel/checkpoint`.
        "checkpointDir" checkpoint_dir: Option<PathBuf>;
        /// Where the log is kept, separated by commas; unset, `~/.flume/file-channel/data`. New segments go to each in turn.
        "dataDirs" | "wal.dataDir" data_dirs: Option<String>;
        /// Whether to keep a second copy of the checkpoint in `backupCheckpointDir`.
        "useDualCheckpoints" dual_checkpoints: bool = "false";
        /// Where the second copy of the checkpoint is kept.
        "backupCheckpointDir" backup_checkpoint_dir: Option<PathBuf>;
        /// Milliseconds between checkpoints.
        "checkpointInterval" checkpoint_interval: Millis = "30000";
        /// Whether a clean stop writes a checkpoint.
        "checkpointOnClose" checkpoint_on_close: bool = "true";
        /// Bytes in the largest segment, unless one transaction needs more. Segments stop growing at 16 MiB anyway.
        "maxFileSize" max_file_size: NonZeroU64 = "2146435071";
        /// Puts are refused unless a data directory has this many bytes free. Takes always work.
        "minimumRequiredSpace" minimum_required_space: u64 = "524288000";
        /// Whether every commit is synced before it returns. With `false` a power cut can lose acknowledged events.
        "fsyncPerTransaction" sync_each: bool = "true";
        /// Seconds between syncs when `fsyncPerTransaction` is `false`.
        "fsyncInterval" sync_interval: Seconds = "5";
    }
}

fn build(context: &Context, environment: &Environment) -> Result<Box<dyn ChannelFactory>, ConfigError> {
    let queue = QueueSettings::read(context)?;
    Ok(Box::new(Options {
        capacity: queue.capacity.get(),
        byte_capacity: Some(queue.byte_capacity).filter(|bytes| *bytes > 0),
        transaction_capacity: cut_to_capacity(context, queue.transaction_capacity, queue.capacity.get()),
        keep_alive: queue.keep_alive.0,
        ..Options::storage_from_context(context, environment)?
    }))
}

/// The `transactionCapacity` that applies, with a warning if a larger one was set.
pub(super) fn cut_to_capacity(context: &Context, wanted: NonZeroUsize, capacity: u64) -> usize {
    let events = wanted.get().min(capacity.try_into().unwrap_or(usize::MAX));
    if events < wanted.get() && context.text("transactionCapacity").is_some() {
        context.warn("transactionCapacity", format!("is cut to the capacity, {capacity}"));
    }
    events
}

impl Options {
    /// Reads the keys in [`StorageSettings`].
    pub(crate) fn storage_from_context(
        context: &Context,
        environment: &Environment,
    ) -> Result<Self, ConfigError> {
        if let Some(key) =
            context.keys().find(|key| key.starts_with("encryption.") && context.text(key).is_some())
        {
            let advice = "keep the channel on an encrypted volume, and remove the `encryption.` keys";
            return Err(context.error(key, format!("the file channel cannot encrypt its log; {advice}")));
        }
        let settings = StorageSettings::read(context)?;
        let default_dir = |key: &str, name: &str| context.default_path(key, format!("file-channel/{name}"));
        let listed = settings.data_dirs.iter().flat_map(|dirs| dirs.split(',')).map(str::trim);
        let mut data_dirs: Vec<PathBuf> = listed.filter(|dir| !dir.is_empty()).map(PathBuf::from).collect();
        if data_dirs.is_empty() {
            data_dirs.push(default_dir("dataDirs", "data")?);
        }
        match (settings.dual_checkpoints, &settings.backup_checkpoint_dir) {
            (true, None) => {
                return Err(context.error("useDualCheckpoints", "needs `backupCheckpointDir` to be set"));
            }
            (false, Some(_)) => {
                context.warn("backupCheckpointDir", "has no effect unless `useDualCheckpoints = true`")
            }
            _ => {}
        }
        Ok(Self {
            fs: Arc::clone(&environment.fs),
            checkpoint_dir: settings
                .checkpoint_dir
                .map_or_else(|| default_dir("checkpointDir", "checkpoint"), Ok)?,
            backup_checkpoint_dir: settings.backup_checkpoint_dir.filter(|_| settings.dual_checkpoints),
            data_dirs,
            checkpoint_interval: settings.checkpoint_interval.0,
            checkpoint_on_close: settings.checkpoint_on_close,
            max_file_size: settings.max_file_size.get(),
            minimum_required_space: settings.minimum_required_space,
            sync_interval: (!settings.sync_each).then_some(settings.sync_interval.0),
            ..Self::new("")
        })
    }
}

/// Opens a configured file channel. A build without the agent cannot read Flume's files, and refuses them.
pub(super) fn open(options: Options) -> Result<FileChannel, ComponentError> {
    #[cfg(feature = "agent")]
    return Ok(super::takeover::open(options)?);
    #[cfg(not(feature = "agent"))]
    return Ok(FileChannel::open_with(options)?);
}

impl ChannelFactory for Options {
    fn open(&self) -> Result<Arc<dyn Channel>, ComponentError> {
        Ok(Arc::new(open(self.clone())?))
    }

    fn transaction_capacity(&self) -> usize {
        self.events_per_transaction()
    }

    fn guarantee(&self) -> Guarantee {
        match self.sync_interval {
            None => Guarantee::ExactlyOnce,
            Some(_) => {
                Guarantee::CanLose("with `fsyncPerTransaction = false` a power cut loses the last commits")
            }
        }
    }

    fn directories(&self) -> Vec<PathBuf> {
        self.dirs().cloned().collect()
    }

    fn minimum_required_space(&self) -> Option<u64> {
        Some(self.minimum_required_space)
    }
}
