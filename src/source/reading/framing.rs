//! Record framing: where the records of a file or a pipe end, and how long an unfinished one is waited for.
//!
//! A [`Framer`] keeps nothing. It is shown the bytes that no record has covered yet, and a bookmark moves only over
//! covered bytes. So whatever it holds back is still in its file after a crash or a rotation.

use std::time::Duration;

use super::LineFormat;
use crate::event::{Event, EventRef};

/// The input that no record has covered yet.
#[cfg_attr(not(feature = "internals"), expect(dead_code, reason = "lines need neither `given` nor `quiet`"))]
pub struct Pending<'a> {
    /// They begin with a whole character.
    pub bytes: &'a [u8],
    /// How they divide into lines.
    pub format: &'a LineFormat,
    /// How many records have been given from them without covering them.
    pub given: u64,
    /// How many of them the framer has already answered with [`Frame::Wait`], or fewer.
    pub scanned: usize,
    /// How long no byte has followed them.
    pub quiet: Duration,
    /// Whether none is expected, so that the framer must hold nothing back.
    pub at_end: bool,
}

/// A framer's answer.
pub enum Frame<'a> {
    /// The next record.
    Record {
        /// Its body is still in the input's character set. Its headers are added to the source's.
        event: EventRef<'a>,
        /// How many bytes this record and those already given use up. It is 0 if they lie among the parts of a
        /// record that is still to come. They must then be the same records however many bytes follow.
        covers: usize,
    },
    /// No record until more bytes come or, if there is a deadline, until the input has been quiet that long.
    Wait(Option<Duration>),
}

/// A way to find records.
pub trait Framer: Send + Sync {
    /// The next record, which may be put together in `scratch`.
    fn next<'a>(&self, pending: &Pending<'a>, scratch: &'a mut Event) -> Frame<'a>;
}

/// Each line is a record.
pub(crate) struct LineFramer;

impl Framer for LineFramer {
    fn next<'a>(&self, pending: &Pending<'a>, _: &'a mut Event) -> Frame<'a> {
        match pending.format.split(pending.bytes, pending.scanned, pending.at_end) {
            Some(line) => {
                Frame::Record { event: EventRef::new(&pending.bytes[..line.text]), covers: line.whole }
            }
            None => Frame::Wait(None),
        }
    }
}
