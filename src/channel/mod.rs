//! Channels: the queues between sources and sinks.

mod encryption;
pub mod file;
mod file_type;
#[cfg(feature = "kafka")]
mod kafka;
pub mod memory;
mod spillable;
#[cfg(feature = "sql")]
mod sql;
mod sync;
#[cfg(feature = "agent")]
pub(crate) mod takeover;

use crate::config::ChannelType;

/// The types that keep a log in directories. Naming only these keeps the connectors out of `channel-inspect`.
#[cfg(feature = "agent")]
pub(crate) const ON_DISK: &[&[ChannelType]] = &[file_type::TYPES, spillable::TYPES];

/// Every built-in channel type in this build.
pub const BUILT_IN: &[&[ChannelType]] = &[
    file_type::TYPES,
    memory::TYPES,
    spillable::TYPES,
    #[cfg(feature = "kafka")]
    kafka::TYPES,
    #[cfg(feature = "sql")]
    sql::TYPES,
];
