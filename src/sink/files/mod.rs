//! What the `file_roll` and `hdfs` sinks share: writing so that a crash can be undone, and undoing no more.
//!
//! A file's committed length says nothing about the bytes after it. They may be a write that a crash
//! interrupted, but also another program's lines, or events that were delivered after the channel's backup
//! was made. So a sink works in this order:
//!
//! 1. It commits an [`Intent`] to the channel: where it is about to write, and a checksum for each sector.
//! 2. It writes and syncs those bytes.
//! 3. It commits the takes, each with the file's new length. The last one deletes the intent.
//!
//! In any copy of the channel, an intent's bytes beyond the committed length therefore belong to takes that
//! have not committed in that copy, and whose events it has queued again. A file is never written to again
//! after a failure, so no later write lands there. Recovery cuts a file only if all that follows the committed
//! length is such bytes. That holds whichever sink goes on to take the events, and for any file format.

mod buffer;
mod intent;
mod local;

pub(super) use buffer::WriteBuffer;
pub(super) use intent::{Intent, length_to_keep};
pub(super) use local::append;
