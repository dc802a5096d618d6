//! What channels and components report when they fail.

use std::any::Any;
use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;

use crate::event::{EventRef, MAX_BODY_BYTES, MAX_HEADER_BYTES};
use crate::fs::FileError;

/// Why a channel operation failed. After any but [`Unknown`](Self::Unknown), nothing has happened.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ChannelError {
    /// There is no room now; try again later.
    #[error("the channel is full: {0}")]
    Full(#[from] Full),
    /// This can never be accepted as it is.
    #[error(transparent)]
    TooLarge(#[from] Limit),
    /// The channel was closed, or has failed, and must be opened again.
    #[error("the channel is closed")]
    Closed,
    /// The storage could not be used just now.
    #[error("{0}")]
    Unavailable(Arc<dyn Error + Send + Sync>),
    /// The commit may or may not have happened. Undo nothing before reading the cursors again.
    #[error("{0}; the commit may or may not have happened")]
    Unknown(Arc<dyn Error + Send + Sync>),
}

impl ChannelError {
    /// Whether it is certain that nothing happened.
    pub fn is_refused(&self) -> bool {
        !matches!(self, Self::Unknown(_))
    }
}

impl From<FileError> for ChannelError {
    fn from(error: FileError) -> Self {
        Self::Unavailable(Arc::new(error))
    }
}

/// What a channel has run out of.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Full {
    /// Its capacity in events.
    #[error("its capacity of {capacity} events is reached; let the sinks catch up, or raise `capacity`")]
    Events {
        /// The configured capacity.
        capacity: u64,
    },
    /// Its capacity in bytes.
    #[error("its capacity of {capacity} bytes is reached; let the sinks catch up, or raise `byteCapacity`")]
    Bytes {
        /// The configured capacity.
        capacity: u64,
    },
    /// Disk space.
    #[error("the disk under {} is too full; free some space, or lower `minimumRequiredSpace`", dir.display())]
    Disk {
        /// A directory on that disk.
        dir: PathBuf,
    },
}

/// A size that is past a fixed or configured limit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{what}: {size} is over the limit of {limit}; {advice}")]
#[non_exhaustive]
pub struct Limit {
    /// What was measured, with its unit: "bytes in an event's body".
    pub what: &'static str,
    /// The size.
    pub size: u64,
    /// The largest size allowed.
    pub limit: u64,
    /// What to do.
    pub advice: &'static str,
}

impl Limit {
    /// Fails if `size` is over `limit`.
    #[inline]
    pub fn check(what: &'static str, size: u64, limit: u64, advice: &'static str) -> Result<(), Self> {
        if size > limit { Err(Self { what, size, limit, advice }) } else { Ok(()) }
    }
}

/// Refuses an event that no channel accepts.
#[inline]
pub fn check_event_size(event: EventRef<'_>) -> Result<(), Limit> {
    let (body, headers) = (event.body.len() as u64, event.headers.encoded().len() as u64);
    Limit::check("bytes in an event's body", body, MAX_BODY_BYTES as u64, "split the event")?;
    Limit::check("bytes in an event's headers", headers, MAX_HEADER_BYTES as u64, "move some into the body")
}

/// Why a source, sink or channel could not start or go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ComponentError {
    /// Its channel refused or failed.
    #[error(transparent)]
    Channel(#[from] ChannelError),
    /// A file operation failed.
    #[error(transparent)]
    File(#[from] FileError),
    /// A peer is down or refusing, which may pass by itself.
    #[error("{0}")]
    Outage(Box<dyn Error + Send + Sync>),
    /// Something that a person must put right, such as a port in use. At start-up it ends the agent.
    #[error("{0}")]
    Setup(Box<dyn Error + Send + Sync>),
}

impl ComponentError {
    /// A failure that may pass by itself.
    pub fn outage(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::Outage(cause.into())
    }

    /// A failure that a person must put right.
    pub fn setup(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::Setup(cause.into())
    }
}

/// Turns a component's panic into a failure like any other.
#[cfg(feature = "agent")]
pub(crate) fn catch_panic<T>(call: impl FnOnce() -> Result<T, ComponentError>) -> Result<T, ComponentError> {
    let bug =
        |panic| ComponentError::outage(format!("it panicked, which is a bug: {}", panic_message(panic)));
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(call)).map_err(bug)?
}

#[cold]
pub(crate) fn panic_message(payload: Box<dyn Any + Send>) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
    text.unwrap_or("no message").to_owned()
}
