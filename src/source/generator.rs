//! The `generator` source.

/// The types that this module registers.
pub const TYPES: &[crate::config::SourceType] = &[];
