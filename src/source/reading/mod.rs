//! What the sources that read lines share: character sets and line splitting, and for those that read
//! files, bookmarks and the way from a file into the intake.

mod bookmark;
mod feeder;
mod file_lines;
mod lines;
mod support;
mod zero_runs;

pub(super) use bookmark::{Bookmark, HEAD_BYTES, Position, Stamp, TAIL_BYTES};
pub(super) use feeder::{Feeder, Input, Progress, ReadError};
pub(super) use file_lines::{Growing, LineReader, Reached, is_compressed};
pub use lines::{LineError, LineFormat, Lines};
pub(super) use support::{Problems, absolute, warn_if_missing};
pub(super) use zero_runs::may_be_unfilled;

pub use crate::java::{Charset, DecodeErrorPolicy};
