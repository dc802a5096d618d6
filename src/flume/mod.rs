//! Reads the directories of a Flume file channel, format version 3. Nothing here writes.
//!
//! [`Store::find`] lists the logs, [`Store::replay`] works out what is queued, and [`Backlog::events`] reads it.

mod backlog;
mod checkpoint;
mod cipher;
mod log;
mod pointer;
mod protobuf;
mod record;
mod replay;
mod store;
mod unlock;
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
    /// Flume encrypted this log, and no keys were given.
    #[error("{} is an encrypted Flume log; give the key store that Flume used", .0.display())]
    Encrypted(PathBuf),
    /// None of the keys has the name that an encrypted log asks for.
    #[error(
        "Flume encrypted {} with the key `{}`, which is not in the key store or has a password of its own; \
         give the key store and the passwords that Flume used",
        path.display(), name.escape_debug()
    )]
    MissingKey {
        /// The log.
        path: PathBuf,
        /// The key's name.
        name: String,
    },
    /// The key of that name decrypts nothing in the log.
    #[error(
        "the key `{}` is not the one that Flume encrypted {} with; give the key store that Flume used. \
         If it is that one, the log or its `.meta` file is damaged: restore both, or move them away to do without its events",
        name.escape_debug(), path.display()
    )]
    WrongKey {
        /// The log.
        path: PathBuf,
        /// The key's name.
        name: String,
    },
    /// This log is encrypted, and its `.meta` file does not say how.
    #[error(
        "{} is an encrypted Flume log, and the `.meta` file that is needed to decrypt it is missing or damaged; \
         restore that file, or move the log away to do without its events",
        .0.display()
    )]
    NoKeyName(PathBuf),
    /// The log was encrypted by a plugin.
    #[error(
        "Flume encrypted {} with `{}`, and logchute reads only AESCTRNOPADDING; let Flume drain the channel, then remove its files",
        path.display(), provider.escape_debug()
    )]
    Cipher {
        /// The log.
        path: PathBuf,
        /// Its `cipherProvider`.
        provider: String,
    },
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
