//! Reading a file's records from a bookmark.
//!
//! One buffer serves all files, and nothing is kept between reads. Each read begins a little before the
//! bookmark and checks those bytes, so a file that was cut and has grown again is never misread.

mod seam;

use std::io;
use std::time::Duration;

pub(crate) use self::seam::{Seam, Successor};
use super::batch_writer::CHUNK_BYTES;
use super::bookmark::{HEAD_BYTES, TAIL_BYTES, read_up_to};
use super::event_maker::EventMaker;
use super::framing::{Ahead, Covered, Frame, Pending};
use super::zero_runs::{find_zeros, may_be_unfilled};
use super::{Framer, Input, LineError, LineFormat, Position, Progress, ReadError};
use crate::event::MAX_BODY_BYTES;
use crate::fs::File;
use crate::unpack::is_compressed;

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
    framer: Framer,
    format: LineFormat,
    /// The key that lets a line be split, for messages.
    length_key: &'static str,
    buffer: Vec<u8>,
    maker: EventMaker,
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

    /// The file's own format, and the index of the first byte that a record may have.
    fn start_of_records(&self, format: LineFormat) -> (LineFormat, usize) {
        let (format, mark_len) = format.after_mark(self.head);
        let first = if self.base == 0 { mark_len.min(self.bytes.len()) } else { 0 };
        match self.start > first {
            true => (format, self.start + late_line_end(self.bytes, self.start, &format)),
            false => (format, first),
        }
    }

    /// Puts the batch with the bookmark at `index`, unless it is there already.
    fn send(&self, input: &mut Input<'_>, index: usize, ahead: Ahead) -> Result<(), ReadError> {
        if (self.base + index as u64, ahead.0) <= (input.bookmark.position.offset, input.bookmark.records) {
            return Ok(());
        }
        if ahead.bytes() > 0 {
            (input.before_put)(self.base + index as u64 + ahead.bytes());
        }
        input.send(self.position(index), ahead.0)
    }
}

impl FileReader {
    pub fn new(framer: &Framer, format: LineFormat, length_key: &'static str) -> Self {
        Self { framer: framer.clone(), format, length_key, buffer: Vec::new(), maker: EventMaker::default() }
    }

    /// Says whether events get the `byteoffset` header.
    pub fn with_offset_header(mut self, is_wanted: bool) -> Self {
        self.maker.offset_header = is_wanted;
        self
    }

    /// Sends about one chunk of records. In a `growing` file it stops at a run of zeros.
    pub fn read(&mut self, input: &mut Input<'_>, growing: Option<Growing>) -> Result<Progress, ReadError> {
        if self.is_still_unfinished(input)? {
            return Ok(Progress::CaughtUp);
        }
        let mut buffer = std::mem::take(&mut self.buffer);
        let progress = self.read_chunk(&mut buffer, input, growing);
        if buffer.len() > 2 * CHUNK_BYTES {
            buffer = Vec::new();
            self.maker.shrink();
            self.framer.reset(Ahead(0), 0);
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
        let start = format.whole_lines(&bytes[..count]).len();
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
            let zeros =
                growing.filter(|_| self.framer.awaits_zeros()).and_then(|Growing { final_to, .. }| {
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
        let (format, mut next) = chunk.start_of_records(self.format);
        let at_end = input.at_end && chunk.base + chunk.bytes.len() as u64 == input.len;
        let quiet = if chunk.is_last { input.quiet } else { Duration::ZERO };
        let (mut ahead, mut outcome) = (Ahead(input.bookmark.records), Ok(()));
        self.framer.reset(ahead, usize::MAX);
        self.maker.begin(input.headers);
        input.hold = None;
        // Records that only time has ended go in a put of their own. A channel that is ahead of another then gets
        // the same batches after a restart, when that time has yet to pass again.
        let (mut ending, mut later) = match self.framer.joins_lines() {
            true => ((Duration::ZERO, false), Some((quiet, at_end))),
            false => ((quiet, at_end), None),
        };
        while input.puts_left > 0 {
            let (quiet, at_end) = ending;
            let pending = Pending { bytes: &chunk.bytes[next..], format: &format, scanned: 0, quiet, at_end };
            let (is_full, covered) = match self.framer.next(&pending) {
                Frame::Record(record, start, covered) => {
                    match self.maker.make(record, chunk.base + (next + start) as u64, &format, input.headers)
                    {
                        Ok(event) => (input.puts.push(event), covered),
                        Err(error) => {
                            outcome = Err(error);
                            break;
                        }
                    }
                }
                Frame::Given(covered) => (false, covered),
                Frame::Wait(hold) => {
                    let Some(real) = later.take() else {
                        input.hold = hold;
                        break;
                    };
                    ending = real;
                    (true, Covered { bytes: 0, ahead })
                }
            };
            (next, ahead) = (next + covered.bytes, covered.ahead);
            if is_full {
                chunk.send(input, next, ahead)?;
            }
        }
        chunk.send(input, next, ahead)?;
        outcome.map_err(|error| self.explain(error))
    }

    fn explain(&self, error: LineError) -> ReadError {
        let advice = match error {
            LineError::TooLong(_) if self.framer.joins_lines() => {
                &format!("read the file in a source that joins no lines, and set `{}` there", self.length_key)
            }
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
