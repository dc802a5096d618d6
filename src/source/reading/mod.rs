//! What taildir, spooldir and exec share: the way from bytes to records, and from a file into the intake.

mod batch_writer;
mod bookmark;
mod event_maker;
mod file_reader;
mod file_source;
mod framing;
mod lines;
mod problems;
mod stream;
mod unpacked;
mod zero_runs;

pub(super) use batch_writer::{BatchWriter, Input, Progress, ReadError};
pub(super) use bookmark::{Bookmark, HEAD_BYTES, Position, Stamp, TAIL_BYTES, read_up_to};
pub(super) use file_reader::{FileReader, Growing, Seam, Successor};
pub(super) use file_source::{FileSource, Session, absolute, warn_if_missing};
#[cfg(feature = "internals")]
pub use framing::fuzz as fuzz_framing;
pub(super) use framing::{Framer, Multiline, UNTIL_THE_END};
pub use lines::{LineError, LineFormat};
pub(super) use problems::Problems;
pub use stream::Lines;
pub(super) use unpacked::Unpacked;
pub(super) use zero_runs::may_be_unfilled;

pub use crate::java::{Charset, DecodeErrorPolicy};
