//! Sources: where events come from.

#[cfg(feature = "network")]
pub mod avro;
pub mod exec;
pub mod generator;
#[cfg(feature = "network")]
pub mod http;
#[cfg(feature = "jms")]
pub mod jms;
#[cfg(feature = "kafka")]
pub mod kafka;
#[cfg(feature = "network")]
pub mod netcat;
pub mod reading;
pub mod spooldir;
#[cfg(feature = "network")]
pub mod syslog;
pub mod taildir;
#[cfg(feature = "network")]
pub mod thrift;

use crate::config::SourceType;

/// Every built-in source type in this build.
pub const BUILT_IN: &[&[SourceType]] = &[
    taildir::TYPES,
    spooldir::TYPES,
    exec::TYPES,
    generator::TYPES,
    #[cfg(feature = "network")]
    avro::TYPES,
    #[cfg(feature = "network")]
    thrift::TYPES,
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
