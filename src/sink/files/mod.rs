//! The file writer. The `file_roll` and `hdfs` sinks are presets of it: each turns its keys into a
//! [`plan::FileLayout`] and a [`plan::Plan`].
//!
//! Each file in use has a cursor with its committed length, stored before the file exists and deleted once it is
//! finished. That length says nothing about the bytes after it. They may be a write that a crash interrupted, but
//! also another program's lines, or events that were delivered after the channel's backup was made. So the writer
//! works in this order:
//!
//! 1. It commits an intent to the channel: where it is about to write, and a checksum for each sector.
//! 2. It writes and syncs those bytes.
//! 3. It commits the takes, each with the file's new length. The last one deletes the intent.
//!
//! In any copy of the channel, an intent's bytes beyond the committed length therefore belong to takes that
//! have not committed in that copy, and whose events it has queued again. A file is never written to again
//! after a failure, so no later write lands there. Recovery cuts a file only if all that follows the committed
//! length is such bytes. That holds whichever sink goes on to take the events, and for any file format.
//!
//! An object in S3 cannot be added to or cut, so `objects` has a writer of its own, with the same paths and formats.

mod buckets;
mod buffer;
mod file;
mod finishing;
pub(super) mod format;
mod intent;
mod journal;
#[cfg(feature = "s3")]
pub(super) mod objects;
#[cfg(any(feature = "hdfs", feature = "s3"))]
pub(super) mod paths;
pub(super) mod plan;
pub(super) mod record;
pub(super) mod store;
mod workers;
mod writer;

use std::time::{Duration, SystemTime};

pub(super) use writer::FileSink;

type Result<T, E = crate::api::ComponentError> = std::result::Result<T, E>;

/// A clock that is set back must not put anything off for long, so that counts as time too.
fn time_between(then: SystemTime, now: SystemTime) -> Duration {
    now.duration_since(then).unwrap_or_else(|set_back| set_back.duration())
}

pub(super) fn millis(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as i64
}
