//! The `spillable` channel.

/// The types that this module registers.
pub const TYPES: &[crate::config::ChannelType] = &[];
