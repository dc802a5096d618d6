//! Reads the events of a span across segments, and says exactly which of them are lost.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::listing::Listing;
use super::scanner::{Content, Opener, Scanner};
use crate::channel::file::error::OpenError;
use crate::channel::file::format::cipher::{DecryptError, Decryptor, StoredEvent};
use crate::channel::file::format::layout::{LOCK_FILE, SegmentFile};
use crate::channel::file::format::loss::{Loss, LossCause};
use crate::channel::file::format::queue::{Point, Span};
use crate::channel::file::format::record::Record;
use crate::event::EventRef;
use crate::fs::At;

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
    /// `None` while it is lent out.
    decryptor: Option<Decryptor>,
    /// The blocks that were healed in segments that it has left.
    healed: Vec<(u64, BTreeMap<u64, Vec<u8>>)>,
}

/// How the reading of one segment ended.
enum Stop {
    Enough,
    /// The next intact event has this number, and lies at this offset.
    Resume(u64, u64),
    Sealed,
    End,
}

/// The faults met since the last intact event: the first one's cause and place, and the last segment affected.
struct Faults {
    cause: LossCause,
    first_segment: u64,
    offset: u64,
    last_segment: u64,
}

fn note(faults: &mut Option<Faults>, cause: LossCause, segments: RangeInclusive<u64>, offset: u64) {
    let (first_segment, last_segment) = segments.into_inner();
    faults.get_or_insert(Faults { cause, first_segment, offset, last_segment }).last_segment = last_segment;
}

impl SpanReader {
    pub fn new(opener: Opener) -> Self {
        Self { opener, open: None, damaged: None, decryptor: None, healed: Vec::new() }
    }

    /// Hands the span's events to `visit`, each with the point after it, and moves `span.start` there.
    /// It goes on until `visit` says `false`, the span is empty or it comes to a loss.
    pub fn read(
        &mut self,
        find: FindSegment<'_>,
        span: &mut Span,
        mut visit: impl FnMut(Point, EventRef<'_>) -> bool,
    ) -> Result<Option<LostSpan>, OpenError> {
        let mut decryptor = self.decryptor.take().unwrap_or_else(|| self.opener.decryptor());
        let outcome = self.read_stored(find, span, |end, stored| Ok(visit(end, decryptor.event(stored)?)));
        self.decryptor = Some(decryptor);
        outcome
    }

    /// The blocks that have been healed in memory since the last call, by segment and offset.
    pub fn take_healed(&mut self) -> Vec<(u64, BTreeMap<u64, Vec<u8>>)> {
        self.collect_healed();
        std::mem::take(&mut self.healed)
    }

    #[inline]
    fn collect_healed(&mut self) {
        if let Some((number, scanner)) = &mut self.open
            && let Some(healer) = scanner.window.healer().filter(|it| !it.healed.is_empty())
            // Only an open channel writes them back.
            && self.opener.latest.is_some()
        {
            self.healed.push((*number, std::mem::take(&mut healer.healed)));
        }
    }

    /// Like [`read`](Self::read), with no need for a key.
    pub fn read_stored(
        &mut self,
        find: FindSegment<'_>,
        span: &mut Span,
        mut visit: impl FnMut(Point, StoredEvent<'_>) -> Result<bool, DecryptError>,
    ) -> Result<Option<LostSpan>, OpenError> {
        let (mut last, mut agreeing, mut readings) = (None, 0, 0);
        loop {
            let Some(lost) = self.read_once(find, span, &mut visit)? else { return Ok(None) };
            let segment = Some(*lost.loss.segments.start());
            let before = last.replace(lost.skipped);
            agreeing = if before == last { agreeing + 1 } else { 0 };
            readings = if before.is_some_and(|it: Span| it.start == span.start) { readings + 1 } else { 1 };
            let pauses = match lost.loss.cause {
                LossCause::Damage => &PAUSES_BEFORE_REREADING[..],
                // The bytes beside a bad block or a missing segment may have been misread.
                _ => &PAUSES_BEFORE_REREADING[..1],
            };
            match pauses.get(agreeing) {
                Some(pause) if readings < MOST_READINGS => {
                    self.opener.fs.pause(if self.damaged == segment { Duration::ZERO } else { *pause });
                    self.collect_healed();
                    self.open.iter_mut().try_for_each(|(_, scanner)| scanner.refresh())?;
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
        visit: &mut impl FnMut(Point, StoredEvent<'_>) -> Result<bool, DecryptError>,
    ) -> Result<Option<LostSpan>, OpenError> {
        let (mut segment, mut offset, mut faults) = (span.start.segment, span.start.offset, None);
        while segment <= span.end.segment {
            let Some((found, scanner)) = self.open_from(find, segment, span.end.segment)? else {
                note(&mut faults, LossCause::Missing, segment..=span.end.segment, 0);
                break;
            };
            if found > segment {
                note(&mut faults, LossCause::Missing, segment..=found - 1, 0);
                (segment, offset) = (found, 0);
            }
            scanner.seek(offset, span.start.seq);
            match read_segment(scanner, segment, span, &mut faults, visit)? {
                Stop::Enough => return Ok(None),
                Stop::Resume(seq, offset) if seq < span.end.seq => {
                    let volume = estimate_volume(span, seq);
                    return Ok(Some(self.lost_span(faults, span, Point { seq, volume, segment, offset })));
                }
                Stop::Resume(..) => break,
                Stop::End if segment < span.end.segment || scanner.end() < span.end.offset => {
                    note(&mut faults, LossCause::Missing, segment..=segment, scanner.end());
                }
                Stop::Sealed | Stop::End => {}
            }
            (segment, offset) = (segment + 1, 0);
        }
        Ok(Some(self.lost_span(faults, span, span.end)))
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
                    self.collect_healed();
                    if let Some((_, previous)) = self.open.take() {
                        scanner.window.reuse_buffer(previous.window);
                    }
                    self.open = Some((first, scanner));
                }
                // If the whole directory is gone, it may yet come back.
                Err(error) if error.is_not_found() && self.is_mounted(file.dir)? => first += 1,
                Err(error) => return Err(error),
            }
        }
        Ok(self.open.as_mut().map(|(segment, scanner)| (*segment, scanner)))
    }

    fn is_mounted(&self, dir: PathBuf) -> Result<bool, OpenError> {
        Ok(self.opener.fs.exists(&dir.join(LOCK_FILE)).at("examine", &dir)?
            || !Listing::read(&*self.opener.fs, &[dir])?.is_empty())
    }

    fn lost_span(&self, faults: Option<Faults>, span: &Span, resume: Point) -> LostSpan {
        // Numbers that jump without a gap: replay met them after segments that it never saw.
        let Point { segment, offset, .. } = span.start;
        let unexplained =
            Faults { cause: LossCause::Missing, first_segment: segment, offset, last_segment: segment };
        let Faults { cause, first_segment, offset, last_segment } = faults.unwrap_or(unexplained);
        let (time, events) = (self.opener.fs.now(), span.start.seq..resume.seq);
        let loss = Loss { time, cause, segments: first_segment..=last_segment, offset, events };
        LostSpan { loss, skipped: Span { start: span.start, end: resume } }
    }
}

#[inline]
fn read_segment(
    scanner: &mut Scanner,
    segment: u64,
    span: &mut Span,
    faults: &mut Option<Faults>,
    visit: &mut impl FnMut(Point, StoredEvent<'_>) -> Result<bool, DecryptError>,
) -> Result<Stop, OpenError> {
    let limit = if segment == span.end.segment { span.end.offset } else { u64::MAX };
    while let Some(item) = scanner.next(limit)? {
        match item.content {
            Content::Put { seq, .. } if seq < span.start.seq => {}
            Content::Put { seq, .. } if seq > span.start.seq || faults.is_some() => {
                return Ok(Stop::Resume(seq, item.offsets.start));
            }
            Content::Put { seq, event } => {
                let volume = span.end.volume.min(span.start.volume + event.size() as u64);
                let end = Point { seq: seq + 1, volume, segment, offset: item.offsets.end };
                let wants_more = match visit(end, event) {
                    Ok(wants_more) => wants_more,
                    Err(cause) => {
                        return Err(OpenError::Decrypt { path: scanner.window.path.clone(), cause });
                    }
                };
                span.start = end;
                if !wants_more || span.events() == 0 {
                    return Ok(Stop::Enough);
                }
            }
            Content::Record { record: Record::Seal { .. }, .. } => return Ok(Stop::Sealed),
            Content::Record { .. } => {}
            Content::Gap(cause) => note(faults, cause, segment..=segment, item.offsets.start),
        }
    }
    Ok(Stop::End)
}

/// The sizes of lost events are lost with them, so they count as average.
fn estimate_volume(span: &Span, seq: u64) -> u64 {
    let share = u128::from(span.bytes()) * u128::from(seq - span.start.seq) / u128::from(span.events());
    span.start.volume + share as u64
}
