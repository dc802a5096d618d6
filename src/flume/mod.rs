//! Reads the directories of a Flume file channel, format version 3. Nothing here writes.
//!
//! [`Store::find`] lists the logs, [`Store::replay`] works out what is queued, and [`Backlog::events`] reads it.

mod backlog;
mod checkpoint;
mod log;
mod pointer;
mod protobuf;
mod record;
mod replay;
mod store;
mod window;

use std::path::PathBuf;

pub use backlog::{Backlog, Events, Fetched, LogSummary, Problem, QueuedEvents};
pub use checkpoint::CheckpointState;
pub use log::{Entries, Entry, EntryKind};
pub use pointer::Pointer;
pub use record::{Operation, Record};
pub use store::{Log, ReadErrors, Store};

use crate::fs::FileError;

/// Why a Flume channel cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file operation failed.
    #[error(transparent)]
    File(#[from] FileError),
    /// Flume encrypted this log.
    #[error(
        "{} is an encrypted Flume log, which logchute cannot read; let Flume drain the channel, then remove its files",
        .0.display()
    )]
    Encrypted(PathBuf),
    /// The log has another format version.
    #[error(
        "{} is a version {version} Flume log, and logchute reads version 3; let Flume drain the channel, then remove its files",
        path.display()
    )]
    Version {
        /// The log.
        path: PathBuf,
        /// Its version.
        version: u32,
    },
    /// Two logs have one number, so pointers to them are ambiguous.
    #[error("{} and {} have the same number; name the data directories of one channel only", .0.display(), .1.display())]
    SameNumber(PathBuf, PathBuf),
}
