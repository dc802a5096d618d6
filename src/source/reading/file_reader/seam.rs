//! Records that a rotation has split: they begin at the end of one file, and go on at the start of the next.
//!
//! Such records are put together with the bookmarks of both files, so no crash finds one file moved on without the other.

use std::io;
use std::time::Duration;

use super::{Chunk, FileReader, MAX_READ_BYTES, load};
use crate::api::ChannelError;
use crate::event::Batch;
use crate::fs::File;
use crate::source::reading::framing::{Ahead, Covered, Frame, Pending};
use crate::source::reading::zero_runs::find_zeros;
use crate::source::reading::{Bookmark, HEAD_BYTES, Input, LineError, Position, ReadError, read_up_to};

const FIRST_READ_BYTES: usize = 16 << 10;

/// The file that the writer has moved on to. Nothing of it has been sent.
pub(crate) struct Successor<'a> {
    pub file: &'a dyn File,
    pub len: u64,
    /// Whether nothing will follow `len`.
    pub at_end: bool,
    /// A position that it must have.
    pub seen: Option<Position>,
    pub key: &'a str,
    pub bookmark: &'a mut Bookmark,
    /// Makes its bytes durable.
    pub sync: &'a mut dyn FnMut(),
}

pub(crate) enum Seam {
    /// The older file has been sent to its end.
    Closed,
    /// Its last record may go on in bytes that are not there yet. The input says for how long that is waited for.
    Open,
    /// The two files cannot be read as one.
    Apart,
}

impl FileReader {
    /// Sends the records that the input holds back, with the lines of `successor` that belong to them.
    /// If the input is `at_end`, it does not wait for more of those.
    pub fn read_seam(&mut self, input: &mut Input<'_>, successor: Successor<'_>) -> Result<Seam, ReadError> {
        let (mut head, mut buffer) = ([0; HEAD_BYTES], Vec::new());
        let older = load(input, MAX_READ_BYTES, &mut head, &mut buffer)?;
        let (format, start) = older.start_of_records(self.format);
        let held = &older.bytes[start..];
        if older.base + older.bytes.len() as u64 != input.len || !held.ends_with(format.line_feed()) {
            return Ok(Seam::Apart);
        }
        let mut wanted = FIRST_READ_BYTES;
        loop {
            // The successor's own turn reports what is wrong with it.
            let Ok(Some(newer)) = successor.read_start(wanted) else { return Ok(Seam::Apart) };
            let (own_format, mark_len) = self.format.after_mark(&newer);
            if own_format != format && !newer.is_empty() {
                return Ok(Seam::Apart);
            }
            let is_all = newer.len() < wanted;
            let zeros =
                find_zeros(&newer, mark_len, format.unit(), 0, is_all).filter(|_| self.framer.awaits_zeros());
            let lines = &newer[mark_len..zeros.unwrap_or(newer.len())];
            let is_last = zeros.is_some() || is_all && (input.at_end || successor.at_end);
            let lines = if is_last && !successor.at_end { format.whole_lines(lines) } else { lines };
            let (bytes, quiet) = (&[held, lines].concat(), if is_all { input.quiet } else { Duration::ZERO });
            let pending = Pending { bytes, format: &format, scanned: 0, quiet, at_end: is_last };
            match self.gather(pending, held.len(), older.base + start as u64, input) {
                Ok(Some(Covered { bytes, ahead })) => {
                    let offset = mark_len + bytes - held.len();
                    let position = Position::new(offset as u64, &newer, &newer[..offset]);
                    return send(input, &older, successor, position, ahead);
                }
                Ok(None) if is_all => return Ok(Seam::Open),
                Ok(None) if wanted < MAX_READ_BYTES => wanted *= 4,
                // So does the older file's, for a record that cannot become an event.
                _ => return Ok(Seam::Apart),
            }
        }
    }

    /// Fills the batch with the records that start in the first `held` bytes, if they are all whole.
    fn gather(
        &mut self,
        pending: Pending<'_>,
        held: usize,
        offset: u64,
        input: &mut Input<'_>,
    ) -> Result<Option<Covered>, LineError> {
        self.framer.reset(Ahead(input.bookmark.records), held);
        self.maker.begin(input.headers);
        let (mut done, mut events) = (Covered::default(), Batch::new());
        while done.bytes < held {
            let covered = match self.framer.next(&Pending { bytes: &pending.bytes[done.bytes..], ..pending })
            {
                Frame::Record(record, start, covered) => {
                    let offset = offset + (done.bytes + start) as u64;
                    events.push(self.maker.make(record, offset, pending.format, input.headers)?);
                    covered
                }
                Frame::Given(covered) => covered,
                Frame::Wait(hold) => {
                    input.hold = hold;
                    return Ok(None);
                }
            };
            done = Covered { bytes: done.bytes + covered.bytes, ..covered };
        }
        events.iter().for_each(|event| _ = input.puts.push(event));
        Ok(Some(done))
    }
}

impl Successor<'_> {
    /// `None` if it has become another file.
    fn read_start(&self, len: usize) -> io::Result<Option<Vec<u8>>> {
        let bytes = read_up_to(self.file, 0, self.len.min(len as u64) as usize)?;
        Ok(self.seen.map_or(Ok(true), |seen| seen.fits(self.file))?.then_some(bytes))
    }
}

fn send(
    input: &mut Input<'_>,
    older: &Chunk<'_>,
    successor: Successor<'_>,
    position: Position,
    Ahead(records): Ahead,
) -> Result<Seam, ReadError> {
    (input.before_put)(input.len);
    (successor.sync)();
    let ended =
        Bookmark { position: older.position(older.bytes.len()), records: 0, ..input.bookmark.clone() };
    let begun = Bookmark { position, records, ..successor.bookmark.clone() };
    match input.puts.put(input.intake, &[ended.cursor(input.key), begun.cursor(successor.key)]) {
        Ok(()) => {
            (*input.bookmark, *successor.bookmark, input.hold) = (ended, begun, None);
            input.puts_left = input.puts_left.saturating_sub(1);
            Ok(Seam::Closed)
        }
        Err(ChannelError::TooLarge(_)) => Ok(Seam::Apart),
        Err(error) => Err(ReadError::Channel(error)),
    }
}
