//! The read-only view of a channel, which is all that `inspect` sees of the stored files.
//! It gives values, and hands out no scanner.

mod delivered;
mod integrity;
mod keys;
mod lines;
mod log;
mod queue;
mod records;

pub(crate) use delivered::Unqueued;
pub(crate) use integrity::{Flaw, Gap, Integrity};
pub(crate) use keys::{FileKeys, Put};
pub(crate) use lines::{Fate, Line};
pub(crate) use log::{View, lock_holder};
pub(crate) use queue::Queue;

pub(crate) use super::listing::{Checkpoint, Stray};
pub(crate) use super::locate::normalized;
pub(crate) use super::reader::LostSpan;
pub(crate) use super::scanner::Content;
pub(crate) use crate::channel::file::format::cipher::KeyName;
pub(crate) use crate::channel::file::format::layout::{SegmentFile, SegmentKind};
pub(crate) use crate::channel::file::format::queue::Span;
pub(crate) use crate::channel::file::format::record::Record;
pub(crate) use crate::channel::file::format::state::REPAIR_OWNER;
pub(crate) use crate::channel::file::format::version::FORMAT_VERSION;
