//! The fields that records and snapshots are made of. Reading never panics, whatever the bytes.

use std::time::{Duration, SystemTime};

use byteorder::{LittleEndian, ReadBytesExt};

use super::loss::{Loss, LossCause};
use super::queue::{Point, Span};
use crate::api::CursorValue;
use crate::varint;

/// The most bytes that a span or a loss takes.
pub(crate) const MAX_SPAN_BYTES: usize = 72;

/// Stored numbers stay below this, so that sums of a few cannot overflow.
const NUMBER_LIMIT: u64 = 1 << 61;

const CAUSES: [LossCause; 4] =
    [LossCause::Damage, LossCause::Unreadable, LossCause::Missing, LossCause::DiscardedTail];

/// The bytes that these spans take.
pub(crate) fn span_bytes<'a>(spans: impl Iterator<Item = &'a Span>) -> usize {
    let mut bytes = Vec::new();
    let measure = |span| {
        bytes.clear();
        Encoder(&mut bytes).span(span).0.len()
    };
    spans.map(measure).sum()
}

pub(crate) struct Encoder<'a>(pub &'a mut Vec<u8>);

impl Encoder<'_> {
    pub fn byte(&mut self, byte: u8) -> &mut Self {
        self.0.push(byte);
        self
    }

    pub fn number(&mut self, number: u64) -> &mut Self {
        varint::put(self.0, number);
        self
    }

    pub fn fixed(&mut self, number: u64) -> &mut Self {
        self.0.extend(number.to_le_bytes());
        self
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        varint::put_bytes(self.0, bytes);
        self
    }

    pub fn time(&mut self, time: SystemTime) -> &mut Self {
        self.number(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64)
    }

    pub fn point(&mut self, point: Point) -> &mut Self {
        self.number(point.seq).number(point.volume).number(point.segment).number(point.offset)
    }

    pub fn span(&mut self, span: &Span) -> &mut Self {
        self.point(span.start).number(span.events()).number(span.bytes());
        self.number(span.end.segment.saturating_sub(span.start.segment)).number(span.end.offset)
    }

    pub fn loss(&mut self, loss: &Loss) -> &mut Self {
        let cause = CAUSES.iter().take_while(|cause| **cause != loss.cause).count();
        self.byte(cause as u8).time(loss.time).number(*loss.segments.start()).number(*loss.segments.end());
        self.number(loss.offset).number(loss.events.start).number(loss.events.end - loss.events.start)
    }

    pub fn cursor_value(&mut self, value: &CursorValue) -> &mut Self {
        self.byte(value.version).bytes(&value.bytes)
    }

    pub fn list<T>(
        &mut self,
        items: impl ExactSizeIterator<Item = T>,
        mut encode: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        self.number(items.len() as u64);
        for item in items {
            encode(self, item);
        }
        self
    }
}

pub(crate) struct Decoder<'a>(pub &'a [u8]);

impl<'a> Decoder<'a> {
    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn flag(&mut self) -> Option<bool> {
        Some(self.byte()? != 0)
    }

    pub fn number(&mut self) -> Option<u64> {
        varint::take(&mut self.0).filter(|number| *number < NUMBER_LIMIT)
    }

    pub fn fixed(&mut self) -> Option<u64> {
        self.0.read_u64::<LittleEndian>().ok()
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        varint::take_bytes(&mut self.0)
    }

    pub fn string(&mut self) -> Option<String> {
        varint::take_str(&mut self.0).map(str::to_owned)
    }

    pub fn time(&mut self) -> Option<SystemTime> {
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(self.number()?))
    }

    pub fn point(&mut self) -> Option<Point> {
        Some(Point {
            seq: self.number()?,
            volume: self.number()?,
            segment: self.number()?,
            offset: self.number()?,
        })
    }

    pub fn span(&mut self) -> Option<Span> {
        let start = self.point()?;
        let more = self.point()?;
        let (seq, volume, segment) =
            (start.seq + more.seq, start.volume + more.volume, start.segment + more.segment);
        Some(Span { start, end: Point { seq, volume, segment, offset: more.offset } })
    }

    pub fn loss(&mut self) -> Option<Loss> {
        // A later version may tell more kinds of damage apart.
        let (cause, time) =
            (*CAUSES.get(usize::from(self.byte()?)).unwrap_or(&LossCause::Damage), self.time()?);
        let (segments, offset, first) = (self.number()?..=self.number()?, self.number()?, self.number()?);
        Some(Loss { time, cause, segments, offset, events: first..first + self.number()? })
    }

    pub fn cursor_value(&mut self) -> Option<CursorValue> {
        Some(CursorValue { version: self.byte()?, bytes: self.bytes()?.to_vec() })
    }

    /// Allocates only for the items that are really there, whatever the count claims.
    pub fn list<T>(&mut self, mut decode: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.number()?).map(|_| decode(self)).collect()
    }
}
