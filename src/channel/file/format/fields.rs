//! The fields that the log adds to the codec. Reading never panics, whatever the bytes.

use std::time::{Duration, SystemTime};

use byteorder::{LittleEndian, ReadBytesExt};

use super::loss::{Loss, LossCause};
use super::queue::{Point, Span};
use crate::api::{CursorUpdate, CursorValue};
use crate::codec::{Decoder, Encoder};

/// The most bytes that a span or a loss takes.
pub(crate) const MAX_SPAN_BYTES: usize = 72;

/// Stored numbers stay below this, so that sums of a few cannot overflow.
const NUMBER_LIMIT: u64 = 1 << 61;

const CAUSES: [LossCause; 5] = [
    LossCause::Damage,
    LossCause::Unreadable,
    LossCause::Missing,
    LossCause::DiscardedTail,
    LossCause::LostKey,
];

/// Whole seconds since 1970.
pub(crate) fn seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// The bytes that these spans take.
pub(crate) fn span_bytes<'a>(spans: impl Iterator<Item = &'a Span>) -> usize {
    let mut bytes = Vec::new();
    let measure = |span| {
        bytes.clear();
        Encoder(&mut bytes).span(span).0.len()
    };
    spans.map(measure).sum()
}

impl Encoder<'_> {
    pub(super) fn fixed(&mut self, number: u64) -> &mut Self {
        self.raw(&number.to_le_bytes())
    }

    pub(super) fn time(&mut self, time: SystemTime) -> &mut Self {
        self.number(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64)
    }

    pub(super) fn point(&mut self, point: Point) -> &mut Self {
        self.number(point.seq).number(point.volume).number(point.segment).number(point.offset)
    }

    pub(super) fn span(&mut self, span: &Span) -> &mut Self {
        self.point(span.start).number(span.events()).number(span.bytes());
        self.number(span.end.segment.saturating_sub(span.start.segment)).number(span.end.offset)
    }

    pub(super) fn loss(&mut self, loss: &Loss) -> &mut Self {
        let cause = CAUSES.iter().take_while(|cause| **cause != loss.cause).count();
        self.byte(cause as u8).time(loss.time).number(*loss.segments.start()).number(*loss.segments.end());
        self.number(loss.offset).number(loss.events.start).number(loss.events.end - loss.events.start)
    }

    pub(super) fn cursor_value(&mut self, value: &CursorValue) -> &mut Self {
        self.byte(value.version).bytes(&value.bytes)
    }

    pub(super) fn cursor_update(&mut self, owner: &str, update: &CursorUpdate) -> &mut Self {
        self.bytes(owner).bytes(&update.key).list(update.value.iter(), Encoder::cursor_value)
    }
}

impl Decoder<'_> {
    /// The log's numbers are all read with this.
    pub(super) fn bounded(&mut self) -> Option<u64> {
        self.number::<u64>().filter(|number| *number < NUMBER_LIMIT)
    }

    pub(super) fn fixed(&mut self) -> Option<u64> {
        self.0.read_u64::<LittleEndian>().ok()
    }

    pub(super) fn time(&mut self) -> Option<SystemTime> {
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(self.bounded()?))
    }

    pub(super) fn point(&mut self) -> Option<Point> {
        Some(Point {
            seq: self.bounded()?,
            volume: self.bounded()?,
            segment: self.bounded()?,
            offset: self.bounded()?,
        })
    }

    pub(super) fn span(&mut self) -> Option<Span> {
        let start = self.point()?;
        let more = self.point()?;
        let (seq, volume, segment) =
            (start.seq + more.seq, start.volume + more.volume, start.segment + more.segment);
        Some(Span { start, end: Point { seq, volume, segment, offset: more.offset } })
    }

    pub(super) fn loss(&mut self) -> Option<Loss> {
        // A later version may tell more kinds of damage apart.
        let (cause, time) =
            (*CAUSES.get(usize::from(self.byte()?)).unwrap_or(&LossCause::Damage), self.time()?);
        let (segments, offset, first) = (self.bounded()?..=self.bounded()?, self.bounded()?, self.bounded()?);
        Some(Loss { time, cause, segments, offset, events: first..first + self.bounded()? })
    }

    pub(super) fn cursor_value(&mut self) -> Option<CursorValue> {
        Some(CursorValue { version: self.byte()?, bytes: self.bytes()?.to_vec() })
    }
}
