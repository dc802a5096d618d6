//! Sources: where events come from.

pub(crate) mod exec;
mod generator;
#[cfg(feature = "network")]
pub(crate) mod http;
pub(crate) mod java;
#[cfg(feature = "jms")]
pub(crate) mod jms;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "network")]
pub(crate) mod netcat;
pub(crate) mod reading;
#[cfg(feature = "network")]
mod rpc;
pub(crate) mod spooldir;
#[cfg(feature = "network")]
pub(crate) mod syslog;
pub(crate) mod taildir;

use crate::config::SourceType;

/// Every built-in source type in this build.
pub const BUILT_IN: &[&[SourceType]] = &[
    taildir::TYPES,
    spooldir::TYPES,
    exec::TYPES,
    generator::TYPES,
    #[cfg(feature = "network")]
    rpc::TYPES,
    #[cfg(feature = "network")]
    http::TYPES,
    #[cfg(feature = "network")]
    netcat::TYPES,
    #[cfg(feature = "network")]
    syslog::TYPES,
    #[cfg(feature = "kafka")]
    kafka::TYPES,
    #[cfg(feature = "jms")]
    jms::TYPES,
];
