//! Reading a file's records from a bookmark.
//!
//! One buffer serves all files, and nothing is kept between reads. Each read begins a little before the
//! bookmark and checks those bytes, so a file that was cut and has grown again is never misread.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::batch_writer::CHUNK_BYTES;
use super::bookmark::{HEAD_BYTES, TAIL_BYTES, read_up_to};
use super::lines::Scratch;
use super::zero_runs::{find_zeros, may_be_unfilled};
use super::{Frame, Framer, Input, LineError, LineFormat, Pending, Position, Progress, ReadError};
use crate::event::{Event, EventRef, HeaderBuf, MAX_BODY_BYTES};
use crate::fs::File;
use crate::source::unpack::is_compressed;

/// The largest line, with room for a byte order mark and a line end.
const MAX_READ_BYTES: usize = MAX_BODY_BYTES + 8;

/// What is known of a file that is being written.
#[derive(Clone, Copy)]
pub(crate) struct Growing {
    /// Zeros before this offset will not be filled any more, so a short run of them is part of its line.
    pub final_to: u64,
    /// A position after the bookmark that the file must have too.
    pub seen: Option<Position>,
}

pub(crate) struct FileReader {
    framer: Arc<dyn Framer>,
    format: LineFormat,
    /// The key that lets a line be split, for messages.
    length_key: &'static str,
    /// Whether records get the `byteoffset` header.
    pub offset_header: bool,
    buffer: Vec<u8>,
    headers: HeaderBuf,
    record: Event,
    scratch: Scratch,
}

/// The result of one read.
struct Chunk<'a> {
    head: &'a [u8],
    /// The file's bytes from `base` on.
    bytes: &'a [u8],
    base: u64,
    /// Where the bookmark is in `bytes`.
    start: usize,
    /// Whether zeros or the end of the input follow it.
    is_last: bool,
}

impl Chunk<'_> {
    fn position(&self, index: usize) -> Position {
        Position::new(self.base + index as u64, self.head, &self.bytes[..index])
    }
}

impl FileReader {
    pub fn new(framer: &Arc<dyn Framer>, format: LineFormat, length_key: &'static str) -> Self {
        let (framer, (buffer, headers, record, scratch)) = (Arc::clone(framer), Default::default());
        Self { framer, format, length_key, offset_header: false, buffer, headers, record, scratch }
    }

    /// Sends about one chunk of records. In a `growing` file it stops at a run of zeros.
    pub fn read(&mut self, input: &mut Input<'_>, growing: Option<Growing>) -> Result<Progress, ReadError> {
        if self.is_still_unfinished(input)? {
            return Ok(Progress::CaughtUp);
        }
        let mut buffer = std::mem::take(&mut self.buffer);
        let progress = self.read_chunk(&mut buffer, input, growing);
        if buffer.len() > 2 * CHUNK_BYTES {
            (buffer, self.record, self.scratch) = Default::default();
        }
        self.buffer = buffer;
        progress
    }

    /// The position after the last whole line. Where that is far back, the end will do.
    pub fn last_line_start(&mut self, file: &dyn File, len: u64) -> io::Result<Option<Position>> {
        const SEARCHED_BYTES: u64 = 1 << 16;
        let format = self.format_of(file)?;
        let base = len.saturating_sub(SEARCHED_BYTES) & !1;
        let bytes = sized(&mut self.buffer, (len - base) as usize);
        let count = file.read_full_at(bytes, base)?;
        let next = |from: &usize| Some(format.find_line_feed(&bytes[..count], *from)? + format.unit());
        let start = std::iter::successors(Some(0), next).last().unwrap_or(0);
        Position::capture(file, if start == 0 && base > 0 { len } else { base + start as u64 })
    }

    /// The position of the character that holds the byte at `offset`, unless the file is shorter.
    pub fn position_at(&self, file: &dyn File, offset: u64) -> io::Result<Option<Position>> {
        Position::capture(file, offset - offset % self.format_of(file)?.unit() as u64)
    }

    fn format_of(&self, file: &dyn File) -> io::Result<LineFormat> {
        Ok(self.format.after_mark(&read_up_to(file, 0, 4)?).0)
    }

    /// Looks only at what was added to a long unfinished line, so that it is not read again and again.
    fn is_still_unfinished(&mut self, input: &Input<'_>) -> io::Result<bool> {
        let (offset, added) = (input.bookmark.position.offset, input.len.saturating_sub(input.scanned_to));
        let is_long =
            input.scanned_to > offset + TAIL_BYTES as u64 && input.len <= offset + MAX_BODY_BYTES as u64;
        if !is_long || input.at_end || added > CHUNK_BYTES as u64 || self.format.max_chars.is_some() {
            return Ok(false);
        }
        // One byte back, for a UTF-16 line feed that was half written.
        let bytes = sized(&mut self.buffer, added as usize + 1);
        let count = input.file.read_full_at(bytes, input.scanned_to - 1)?;
        Ok(memchr::memchr(b'\n', &bytes[..count]).is_none() && !may_be_unfilled(&bytes[..count]))
    }

    fn read_chunk(
        &mut self,
        buffer: &mut Vec<u8>,
        input: &mut Input<'_>,
        growing: Option<Growing>,
    ) -> Result<Progress, ReadError> {
        let (from, mut wanted) = (input.bookmark.position.offset, CHUNK_BYTES);
        loop {
            let mut head = [0; HEAD_BYTES];
            let mut chunk = load(input, wanted, &mut head, buffer)?;
            // Checked after the read, since the file can be cut at any moment.
            if let Some(seen) = growing.and_then(|growing| growing.seen)
                && !seen.fits(input.file)?
            {
                return Err(ReadError::Changed);
            }
            let zeros = growing.and_then(|Growing { final_to, .. }| {
                let unit = self.format.after_mark(chunk.head).0.unit();
                let final_to = final_to.saturating_sub(chunk.base);
                find_zeros(chunk.bytes, chunk.start, unit, final_to, chunk.is_last)
            });
            if let Some(zeros) = zeros {
                (chunk.bytes, chunk.is_last) = (&chunk.bytes[..zeros], true);
            }
            self.send_records(&chunk, input)?;
            let (end, offset) = (chunk.base + chunk.bytes.len() as u64, input.bookmark.position.offset);
            if end - offset >= MAX_READ_BYTES as u64 {
                return Err(self.explain(LineError::TooLong(MAX_BODY_BYTES)));
            }
            if zeros.is_some() {
                return Ok(if input.puts_left > 0 { Progress::Zeros(end) } else { Progress::More });
            }
            let is_last = end >= input.len || end - from < wanted as u64;
            if is_last && (input.puts_left > 0 || offset == end) {
                return Ok(Progress::CaughtUp);
            }
            if offset > from || input.puts_left == 0 {
                return Ok(Progress::More);
            }
            wanted = (wanted * 4).min(MAX_READ_BYTES);
        }
    }

    fn send_records(&mut self, chunk: &Chunk<'_>, input: &mut Input<'_>) -> Result<(), ReadError> {
        let (format, mark_len) = self.format.after_mark(chunk.head);
        let at_end = input.at_end && chunk.base + chunk.bytes.len() as u64 == input.len;
        let first = if chunk.base == 0 { mark_len.min(chunk.bytes.len()) } else { 0 };
        let mut next = chunk.start.max(first);
        if next > first {
            next += late_line_end(chunk.bytes, next, &format);
        }
        let quiet = if chunk.is_last { input.quiet } else { Duration::ZERO };
        let (mut given, mut outcome) = (input.bookmark.records, Ok(()));
        input.hold = None;
        while input.puts_left > 0 {
            let pending =
                Pending { bytes: &chunk.bytes[next..], format: &format, given, scanned: 0, quiet, at_end };
            let (event, covers) = match self.framer.next(&pending, &mut self.record) {
                Frame::Record { event, covers } => (event, covers),
                Frame::Wait(hold) => {
                    input.hold = hold.filter(|hold| *hold > quiet);
                    break;
                }
            };
            let body = match format.body(event.body, &mut self.scratch) {
                Ok(body) if body.len() <= MAX_BODY_BYTES => body,
                failed => {
                    outcome = Err(failed.err().unwrap_or(LineError::TooLong(MAX_BODY_BYTES)));
                    break;
                }
            };
            let mut headers = input.headers;
            if self.offset_header || !event.headers.is_empty() {
                self.headers.assign(headers);
                event.headers.iter().for_each(|(key, value)| self.headers.set(key, value));
                if self.offset_header {
                    self.headers.set("byteoffset", itoa::Buffer::new().format(chunk.base + next as u64));
                }
                headers = self.headers.view();
            }
            (next, given) = (next + covers, if covers == 0 { given + 1 } else { 0 });
            if input.puts.push(EventRef { headers, body }) {
                input.send(chunk.position(next), given)?;
            }
        }
        if (chunk.base + next as u64, given) > (input.bookmark.position.offset, input.bookmark.records) {
            input.send(chunk.position(next), given)?;
        }
        outcome.map_err(|error| self.explain(error))
    }

    fn explain(&self, error: LineError) -> ReadError {
        let advice = match error {
            LineError::TooLong(_) => &format!("set `{}` to split such lines", self.length_key),
            LineError::Malformed(_) => "check `inputCharset`, or set `decodeErrorPolicy`",
            LineError::Unmappable(_) => "change `outputCharset`, or set `decodeErrorPolicy`",
        };
        ReadError::Content(format!("{error}; {advice}"))
    }
}

fn sized(buffer: &mut Vec<u8>, len: usize) -> &mut [u8] {
    if buffer.len() < len {
        *buffer = vec![0; len.next_power_of_two().min(len + CHUNK_BYTES / 8)];
    }
    &mut buffer[..len]
}

fn load<'a>(
    input: &Input<'_>,
    wanted: usize,
    head: &'a mut [u8],
    buffer: &'a mut Vec<u8>,
) -> Result<Chunk<'a>, ReadError> {
    let position = input.bookmark.position;
    let start = position.offset.min(TAIL_BYTES as u64) as usize;
    let base = position.offset - start as u64;
    let bytes = sized(buffer, start + input.len.saturating_sub(position.offset).min(wanted as u64) as usize);
    let count = input.file.read_full_at(bytes, base)?;
    let bytes = &bytes[..count];
    let head = match base {
        0 => bytes,
        _ => input.file.read_full_at(head, 0).map(|count| &head[..count])?,
    };
    let chunk = Chunk { head, bytes, base, start, is_last: base + count as u64 >= input.len };
    if count < start || chunk.position(start) != position {
        return Err(ReadError::Changed);
    }
    if position.offset == 0 && is_compressed(head) {
        return Err(ReadError::Content("it is compressed; unpack it, or leave it out of the pattern".into()));
    }
    Ok(chunk)
}

/// The length of the line end at `start`, if its line has been sent without it.
fn late_line_end(bytes: &[u8], start: usize, format: &LineFormat) -> usize {
    let unit = format.unit();
    if format.find_line_feed(&bytes[..start], start.saturating_sub(unit)).is_some() {
        return 0;
    }
    let line = format.split(&bytes[start..bytes.len().min(start + 2 * unit)], 0, false);
    line.filter(|line| line.text == 0).map_or(0, |line| line.whole)
}
