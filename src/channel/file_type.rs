//! The `file` channel type: Flume's keys, turned into [`Options`].

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::encryption::{self, EncryptionSettings};
use super::file::{FileChannel, Keys, Options, Retention};
use crate::api::{Channel, ChannelFactory, ComponentError, Environment, Guarantee};
use crate::config::{ChannelType, ConfigError, Context, Millis, Seconds, Value};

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
    keys: &[QueueSettings::KEYS, StorageSettings::KEYS, EncryptionSettings::KEYS],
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
    ("wal.minRetentionPeriod", "set `retention`"),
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
        /// How long delivered events stay readable for a replay, such as `90m`, `24h` or `7d`. With 0, only `retentionBytes` keeps them.
        "retention" retention: Period = "0";
        /// The most bytes that are kept for a replay. With 0, only `retention` keeps delivered events.
        "retentionBytes" retention_bytes: u64 = "0";
        /// The time from one reading of the backlog, which heals damage, to the next; 0 for never.
        "scrubInterval" scrub_interval: Period = "6h";
    }
}

/// A time with units, such as `36h`, `1d12h` or `7 days`. Zero needs no unit, and is `None`.
pub(crate) struct Period(Option<Duration>);

impl Value for Period {
    fn parse(text: &str) -> Result<Self, String> {
        const UNITS: [(&str, u64); 5] =
            [("seconds", 1), ("minutes", 60), ("hours", 3600), ("days", 86_400), ("weeks", 604_800)];
        let fault = || {
            format!(
                "`{}` is not 0, or a time with its unit, such as 30s, 90m, 24h or 7d",
                text.escape_debug()
            )
        };
        let (mut rest, mut seconds) = (if text == "0" { "" } else { text }, 0u64);
        while !rest.is_empty() {
            let (number, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).ok_or_else(fault)?);
            let unit;
            (unit, rest) = after.split_at(after.find(|c: char| c.is_ascii_digit()).unwrap_or(after.len()));
            // `M` could be months.
            let unit =
                Some(unit.trim()).filter(|unit| !["", "M"].contains(unit)).ok_or_else(fault)?.to_lowercase();
            let (_, size) = UNITS.iter().find(|(name, _)| name.starts_with(&unit)).ok_or_else(fault)?;
            seconds =
                seconds.saturating_add(number.parse::<u64>().map_err(|_| fault())?.saturating_mul(*size));
        }
        let Seconds(time) = Seconds::parse(&seconds.to_string())?;
        Ok(Self(Some(time).filter(|time| !time.is_zero())))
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
    /// Reads [`StorageSettings`], [`EncryptionSettings`] and the key store.
    pub(crate) fn storage_from_context(
        context: &Context,
        environment: &Environment,
    ) -> Result<Self, ConfigError> {
        let (storage, keys) = (Self::keyless_from_context(context, environment), encryption::keys(context));
        Ok(Self { keys: keys?, ..storage? })
    }

    /// Reads [`StorageSettings`] alone. Nothing may be put with these options, or it would be stored in the clear.
    pub(crate) fn keyless_from_context(
        context: &Context,
        environment: &Environment,
    ) -> Result<Self, ConfigError> {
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
            retention: Retention {
                time: settings.retention.0,
                bytes: Some(settings.retention_bytes).filter(|bytes| *bytes > 0),
            },
            scrub_interval: settings.scrub_interval.0,
            ..Self::new("")
        })
    }
}

/// Opens a configured file channel. A build without the agent cannot read Flume's files, and refuses them.
pub(super) fn open(options: Options) -> Result<FileChannel, ComponentError> {
    #[cfg(feature = "agent")]
    return super::takeover::open(options.clone()).map_err(|error| match error {
        super::takeover::Error::Open(super::file::OpenError::Decrypt { .. })
            if options.keys.iter().next().is_none() =>
        {
            let advice =
                "to switch encryption off, put `encryption.decryptOnly = true` in place of `activeKey`";
            ComponentError::setup(format!("{error}. Put the `encryption.` settings back; {advice}"))
        }
        other => other.into(),
    });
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

    fn has_exact_hops(&self) -> bool {
        true
    }

    fn directories(&self) -> Vec<PathBuf> {
        self.dirs().cloned().collect()
    }

    fn minimum_required_space(&self) -> Option<u64> {
        Some(self.minimum_required_space)
    }

    fn keys(&self) -> Keys {
        self.keys.clone()
    }
}
