//! A durable event queue, and a log agent around it that runs Apache Flume configurations.

// Each group imports only from the groups above it.
mod codec;
mod event;
pub mod fs;
mod varint;

pub mod api;

#[cfg(feature = "agent")]
mod avro;
#[cfg(feature = "agent")]
mod backoff;
#[cfg(feature = "tool")]
mod cli;
pub mod config;
#[cfg(feature = "inspect")]
pub mod flume;
#[cfg(feature = "network")]
mod http;
#[cfg(feature = "agent")]
mod java;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "network")]
mod net;
#[cfg(feature = "network")]
pub mod rpc;
#[cfg(any(feature = "network", feature = "hdfs", feature = "sql", feature = "jms"))]
mod runtime;
#[cfg(feature = "sql")]
mod sql;
#[cfg(feature = "tls")]
pub mod tls;

pub mod channel;

#[cfg(feature = "inspect")]
pub mod inspect;

#[cfg(feature = "agent")]
pub mod interceptor;
#[cfg(feature = "agent")]
pub mod sink;
#[cfg(feature = "agent")]
pub mod source;

#[cfg(feature = "agent")]
pub mod flow;

#[cfg(feature = "agent")]
pub mod agent;

#[cfg(feature = "crashtest")]
pub mod crashtest;

#[cfg(any(feature = "internals", feature = "tool"))]
#[doc(hidden)]
pub mod internals;

pub use channel::file::FileChannel;
pub use event::{Batch, Event, EventRef, HeaderBuf, Headers, MAX_BODY_BYTES, MAX_HEADER_BYTES};

#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct ExamplesInTheManual;
