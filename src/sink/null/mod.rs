//! The `null` sink.

/// The types that this module registers.
pub const TYPES: &[crate::config::SinkType] = &[];
