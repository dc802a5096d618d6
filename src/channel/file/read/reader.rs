//! Reads the events of a span across segments, and says exactly which of them are lost.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::listing::Listing;
use super::scanner::{Content, Opener, Scanner};
use super::window::ReadPolicy;
use crate::channel::file::error::OpenError;
use crate::channel::file::format::layout::{LOCK_FILE, SegmentFile};
use crate::channel::file::format::loss::{Loss, LossCause};
use crate::channel::file::format::queue::{Point, Span};
use crate::channel::file::format::record::Record;
use crate::event::EventRef;
use crate::fs::{At, FileSystem, Open};

/// Bytes that fail their checks are read again after each of these, before their events count as lost.
const PAUSES_BEFORE_REREADING: [Duration; 3] =
    [Duration::ZERO, Duration::from_millis(10), Duration::from_millis(100)];
/// Damage that looks different at each of this many readings is taken as the last one shows it.
const MOST_READINGS: usize = 16;

/// Finds the first segment whose number is at least the given one.
pub(crate) type FindSegment<'a> = &'a dyn Fn(u64) -> Option<SegmentFile>;

/// Events that cannot be read, and why. Reading can go on at `skipped.end`.
#[derive(Clone, Debug)]
pub(crate) struct LostSpan {
    pub loss: Loss,
    pub skipped: Span,
}

#[derive(Debug)]
pub(crate) struct SpanReader {
    opener: Opener,
    open: Option<(u64, Scanner)>,
    /// The segment where damage was last confirmed. More of it is read again without a pause.
    damaged: Option<u64>,
}

/// How the reading of one segment ended.
enum Stop {
    Enough,
    /// The next intact event has this number, and lies at this offset.
    Resume(u64, u64),
    Sealed,
    End,
}

/// The faults met since the last intact event: the first cause and place, and the last segment affected.
#[derive(Default)]
struct FirstFault(Option<(LossCause, u64, u64, u64)>);

impl FirstFault {
    fn note(&mut self, cause: LossCause, segment: u64, offset: u64, last_segment: u64) {
        self.0.get_or_insert((cause, segment, offset, last_segment)).3 = last_segment;
    }
}

impl SpanReader {
    /// `mode` is `Read` or `ReadDirect`.
    pub fn new(fs: Arc<dyn FileSystem>, mode: Open) -> Self {
        Self { opener: Opener { fs, mode, policy: ReadPolicy::Retry }, open: None, damaged: None }
    }

    /// A reader that waits for no disk.
    pub(crate) fn impatient(fs: Arc<dyn FileSystem>) -> Self {
        Self {
            opener: Opener { fs, mode: Open::ReadDirect, policy: ReadPolicy::FailFast },
            open: None,
            damaged: None,
        }
    }

    /// Hands the span's events to `visit` and moves `span.start` past each, until `visit` says
    /// `false`, the span is empty or it comes to a loss.
    pub fn read(
        &mut self,
        find: FindSegment<'_>,
        span: &mut Span,
        mut visit: impl FnMut(u64, EventRef<'_>) -> bool,
    ) -> Result<Option<LostSpan>, OpenError> {
        let (mut last, mut agreeing, mut readings) = (None, 0, 0);
        loop {
            let Some(lost) = self.read_once(find, span, &mut visit)? else { return Ok(None) };
            let segment = Some(*lost.loss.segments.start());
            let before = last.replace(lost.skipped);
            agreeing = if before == last { agreeing + 1 } else { 0 };
            readings = if before.is_some_and(|it: Span| it.start == span.start) { readings + 1 } else { 1 };
            match PAUSES_BEFORE_REREADING.get(agreeing) {
                Some(pause) if lost.loss.cause == LossCause::Damage && readings < MOST_READINGS => {
                    self.opener.fs.pause(if self.damaged == segment { Duration::ZERO } else { *pause });
                    self.open.iter_mut().try_for_each(|(_, scanner)| scanner.window().refresh())?;
                }
                _ => {
                    self.damaged = segment;
                    return Ok(Some(lost));
                }
            }
        }
    }

    #[inline]
    fn read_once(
        &mut self,
        find: FindSegment<'_>,
        span: &mut Span,
        visit: &mut impl FnMut(u64, EventRef<'_>) -> bool,
    ) -> Result<Option<LostSpan>, OpenError> {
        let (mut segment, mut offset, mut fault) =
            (span.start.segment, span.start.offset, FirstFault::default());
        while segment <= span.end.segment {
            let Some((found, scanner)) = self.open_from(find, segment, span.end.segment)? else {
                fault.note(LossCause::Missing, segment, 0, span.end.segment);
                break;
            };
            if found > segment {
                fault.note(LossCause::Missing, segment, 0, found - 1);
                (segment, offset) = (found, 0);
            }
            scanner.seek(offset, span.start.seq);
            match read_segment(scanner, segment, span, &mut fault, visit)? {
                Stop::Enough => return Ok(None),
                Stop::Resume(seq, offset) if seq < span.end.seq => {
                    let volume = estimate_volume(span, seq);
                    return Ok(Some(self.lost_span(fault, span, Point { seq, volume, segment, offset })));
                }
                Stop::Resume(..) => break,
                Stop::End if segment < span.end.segment || scanner.end() < span.end.offset => {
                    fault.note(LossCause::Missing, segment, scanner.end(), segment);
                }
                Stop::Sealed | Stop::End => {}
            }
            (segment, offset) = (segment + 1, 0);
        }
        Ok(Some(self.lost_span(fault, span, span.end)))
    }

    /// The time in the first intact Commit after the span's first event, and the number of the event after that.
    pub fn next_commit(
        &mut self,
        find: FindSegment<'_>,
        span: Span,
    ) -> Result<Option<(SystemTime, u64)>, OpenError> {
        let mut next = span.start.segment;
        while let Some((segment, scanner)) = self.open_from(find, next, span.end.segment)? {
            scanner.seek(if segment == span.start.segment { span.start.offset } else { 0 }, span.start.seq);
            while let Some((_, next_seq, record)) = scanner.next_record(u64::MAX)? {
                match record {
                    Record::Commit { time, .. } if next_seq > span.start.seq => {
                        return Ok(Some((time, next_seq)));
                    }
                    Record::Seal { .. } => break,
                    _ => {}
                }
            }
            next = segment + 1;
        }
        Ok(None)
    }

    /// Closes the open segment unless it is still `needed`, so that deleting it frees its space.
    pub(crate) fn release(&mut self, needed: impl FnOnce(u64) -> bool) {
        self.open.take_if(|(segment, _)| !needed(*segment));
    }

    /// Opens the first segment from `first` to `last` that exists.
    #[inline]
    fn open_from(
        &mut self,
        find: FindSegment<'_>,
        mut first: u64,
        last: u64,
    ) -> Result<Option<(u64, &mut Scanner)>, OpenError> {
        while first > last || self.open.as_ref().is_none_or(|(open, _)| *open != first) {
            let Some(file) = find(first).filter(|file| file.number <= last) else { return Ok(None) };
            first = file.number;
            match self.opener.open(&file) {
                Ok(mut scanner) => {
                    if let Some((_, previous)) = self.open.take() {
                        scanner.reuse_buffer(previous);
                    }
                    self.open = Some((first, scanner));
                }
                // If the whole directory is gone, it may yet come back.
                Err(error) if error.cause.kind() == ErrorKind::NotFound && self.is_mounted(file.dir)? => {
                    first += 1
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(self.open.as_mut().map(|(segment, scanner)| (*segment, scanner)))
    }

    fn is_mounted(&self, dir: PathBuf) -> Result<bool, OpenError> {
        Ok(self.opener.fs.exists(&dir.join(LOCK_FILE)).at("examine", &dir)?
            || !Listing::read(&*self.opener.fs, &[dir])?.is_empty())
    }

    fn lost_span(&self, fault: FirstFault, span: &Span, resume: Point) -> LostSpan {
        // Numbers that jump without a gap: replay met them after segments that it never saw.
        let unexplained = (LossCause::Missing, span.start.segment, span.start.offset, span.start.segment);
        let (cause, first, offset, last) = fault.0.unwrap_or(unexplained);
        let (time, events) = (self.opener.fs.now(), span.start.seq..resume.seq);
        let loss = Loss { time, cause, segments: first..=last, offset, events };
        LostSpan { loss, skipped: Span { start: span.start, end: resume } }
    }
}

#[inline]
fn read_segment(
    scanner: &mut Scanner,
    segment: u64,
    span: &mut Span,
    fault: &mut FirstFault,
    visit: &mut impl FnMut(u64, EventRef<'_>) -> bool,
) -> Result<Stop, OpenError> {
    let limit = if segment == span.end.segment { span.end.offset } else { u64::MAX };
    while let Some(item) = scanner.next(limit)? {
        match item.content {
            Content::Put { seq, .. } if seq < span.start.seq => {}
            Content::Put { seq, .. } if seq > span.start.seq || fault.0.is_some() => {
                return Ok(Stop::Resume(seq, item.offsets.start));
            }
            Content::Put { seq, event } => {
                let volume = span.end.volume.min(span.start.volume + event.size() as u64);
                span.start = Point { seq: seq + 1, volume, segment, offset: item.offsets.end };
                if !visit(seq, event) || span.events() == 0 {
                    return Ok(Stop::Enough);
                }
            }
            Content::Record { record: Record::Seal { .. }, .. } => return Ok(Stop::Sealed),
            Content::Record { .. } => {}
            Content::Gap(cause) => fault.note(cause, segment, item.offsets.start, segment),
        }
    }
    Ok(Stop::End)
}

/// The sizes of lost events are lost with them, so they count as average.
fn estimate_volume(span: &Span, seq: u64) -> u64 {
    let share = u128::from(span.bytes()) * u128::from(seq - span.start.seq) / u128::from(span.events());
    span.start.volume + share as u64
}
