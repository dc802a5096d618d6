//! Channels: the queues between sources and sinks.

pub mod file;
#[cfg(feature = "kafka")]
mod kafka;
pub mod memory;
pub(crate) mod spillable;
#[cfg(feature = "sql")]
mod sql;

use crate::config::ChannelType;

/// Every built-in channel type in this build.
pub const BUILT_IN: &[&[ChannelType]] = &[
    file::TYPES,
    memory::TYPES,
    spillable::TYPES,
    #[cfg(feature = "kafka")]
    kafka::TYPES,
    #[cfg(feature = "sql")]
    sql::TYPES,
];
