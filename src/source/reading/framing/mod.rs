//! Record framing: where the records of a file or a pipe end, and how long an unfinished one is waited for.
//!
//! A [`Framer`] is shown the bytes that no record has covered yet, and a bookmark moves only over covered bytes.
//! So whatever it holds back is still in its file after a crash or a rotation.

mod container;
mod container_line;
mod multiline;
mod record_start;
mod traces;

use std::time::Duration;

use self::container::Streams;
use self::multiline::Joiner;
pub(crate) use self::record_start::Multiline;
use super::LineFormat;
use crate::config::{ConfigError, Context};
use crate::event::EventRef;

/// The deadline of whole lines that are held back for as long as an unfinished line is.
pub(crate) const UNTIL_THE_END: Duration = Duration::MAX;
/// The most bytes that are held back behind a record's start. It leaves room for a long line in one read.
const MAX_HELD_BYTES: usize = 32 << 20;

/// The input that no record has covered yet. Between two calls it only loses what was covered, and grows.
pub(crate) struct Pending<'a> {
    /// They begin with a whole character.
    pub bytes: &'a [u8],
    pub format: &'a LineFormat,
    /// How many of them the framer has just answered with [`Frame::Wait`], or fewer.
    pub scanned: usize,
    /// How long no byte has followed them.
    pub quiet: Duration,
    /// Whether none is expected, so that the framer must hold nothing back.
    pub at_end: bool,
}

pub(crate) enum Frame<'a> {
    /// The next record, and the index of its first byte. Its body is still in the input's character set, and its
    /// headers are added to the source's.
    Record(EventRef<'a>, usize, Covered),
    /// Lines whose records have been given before.
    Given(Covered),
    /// No record until more bytes come. If whole lines are held back, this says for how much quiet.
    Wait(Option<Duration>),
}

/// How far the records that have been given use up the input.
#[derive(Clone, Copy, Default)]
pub(crate) struct Covered {
    /// It is 0 for a record among the parts of another that is still to come.
    pub bytes: usize,
    pub ahead: Ahead,
}

impl Covered {
    fn first(bytes: usize) -> Self {
        Self { bytes, ahead: Ahead(0) }
    }
}

/// One of a container's two streams, and for how many bytes after the covered ones its lines have been given.
/// It is stored as twice the bytes plus the stream's number.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ahead(pub u64);

impl Ahead {
    fn new(stream: usize, bytes: usize) -> Self {
        Self(2 * bytes as u64 + stream as u64)
    }

    fn stream(self) -> usize {
        (self.0 % 2) as usize
    }

    pub fn bytes(self) -> u64 {
        self.0 / 2
    }
}

/// A way to find records, with what it has learnt of the pending bytes.
#[derive(Clone, Default)]
pub(crate) enum Framer {
    /// Each line is a record.
    #[default]
    Lines,
    Multiline(Box<Joiner>),
    Container(Box<Streams>),
}

impl Framer {
    pub fn plain(multiline: Option<Multiline>) -> Self {
        multiline.map_or(Self::Lines, |rule| Self::Multiline(Box::new(Joiner::new(rule))))
    }

    pub fn container(multiline: Option<Multiline>) -> Self {
        Self::Container(Box::new(Streams::new(multiline)))
    }

    /// Whether a record can have several lines.
    pub fn joins_lines(&self) -> bool {
        !matches!(self, Self::Lines)
    }

    /// Whether zeros may stand for what is yet to be written. A runtime only appends, and passes a container's zeros on.
    pub fn awaits_zeros(&self) -> bool {
        !matches!(self, Self::Container(_))
    }

    /// Fails if `key`, which splits long lines, is set although lines are joined.
    pub fn refuse_split_lines(&self, is_set: bool, context: &Context, key: &str) -> Result<(), ConfigError> {
        let cause = "cannot be set where lines are joined; `multiline.maxBytes` limits a record";
        if is_set && self.joins_lines() { Err(context.error(key, cause)) } else { Ok(()) }
    }

    /// Begins on other bytes. It need not give the records that start from the index `limit` on.
    pub fn reset(&mut self, ahead: Ahead, limit: usize) {
        match self {
            Self::Lines => {}
            Self::Multiline(joiner) => joiner.reset(),
            Self::Container(streams) => streams.reset(ahead, limit),
        }
    }

    #[inline]
    pub fn next<'a>(&'a mut self, pending: &Pending<'a>) -> Frame<'a> {
        match self {
            Self::Lines => match pending.format.split(pending.bytes, pending.scanned, pending.at_end) {
                Some(line) => {
                    Frame::Record(EventRef::new(&pending.bytes[..line.text]), 0, Covered::first(line.whole))
                }
                None => Frame::Wait(None),
            },
            Self::Multiline(joiner) => joiner.next(pending),
            Self::Container(streams) => streams.next(pending),
        }
    }
}

/// Empties a buffer, and gives back the memory that a long record took.
fn clear(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.shrink_to(1 << 20);
}

/// Frames `bytes` at once, and again with a restart after each record. Both must give the same records.
#[cfg(feature = "internals")]
pub fn fuzz(bytes: &[u8]) {
    let rule =
        |start| Multiline::read(&Context::from_pairs([(Multiline::START_KEY, start)])).expect("it is valid");
    let framers =
        [Framer::plain(rule("java python go")), Framer::container(None), Framer::container(rule("^a"))];
    for mut framer in framers {
        let [at_once, with_restarts] = [false, true].map(|restarts| {
            let (mut rest, mut records, format) = (bytes, Vec::new(), &LineFormat::default());
            framer.reset(Ahead(0), usize::MAX);
            while !rest.is_empty() {
                let covered = match framer.next(&Pending {
                    bytes: rest,
                    format,
                    scanned: 0,
                    quiet: Duration::ZERO,
                    at_end: true,
                }) {
                    Frame::Record(record, _, covered) => {
                        records.push(record.body.to_vec());
                        covered
                    }
                    Frame::Given(covered) => covered,
                    Frame::Wait(_) => panic!("nothing may be held back at the end"),
                };
                rest = &rest[covered.bytes..];
                if restarts {
                    framer.reset(covered.ahead, usize::MAX);
                }
            }
            records.sort();
            records
        });
        assert_eq!(at_once, with_restarts);
    }
}
