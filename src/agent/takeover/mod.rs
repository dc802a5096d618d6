//! Taking over the backlog in a Flume channel directory.

/// Channel types that replace the built-in ones of the same name.
pub const TYPES: &[crate::config::ChannelType] = &[];
