//! The `memory` channel's settings.

use std::any::Any;
use std::num::{NonZeroU64, NonZeroUsize};
use std::sync::Arc;

use super::{MemoryChannel, Options};
use crate::api::{Channel, ChannelFactory, ComponentError, Environment, Guarantee};
use crate::channel::file_type::cut_to_capacity;
use crate::config::{ChannelType, ConfigError, Context, Seconds};

/// The types that this module registers.
pub(crate) const TYPES: &[ChannelType] = &[ChannelType {
    name: "memory",
    aliases: &["org.apache.flume.channel.MemoryChannel"],
    summary: "Queues events in memory. A crash loses them, unless their source can read them again.",
    keys: &[Settings::KEYS, ByteSettings::KEYS],
    ignored: &[],
    build,
}];

crate::settings! {
    struct Settings {
        /// The most events that it holds.
        "capacity" capacity: NonZeroU64 = "100";
        /// The most events in one transaction; never more than `capacity`.
        "transactionCapacity" transaction_capacity: NonZeroUsize = "100";
        /// Seconds that a put waits for room before it is refused.
        "keep-alive" keep_alive: Seconds = "3";
    }
}

crate::settings! {
    pub(crate) struct ByteSettings {
        /// The most memory for queued events, in bytes; 0 for no limit.
        "byteCapacity" capacity: u64 = "335544320";
        /// The share of `byteCapacity` that is left for bookkeeping. Headers and bodies get the rest.
        "byteCapacityBufferPercentage" buffer_percentage: u8 = "20";
    }
}

impl ByteSettings {
    /// The most bytes of headers and bodies.
    pub(crate) fn limit(context: &Context) -> Result<u64, ConfigError> {
        match Self::read(context)? {
            Self { buffer_percentage: 100.., .. } => {
                Err(context
                    .error("byteCapacityBufferPercentage", "must be below 100, to leave room for events"))
            }
            Self { capacity: 0, .. } => Ok(u64::MAX),
            Self { capacity, buffer_percentage } => {
                Ok(capacity - (u128::from(capacity) * u128::from(buffer_percentage) / 100) as u64)
            }
        }
    }
}

fn build(context: &Context, _: &Environment) -> Result<Box<dyn ChannelFactory>, ConfigError> {
    let settings = Settings::read(context)?;
    Ok(Box::new(Options {
        capacity: settings.capacity.get(),
        transaction_capacity: cut_to_capacity(
            context,
            settings.transaction_capacity,
            settings.capacity.get(),
        ),
        byte_capacity: ByteSettings::limit(context)?,
        keep_alive: settings.keep_alive.0,
    }))
}

impl ChannelFactory for Options {
    fn open(&self) -> Result<Arc<dyn Channel>, ComponentError> {
        Ok(Arc::new(MemoryChannel::new(self.clone())))
    }

    fn reopen(&self, previous: &Arc<dyn Channel>) -> Result<Arc<dyn Channel>, ComponentError> {
        let memory = (previous.as_ref() as &dyn Any).downcast_ref::<MemoryChannel>();
        let memory = memory
            .ok_or_else(|| ComponentError::setup("it had a disk before; restart the agent to do without"))?;
        previous.close()?;
        Ok(Arc::new(MemoryChannel::over(Arc::clone(&memory.shared), self.clone())))
    }

    fn transaction_capacity(&self) -> usize {
        self.transaction_capacity.min(self.capacity.try_into().unwrap_or(usize::MAX))
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::CanLose("a crash loses the events that are queued in memory")
    }
}
