//! What the sources that read lines share: character sets and line splitting, and for those that read
//! files, bookmarks and the way from a file into the intake.

mod bookmark;
mod feeder;
mod file_lines;
mod lines;
mod support;

pub(super) use bookmark::{Bookmark, Position, Stamp};
pub(super) use feeder::{Feeder, Input, Progress, ReadError};
pub(super) use file_lines::LineReader;
pub use lines::{LineError, LineFormat, Lines};
pub(super) use support::{Problems, absolute, warn_if_missing};

pub use crate::java::{Charset, DecodeErrorPolicy};
