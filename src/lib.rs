//! A durable event queue, and a log agent around it that runs Apache Flume configurations.
//!
//! ```
//! use std::time::Duration;
//!
//! use logchute::{Event, FileChannel};
//!
//! # let scratch = tempfile::tempdir()?;
//! # let dir = scratch.path();
//! let channel = FileChannel::open(dir)?;
//!
//! let mut put = channel.begin_put();
//! put.put(&Event::new("hello"))?;
//! put.commit()?; // The event is on disk now.
//!
//! let mut take = channel.begin_take();
//! let events = take.take_batch(100, Duration::from_secs(1))?;
//! assert_eq!(events.get(0).map(|event| event.body), Some(&b"hello"[..]));
//! take.commit()?; // Without this, the event comes back.
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`channel::file`] says what the queue promises. [`api`] has the traits for sources, sinks and interceptors of your
//! own, and `agent` runs them. The manual's page `docs/library.md` has more examples, and lists the features.

// Each group imports only from the groups above it.
mod codec;
mod event;
pub mod fs;
mod keys;
mod plural;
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
#[cfg(feature = "agent")]
mod json;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "inspect")]
pub mod key_store;
#[cfg(feature = "network")]
mod net;
#[cfg(feature = "agent")]
mod plugin;
#[cfg(feature = "agent")]
mod process_group;
#[cfg(feature = "network")]
pub mod rpc;
#[cfg(any(feature = "network", feature = "hdfs", feature = "sql", feature = "jms"))]
mod runtime;
#[cfg(feature = "s3")]
mod s3;
#[cfg(feature = "sql")]
mod sql;
#[cfg(feature = "tls")]
pub mod tls;
#[cfg(feature = "agent")]
mod unpack;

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
