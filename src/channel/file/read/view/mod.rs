//! The read-only view of a channel, which is all that `inspect` sees of the stored files.
//! It gives values, and hands out no scanner.

mod integrity;
mod log;
mod queue;
mod records;

pub(crate) use integrity::{Gap, Integrity};
pub(crate) use log::{View, lock_holder};
pub(crate) use queue::Queue;

pub(crate) use super::listing::Checkpoint;
pub(crate) use super::locate::normalized;
pub(crate) use super::reader::LostSpan;
pub(crate) use super::scanner::Content;
pub(crate) use crate::channel::file::format::cipher::Decryptor;
pub(crate) use crate::channel::file::format::layout::{SegmentFile, SegmentKind};
pub(crate) use crate::channel::file::format::queue::Span;
pub(crate) use crate::channel::file::format::record::Record;
pub(crate) use crate::channel::file::format::state::REPAIR_OWNER;
