//! Why a channel's files cannot be opened or read.

use std::path::PathBuf;
use std::sync::Arc;

use super::format::cipher::DecryptError;
use super::format::version::Unsupported;
use crate::api::{ChannelError, ComponentError};
use crate::fs::FileError;

/// Why a channel's files cannot be opened or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// A file operation failed.
    #[error(transparent)]
    File(#[from] FileError),
    /// Another channel has the directory.
    #[error(
        "{} is locked by {}; stop that agent (logchute or Flume), or give this channel directories of its own",
        dir.display(),
        holder.filter(|pid| *pid != 0).map_or("another process".into(), |pid| format!("process {pid}"))
    )]
    Locked {
        /// The directory.
        dir: PathBuf,
        /// The id of the process that has it, if that can be told.
        holder: Option<u32>,
    },
    /// The directory holds a Flume channel.
    #[error("{} is one of Flume's files; `logchute agent` takes over its backlog, and `channel-inspect` reads it", path.display())]
    FlumeFiles {
        /// One of the files.
        path: PathBuf,
    },
    /// A later version wrote the file.
    #[error("{} has {feature}; open it with the version of logchute that wrote it", path.display())]
    Unsupported {
        /// The file.
        path: PathBuf,
        /// What is not understood.
        feature: Unsupported,
    },
    /// The log should go on in a directory that shows no sign of it.
    #[error(
        "the channel's log should be in {}, but is not; mount that disk or correct `dataDirs`. \
         If it is gone for good, `channel-inspect repair` goes on without it",
        dir.display()
    )]
    LogMissing {
        /// The directory.
        dir: PathBuf,
    },
    /// The files of two channels, or two copies of one, are mixed.
    #[error("{} and {} cannot belong to one log; correct `dataDirs`, or move one away", one.display(), other.display())]
    Conflict {
        /// One segment.
        one: PathBuf,
        /// The other.
        other: PathBuf,
    },
    /// Some files are off the log's line of descent.
    #[error(
        "{} holds events that this log does not account for, so it comes from a backup, a clone or a disk that was \
         given up. `channel-inspect repair` queues the events of all such files. Or else move them away; and if you \
         have restored the data directories alone, delete the checkpoint",
        path.display()
    )]
    Stray {
        /// One of the files.
        path: PathBuf,
    },
    /// A key is missing or wrong.
    #[error("{} {cause}", path.display())]
    Decrypt {
        /// The file or directory.
        path: PathBuf,
        /// Why it cannot be decrypted.
        cause: DecryptError,
    },
    /// The channel failed as it prepared its first segments.
    #[error(transparent)]
    Start(ChannelError),
    /// The options make no sense.
    #[error("{0}")]
    Options(&'static str),
}

impl OpenError {
    /// Whether the disk failed, which may pass by itself.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::File(error) if error.is_media_error())
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::File(error) if error.cause.kind() == std::io::ErrorKind::NotFound)
    }
}

impl From<OpenError> for ChannelError {
    fn from(error: OpenError) -> Self {
        Self::Unavailable(Arc::new(error))
    }
}

impl From<OpenError> for ComponentError {
    fn from(error: OpenError) -> Self {
        if error.is_outage() { Self::outage(error) } else { Self::setup(error) }
    }
}
