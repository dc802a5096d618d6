//! The records in a container's log.
//!
//! The log mixes two streams. In each, parts join into lines, and lines may join into records. A record is given as
//! soon as it is whole, so one stream does not wait for the other. The earliest line that has not been given is where
//! the covered bytes end, and [`Ahead`] says which lines after it have been.

use std::ops::Range;
use std::time::Duration;

use super::container_line::{Parser, Part, STREAMS};
use super::traces::Trace;
use super::{Ahead, Covered, Frame, MAX_HELD_BYTES, Multiline, Pending, UNTIL_THE_END, clear};
use crate::event::{EventRef, HeaderBuf};
use crate::source::reading::Charset;

/// How much the other stream may write while a line waits for its next part. Each read goes over that again.
const MAX_GAP_BYTES: usize = 1 << 20;

/// How long a line that a rotation has split waits for its next part, while the other stream waits behind it.
const SEAM_WAIT: Duration = Duration::from_secs(10);

/// Offsets count from the last reset.
#[derive(Clone, Default)]
pub(crate) struct Streams {
    rule: Option<Multiline>,
    parser: Parser,
    streams: [Stream; 2],
    covered: usize,
    /// Where the next line to look at begins.
    next: usize,
    /// A record that starts here or later is left alone, with all later ones of its stream.
    limit: usize,
}

#[derive(Clone, Default)]
struct Stream {
    /// Its lines before this offset have been given.
    given: usize,
    /// Where its lines begin that are left alone.
    left: Option<usize>,
    /// Whole lines, and the parts of the line after them.
    record: Joined,
    line: Joined,
    /// Once that line is whole: whether it continues the record.
    continues: Option<bool>,
    trace: Trace,
    last_millis: i64,
    cut: Cut,
    headers: HeaderBuf,
    /// The time in those headers, unless they have more than that and the stream.
    headers_millis: Option<i64>,
}

/// What is to be given without waiting for more.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Cut {
    #[default]
    Nothing,
    Record,
    All,
}

#[derive(Clone, Default)]
struct Joined {
    /// Where its first part starts, unless it has none, and where its last one ends.
    start: Option<usize>,
    end: usize,
    text: Vec<u8>,
    /// Those of its first part. A line in neither format has no time.
    millis: Option<i64>,
    attrs: String,
}

impl Streams {
    pub(super) fn new(rule: Option<Multiline>) -> Self {
        Self { rule, limit: usize::MAX, ..Self::default() }
    }

    pub(super) fn reset(&mut self, ahead: Ahead, limit: usize) {
        (self.covered, self.next, self.limit) = (0, 0, limit);
        for stream in &mut self.streams {
            stream.forget();
            (stream.given, stream.left) = (0, None);
            [&mut stream.record.text, &mut stream.line.text].into_iter().for_each(clear);
        }
        self.streams[ahead.stream()].given = usize::try_from(ahead.bytes()).unwrap_or(usize::MAX);
    }

    pub(super) fn next<'a>(&'a mut self, pending: &Pending<'a>) -> Frame<'a> {
        let Pending { bytes, format, at_end, .. } = *pending;
        loop {
            if let Some(index) =
                (0..2).find(|index| self.streams[*index].has_record(self.rule.as_ref(), format.input))
            {
                return self.give(index);
            }
            let rest = &bytes[self.next - self.covered..];
            let Some(span) = format.split(rest, 0, at_end) else {
                match self.cut_or_wait(pending) {
                    Some(wait) => return wait,
                    None => continue,
                }
            };
            // A part may end in a carriage return.
            let part =
                self.parser.parse(rest[..span.whole].strip_suffix(b"\n").unwrap_or(&rest[..span.whole]));
            let (index, start) = (part.as_ref().map_or(0, |part| part.stream), self.next);
            if start < self.streams[index].given {
                self.next += span.whole;
                if self.first_open().is_none() {
                    return Frame::Given(self.cover());
                }
            } else if !self.cut_before(part.as_ref(), format.input) {
                self.next += span.whole;
                let stream = &mut self.streams[index];
                if start >= self.limit && stream.start().is_none() {
                    stream.left.get_or_insert(start);
                    continue;
                }
                match part {
                    Some(part) => stream.add(&part, start..self.next, self.rule.as_ref(), format.input),
                    None => stream.add_foreign(&rest[..span.text], start..self.next),
                }
            }
        }
    }

    /// The stream whose open record starts first.
    fn first_open(&self) -> Option<usize> {
        (0..2).filter_map(|index| Some((self.streams[index].start()?, index))).min().map(|(_, index)| index)
    }

    /// Ends what must not go on past this part, and says whether there was any.
    #[inline]
    fn cut_before(&mut self, part: Option<&Part<'_>>, charset: Charset) -> bool {
        for (index, stream) in self.streams.iter_mut().enumerate() {
            let Some(start) = stream.start() else { continue };
            let end = if stream.line.start.is_some() { stream.line.end } else { stream.record.end };
            // A line in neither format counts as one of the first stream, and stands alone.
            if self.next - end > MAX_GAP_BYTES
                || self.next - start > MAX_HELD_BYTES
                || part.is_none() && index == 0
            {
                stream.cut = Cut::All;
                return true;
            }
            // The file is not quiet while the other stream writes, so the lines' own times show this one's quiet.
            let other = part.filter(|part| part.stream != index);
            let quiet = other.and_then(|part| u64::try_from(part.millis - stream.last_millis).ok());
            let Some(quiet) = quiet.map(Duration::from_millis) else { continue };
            if self.next >= self.limit && quiet >= SEAM_WAIT {
                stream.cut = Cut::All;
                return true;
            } else if stream.times_out(quiet, self.rule.as_ref(), charset) {
                return true;
            }
        }
        false
    }

    /// Ends a record although no line follows it, or else says how long to wait.
    fn cut_or_wait(
        &mut self,
        Pending { bytes, format, quiet, at_end, .. }: &Pending<'_>,
    ) -> Option<Frame<'static>> {
        let Some(first) = self.first_open() else { return Some(Frame::Wait(None)) };
        let seam_wait = self.streams[1 - first].left.map(|_| SEAM_WAIT);
        if *at_end || bytes.len() >= MAX_HELD_BYTES || seam_wait.is_some_and(|wait| *quiet >= wait) {
            self.streams[first].cut = Cut::All;
            return None;
        }
        let rule = self.rule.as_ref();
        if [first, 1 - first]
            .into_iter()
            .any(|index| self.streams[index].times_out(*quiet, rule, format.input))
        {
            return None;
        }
        let timeout = rule.map(|rule| rule.timeout).filter(|timeout| timeout > quiet);
        Some(Frame::Wait(timeout.into_iter().chain(seam_wait).min().or(Some(UNTIL_THE_END))))
    }

    #[inline]
    fn give(&mut self, index: usize) -> Frame<'_> {
        let stream = &mut self.streams[index];
        let start = stream.record.start.take().unwrap_or_default() - self.covered;
        stream.given = stream.record.end;
        stream.set_headers(STREAMS[index]);
        match stream.line.start {
            Some(next) if next >= self.limit => {
                stream.forget();
                stream.left = Some(next);
            }
            Some(_) if stream.cut == Cut::All => {}
            _ => stream.cut = Cut::Nothing,
        }
        let covered = self.cover();
        let Stream { headers, record, .. } = &self.streams[index];
        Frame::Record(EventRef { headers: headers.view(), body: &record.text }, start, covered)
    }

    /// Covers the bytes up to the first line that has not been given. Only one stream can be ahead of that.
    #[inline]
    fn cover(&mut self) -> Covered {
        let waiting = |stream: &Stream| stream.start().or(stream.left).unwrap_or(self.next);
        let end = waiting(&self.streams[0]).min(waiting(&self.streams[1]));
        let ahead = (0..2).find(|index| self.streams[*index].given > end);
        let ahead = ahead.map(|index| Ahead::new(index, self.streams[index].given - end)).unwrap_or_default();
        Covered { bytes: end - std::mem::replace(&mut self.covered, end), ahead }
    }
}

impl Stream {
    #[inline]
    fn start(&self) -> Option<usize> {
        self.record.start.or(self.line.start)
    }

    fn forget(&mut self) {
        (self.record.start, self.line.start, self.continues, self.trace, self.cut) = Default::default();
    }

    #[inline]
    fn add(&mut self, part: &Part<'_>, place: Range<usize>, rule: Option<&Multiline>, charset: Charset) {
        let line = &mut self.line;
        if line.start.is_none() {
            line.begin(place.start, Some(part.millis), part.attrs);
        }
        line.text.extend_from_slice(&part.text);
        (line.end, self.last_millis) = (place.end, part.millis);
        if part.is_last {
            line.text.pop_if(|last| *last == b'\r');
            if self.record.start.is_none() {
                self.trace = Trace::None;
            }
            self.continues =
                Some(rule.is_some_and(|rule| rule.continues(&mut self.trace, &line.text, charset)));
        }
    }

    fn add_foreign(&mut self, text: &[u8], place: Range<usize>) {
        self.line.begin(place.start, None, "");
        self.line.text.extend_from_slice(text);
        (self.line.end, self.cut) = (place.end, Cut::All);
    }

    /// Ends the record if it has waited long enough, and says so. A line waits for its parts without a timeout.
    fn times_out(&mut self, quiet: Duration, rule: Option<&Multiline>, charset: Charset) -> bool {
        let Some(rule) = rule.filter(|rule| quiet >= rule.timeout && self.record.start.is_some()) else {
            return false;
        };
        if self.line.start.is_none() || !rule.may_continue(self.trace, &self.line.text, charset) {
            self.cut = Cut::Record;
        }
        self.cut != Cut::Nothing
    }

    /// Moves a whole line into the record if it belongs there, and says whether the record is to be given.
    #[inline]
    fn has_record(&mut self, rule: Option<&Multiline>, charset: Charset) -> bool {
        let Self { record, line, .. } = self;
        if line.start.is_some() && (self.continues.is_some() || self.cut == Cut::All) {
            let joins = |rule: &Multiline| {
                record.text.len() + line.text.len() < rule.max_bytes
                    && self.continues.unwrap_or_else(|| rule.may_continue(self.trace, &line.text, charset))
            };
            match record.start {
                None => std::mem::swap(record, line),
                Some(_) if rule.is_some_and(joins) => {
                    record.text.push(b'\n');
                    record.text.extend_from_slice(&line.text);
                    record.end = line.end;
                }
                Some(_) => return true,
            }
            (line.start, self.continues) = (None, None);
        }
        record.start.is_some() && (rule.is_none() || self.cut != Cut::Nothing)
    }

    #[inline]
    fn set_headers(&mut self, name: &str) {
        let Joined { millis, attrs, .. } = &self.record;
        if millis.is_some() && *millis == self.headers_millis && attrs.is_empty() {
            return;
        }
        self.headers.clear();
        if let Some(millis) = millis {
            self.headers.set("stream", name);
            self.headers.set("timestamp", itoa::Buffer::new().format(*millis));
        }
        if !attrs.is_empty() {
            self.headers.set("attrs", attrs);
        }
        self.headers_millis = millis.filter(|_| attrs.is_empty());
    }
}

impl Joined {
    #[inline]
    fn begin(&mut self, start: usize, millis: Option<i64>, attrs: &str) {
        (self.start, self.millis) = (Some(start), millis);
        self.text.clear();
        attrs.clone_into(&mut self.attrs);
    }
}
