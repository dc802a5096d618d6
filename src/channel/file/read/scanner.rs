//! Reads a segment's records, and reads on past bytes that are none. It reports; its caller decides.

use std::ops::Range;
use std::sync::Arc;

use memchr::memmem::Finder;

use super::window::{ReadPolicy, Window};
use crate::channel::file::error::OpenError;
use crate::channel::file::format::frame::{
    MAX_PREFIX_BYTES, MIN_FRAME_BYTES, Prefix, STAMP_OFFSET, control_stamp,
};
use crate::channel::file::format::layout::{SegmentFile, SegmentKind};
use crate::channel::file::format::loss::LossCause;
use crate::channel::file::format::record::Record;
use crate::channel::file::format::witness::Witness;
use crate::event::{EventRef, Headers};
use crate::fs::{FileError, FileSystem, Open};

/// The numbers that a Put's 16-bit stamp tells apart.
const STAMP_RANGE: u64 = 1 << 16;

/// Something found at `offsets`.
#[derive(Debug)]
pub(crate) struct Item<'a> {
    pub offsets: Range<u64>,
    pub content: Content<'a>,
}

#[derive(Debug)]
pub(crate) enum Content<'a> {
    Put {
        seq: u64,
        event: EventRef<'a>,
    },
    /// `next_seq` is the number that the next Put gets.
    Record {
        next_seq: u64,
        record: Record,
    },
    /// No record: damage, a torn write, or the unused end of the segment. With the cause, should it be damage.
    Gap(LossCause),
}

/// The one way to open a segment for reading.
#[derive(Clone, Debug)]
pub(crate) struct Opener {
    pub fs: Arc<dyn FileSystem>,
    /// `Read` or `ReadDirect`.
    pub mode: Open,
    pub policy: ReadPolicy,
}

impl Opener {
    pub fn new(fs: &Arc<dyn FileSystem>, mode: Open, policy: ReadPolicy) -> Self {
        Self { fs: Arc::clone(fs), mode, policy }
    }

    /// A scanner at the segment's start.
    pub fn open(&self, segment: &SegmentFile) -> Result<Scanner, FileError> {
        let offset = if let SegmentKind::Tail { offset } = segment.kind { offset } else { 0 };
        let window = Window::open(&self.fs, segment.path(), self.mode, self.policy, offset)?;
        Ok(Scanner { window, salt: segment.salt, offset, next_seq: 0, unseen: u64::MAX, witness: None })
    }
}

#[derive(Debug)]
pub(crate) struct Scanner {
    pub window: Window,
    salt: u64,
    /// Where the next record or gap starts.
    pub offset: u64,
    /// No later Put has a lower number.
    next_seq: u64,
    /// How many Puts may have gone unseen since `next_seq` was known.
    unseen: u64,
    /// The latest one that it has stepped over.
    pub witness: Option<Witness>,
}

impl Scanner {
    /// The offset after the file's last byte.
    pub fn end(&self) -> u64 {
        self.window.end
    }

    /// Moves to a record's start, after which the next Put has the number `next_seq`.
    pub fn seek(&mut self, offset: u64, next_seq: u64) {
        // Whole segments may be missing before offset 0, so only a record there can tell the number.
        (self.offset, self.next_seq, self.unseen) =
            (offset, next_seq, if offset == 0 { u64::MAX } else { 0 });
    }

    /// The next record or gap that ends by `limit`.
    #[inline]
    pub fn next(&mut self, limit: u64) -> Result<Option<Item<'_>>, OpenError> {
        let (start, limit) = (self.offset, limit.min(self.end()));
        if start >= limit {
            return Ok(None);
        }
        let Some(prefix) = self.frame_at(start, limit)? else { return self.skip_gap(limit).map(Some) };
        self.offset = start + prefix.frame_bytes() as u64;
        let offsets = start..self.offset;
        // By itself, so that the common case does not copy an item with room for a whole record.
        if prefix.is_put {
            return self.put(start, prefix, limit).map(|content| Some(Item { offsets, content }));
        }
        let content = match self.record(start, prefix)? {
            Some((record, next_seq)) => Content::Record { next_seq, record },
            None => self.gap_from(start),
        };
        Ok(Some(Item { offsets, content }))
    }

    /// Steps over the intact Puts that are already read, and counts them: faster than `next` for checking alone.
    #[cfg(feature = "inspect")]
    pub fn skip_puts(&mut self, limit: u64) -> Result<u64, FileError> {
        let (mut bytes, mut count) = (self.window.bytes(self.offset, MAX_PREFIX_BYTES, limit)?, 0);
        while self.unseen == 0
            && let Some(prefix) = Prefix::parse(bytes, self.salt, self.offset)
            && let Some(payload) = bytes.get(prefix.prefix_bytes..prefix.frame_bytes())
            && prefix.is_put
            && prefix.stamp == self.next_seq as u16
            && prefix.matches(payload)
            && Headers::from_encoded(&payload[..prefix.header_bytes]).is_some()
        {
            bytes = &bytes[prefix.frame_bytes()..];
            self.offset += prefix.frame_bytes() as u64;
            self.next_seq += 1;
            count += 1;
        }
        Ok(count)
    }

    /// The next record other than Put, found by its stamp: much faster than reading all between.
    pub fn next_record(&mut self, limit: u64) -> Result<Option<(Range<u64>, u64, Record)>, OpenError> {
        let stamp = control_stamp(self.salt).to_le_bytes();
        let finder = Finder::new(&stamp);
        loop {
            let bytes = self.window.bytes(self.offset + STAMP_OFFSET, stamp.len(), limit)?;
            if bytes.len() < stamp.len() {
                return Ok(None);
            }
            let Some(found) = finder.find(bytes) else {
                self.offset += bytes.len() as u64 - 1;
                continue;
            };
            let start = self.offset + found as u64;
            self.offset = start + 1;
            if let Some(prefix) = self.frame_at(start, limit)?.filter(|prefix| !prefix.is_put)
                && let Some((record, next_seq)) = self.record(start, prefix)?
            {
                self.offset = start + prefix.frame_bytes() as u64;
                return Ok(Some((start..self.offset, next_seq, record)));
            }
        }
    }

    /// Where the frames that follow `offset` end, counting a last one whose prefix alone is intact.
    pub(crate) fn frames_end(&mut self, mut offset: u64) -> Result<u64, FileError> {
        let end = self.end();
        while let Some(prefix) = self.frame_at(offset, end)? {
            offset += prefix.frame_bytes() as u64;
        }
        let begun = Prefix::parse(self.window.bytes(offset, MAX_PREFIX_BYTES, end)?, self.salt, offset);
        Ok(begun.map_or(offset, |prefix| end.min(offset + prefix.frame_bytes() as u64)))
    }

    /// The prefix of the log's intact frame at `offset`, whose bytes the window then holds.
    #[inline]
    fn frame_at(&mut self, offset: u64, limit: u64) -> Result<Option<Prefix>, FileError> {
        let prefix = self.any_frame_at(offset, limit)?;
        if let Some(prefix) = prefix.filter(|prefix| !prefix.is_put)
            && let Some(witness) = Witness::decode(self.payload(offset, prefix))
        {
            self.witness = Some(witness).filter(|witness| witness.durable <= offset);
            return Ok(None);
        }
        Ok(prefix)
    }

    #[inline]
    fn any_frame_at(&mut self, offset: u64, limit: u64) -> Result<Option<Prefix>, FileError> {
        let bytes = self.window.bytes(offset, MAX_PREFIX_BYTES, limit)?;
        let Some(prefix) = Prefix::parse(bytes, self.salt, offset) else { return Ok(None) };
        if let Some(payload) = bytes.get(prefix.prefix_bytes..prefix.frame_bytes()) {
            return Ok(prefix.matches(payload).then_some(prefix));
        }
        if offset + prefix.frame_bytes() as u64 > limit.min(self.end()) {
            return Ok(None);
        }
        let bytes = self.window.bytes(offset, prefix.frame_bytes(), limit)?;
        let payload = bytes.get(prefix.prefix_bytes..prefix.frame_bytes());
        Ok(payload.is_some_and(|payload| prefix.matches(payload)).then_some(prefix))
    }

    #[inline]
    fn payload(&self, start: u64, prefix: Prefix) -> &[u8] {
        self.window.held(start + prefix.prefix_bytes as u64..start + prefix.frame_bytes() as u64)
    }

    #[inline]
    fn put(&mut self, start: u64, prefix: Prefix, limit: u64) -> Result<Content<'_>, OpenError> {
        let mut seq = self.next_seq + u64::from(prefix.stamp.wrapping_sub(self.next_seq as u16));
        if self.unseen >= STAMP_RANGE {
            let counted = self.count_back(prefix.stamp);
            self.window.forget();
            seq = seq.max(counted?);
            if self.frame_at(start, limit)?.is_none() {
                return Ok(self.gap_from(start));
            }
        }
        (self.next_seq, self.unseen) = (seq + 1, 0);
        let (headers, body) = self.payload(start, prefix).split_at(prefix.header_bytes);
        let event = Headers::from_encoded(headers).map(|headers| EventRef { headers, body });
        Ok(event.map_or_else(|| self.gap_from(start), |event| Content::Put { seq, event }))
    }

    fn record(&mut self, start: u64, prefix: Prefix) -> Result<Option<(Record, u64)>, OpenError> {
        let decoded = Record::decode(self.payload(start, prefix), start)
            .map_err(|feature| OpenError::Unsupported { path: self.window.path.clone(), feature })?;
        Ok(decoded.inspect(|(_, next_seq)| (self.next_seq, self.unseen) = (*next_seq, 0)))
    }

    /// Classifies the bytes from `start` that were just stepped over.
    #[cold]
    fn gap_from(&self, start: u64) -> Content<'static> {
        let is_unreadable = self.window.unreadable_in(start..self.offset).is_some();
        Content::Gap(if is_unreadable { LossCause::Unreadable } else { LossCause::Damage })
    }

    /// Steps to the next intact frame. It trusts no length on the way, so a bad one costs one record.
    #[cold]
    fn skip_gap(&mut self, limit: u64) -> Result<Item<'static>, OpenError> {
        let start = self.offset;
        self.offset = self.find_frame(start + 1, limit)?.map_or(limit, |(offset, _)| offset);
        self.unseen = self.unseen.saturating_add((self.offset - start) / MIN_FRAME_BYTES as u64);
        Ok(Item { offsets: start..self.offset, content: self.gap_from(start) })
    }

    fn find_frame(&mut self, mut offset: u64, limit: u64) -> Result<Option<(u64, Prefix)>, FileError> {
        loop {
            let bytes = self.window.bytes(offset, MAX_PREFIX_BYTES, limit)?;
            if bytes.len() < MIN_FRAME_BYTES {
                return Ok(None);
            }
            let whole_prefixes = bytes.len().saturating_sub(MAX_PREFIX_BYTES) + 1;
            let guarded = |at: &usize| Prefix::parse(&bytes[*at..], self.salt, offset + *at as u64).is_some();
            let Some(candidate) = (0..whole_prefixes).find(guarded) else {
                offset += whole_prefixes as u64;
                continue;
            };
            offset += candidate as u64;
            if let Some(prefix) = self.frame_at(offset, limit)? {
                return Ok(Some((offset, prefix)));
            }
            offset += 1;
        }
    }

    /// The number of the Put just read, counted back from the next record that states a whole number.
    /// 0 if there is none.
    #[cold]
    fn count_back(&mut self, mut stamp: u16) -> Result<u64, OpenError> {
        let (mut offset, mut distance) = (self.offset, 0);
        while let Some((start, prefix)) = self.find_frame(offset, self.end())? {
            if prefix.is_put {
                distance += u64::from(prefix.stamp.wrapping_sub(stamp));
                stamp = prefix.stamp;
            } else if let Some((_, next_seq)) = self.record(start, prefix)? {
                return Ok(
                    next_seq.saturating_sub(distance + u64::from((next_seq as u16).wrapping_sub(stamp)))
                );
            }
            offset = start + prefix.frame_bytes() as u64;
        }
        Ok(0)
    }
}
