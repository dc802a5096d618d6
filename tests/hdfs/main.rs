//! The `hdfs` sink on a local disk. `tests/interop/hdfs` has Hadoop read what it writes.

mod configuration;
#[cfg(feature = "sim")]
mod crashes;
mod files;
mod rig;
#[path = "../support/mod.rs"]
mod support;
