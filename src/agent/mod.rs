//! The agent: builds flows from a configuration and keeps them running.

#[cfg(feature = "network")]
pub mod monitor;
pub mod takeover;
