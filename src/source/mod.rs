//! Sources: where events come from.

#[cfg(feature = "network")]
mod avro;
pub(crate) mod exec;
mod generator;
#[cfg(feature = "network")]
pub(crate) mod http;
#[cfg(feature = "jms")]
pub(crate) mod jms;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "network")]
pub(crate) mod netcat;
pub(crate) mod reading;
pub(crate) mod spooldir;
#[cfg(feature = "network")]
pub(crate) mod syslog;
pub(crate) mod taildir;
#[cfg(feature = "network")]
mod thrift;
mod unpack;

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
