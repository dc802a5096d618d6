//! The `spillablememory` channel's settings.

use std::any::Any;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Options, SpillableChannel};
use crate::api::{Channel, ChannelFactory, ComponentError, Environment, Guarantee};
use crate::channel::encryption::EncryptionSettings;
use crate::channel::file_type::{IGNORED_KEYS, StorageSettings, cut_to_capacity};
use crate::channel::memory::MemoryChannel;
use crate::channel::memory::config::ByteSettings;
use crate::channel::{file, file_type, memory};
use crate::config::{ChannelType, ConfigError, Context, Seconds};

/// The types that this module registers.
pub(crate) const TYPES: &[ChannelType] = &[ChannelType {
    name: "spillablememory",
    aliases: &["org.apache.flume.channel.SpillableMemoryChannel"],
    summary: "Queues events in memory, and moves them to a file channel when memory is full or the agent stops.",
    keys: &[Settings::KEYS, ByteSettings::KEYS, StorageSettings::KEYS, EncryptionSettings::KEYS],
    ignored: &ALL_IGNORED,
    build,
}];

const OWN_IGNORED: &[(&str, &str)] = &[
    ("capacity", "set `memoryCapacity` and `overflowCapacity`"),
    ("avgEventSize", "bytes are counted exactly"),
    ("overflowDeactivationThreshold", "puts return to memory once the disk is empty"),
];

const ALL_IGNORED: [(&str, &str); OWN_IGNORED.len() + IGNORED_KEYS.len()] = {
    let mut all = [("", ""); OWN_IGNORED.len() + IGNORED_KEYS.len()];
    let (own, file) = all.split_at_mut(OWN_IGNORED.len());
    own.copy_from_slice(OWN_IGNORED);
    file.copy_from_slice(IGNORED_KEYS);
    all
};

crate::settings! {
    struct Settings {
        /// The most events in memory. With 0 it is a file channel.
        "memoryCapacity" memory_capacity: u64 = "10000";
        /// How many more events the disk holds. With 0 it is a memory channel.
        "overflowCapacity" overflow_capacity: u64 = "100000000";
        /// Seconds that a put waits for room in memory before the events move to disk.
        "overflowTimeout" overflow_timeout: Seconds = "3";
        /// The most events in one transaction.
        "transactionCapacity" transaction_capacity: NonZeroUsize = "10000";
        /// Seconds that a put waits for room when the disk holds all that it may.
        "keep-alive" keep_alive: Seconds = "3";
    }
}

fn build(context: &Context, environment: &Environment) -> Result<Box<dyn ChannelFactory>, ConfigError> {
    let settings = Settings::read(context)?;
    let capacity = settings.memory_capacity.saturating_add(settings.overflow_capacity);
    if capacity == 0 {
        return Err(context.error("overflowCapacity", "must be above 0, since `memoryCapacity` is 0"));
    }
    let memory = memory::Options {
        capacity: settings.memory_capacity,
        transaction_capacity: cut_to_capacity(context, settings.transaction_capacity, capacity),
        byte_capacity: ByteSettings::limit(context)?,
        keep_alive: settings.overflow_timeout.0,
    };
    let disk = file::Options {
        capacity,
        transaction_capacity: usize::MAX,
        keep_alive: settings.keep_alive.0,
        ..file::Options::storage_from_context(context, environment)?
    };
    Ok(match settings.overflow_capacity {
        0 => Box::new(WithoutDisk(memory, disk.keys)),
        _ => Box::new(Options { memory, disk }),
    })
}

/// A memory channel, with the keys for its dead letters.
struct WithoutDisk(memory::Options, file::Keys);

impl ChannelFactory for WithoutDisk {
    fn open(&self) -> Result<Arc<dyn Channel>, ComponentError> {
        self.0.open()
    }

    fn reopen(&self, previous: &Arc<dyn Channel>) -> Result<Arc<dyn Channel>, ComponentError> {
        self.0.reopen(previous)
    }

    fn transaction_capacity(&self) -> usize {
        self.0.transaction_capacity()
    }

    fn guarantee(&self) -> Guarantee {
        self.0.guarantee()
    }

    fn keys(&self) -> file::Keys {
        self.1.clone()
    }
}

impl ChannelFactory for Options {
    fn open(&self) -> Result<Arc<dyn Channel>, ComponentError> {
        if self.memory.capacity == 0 {
            let disk =
                file::Options { transaction_capacity: self.transaction_capacity(), ..self.disk.clone() };
            return Ok(Arc::new(file_type::open(disk)?));
        }
        Ok(Arc::new(SpillableChannel::open(self.clone())?))
    }

    fn reopen(&self, previous: &Arc<dyn Channel>) -> Result<Arc<dyn Channel>, ComponentError> {
        let any = previous.as_ref() as &dyn Any;
        if any.is::<MemoryChannel>() {
            return Err(ComponentError::setup("it had no disk before; restart the agent to give it one"));
        }
        let closed = previous.close();
        let Some(unsaved) = any.downcast_ref::<SpillableChannel>().filter(|old| !old.store.lock().spilled)
        else {
            closed?;
            return self.open();
        };
        if let Err(error) = closed {
            log::warn!("{error}; they are kept while the channel is opened again");
        }
        let channel = SpillableChannel::open(self.clone())?;
        channel.inherit(unsaved)?;
        Ok(Arc::new(channel))
    }

    fn has_exact_hops(&self) -> bool {
        self.memory.capacity == 0
    }

    fn transaction_capacity(&self) -> usize {
        self.memory.transaction_capacity
    }

    fn guarantee(&self) -> Guarantee {
        if self.memory.capacity == 0 { self.disk.guarantee() } else { self.memory.guarantee() }
    }

    fn directories(&self) -> Vec<PathBuf> {
        self.disk.directories()
    }

    fn minimum_required_space(&self) -> Option<u64> {
        self.disk.minimum_required_space()
    }

    fn keys(&self) -> file::Keys {
        self.disk.keys()
    }
}
