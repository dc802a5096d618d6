//! The `hdfs` sink on a local disk. `tests/interop/hdfs` has Hadoop read what it writes.

#[cfg(feature = "sim")]
mod buckets;
#[cfg(feature = "sim")]
mod clock;
#[cfg(feature = "sim")]
mod compression;
mod configuration;
#[cfg(feature = "sim")]
mod crashes;
mod files;
#[cfg(feature = "sim")]
mod readers;
#[path = "../support/mod.rs"]
mod support;
#[cfg(feature = "sim")]
#[path = "../files/sink_trials.rs"]
mod trials;
