//! Sources: where events come from.

// The hidden modules are public for the tests and fuzz targets alone.
#[cfg(feature = "network")]
mod avro;
mod exec;
mod generator;
#[cfg(feature = "network")]
#[doc(hidden)]
pub mod http;
#[cfg(feature = "jms")]
pub mod jms;
#[cfg(feature = "kafka")]
pub mod kafka;
#[cfg(feature = "network")]
#[doc(hidden)]
pub mod netcat;
#[doc(hidden)]
pub mod reading;
#[doc(hidden)]
pub mod spooldir;
#[cfg(feature = "network")]
#[doc(hidden)]
pub mod syslog;
#[doc(hidden)]
pub mod taildir;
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
