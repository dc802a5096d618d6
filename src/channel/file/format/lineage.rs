//! A log's line of descent. Each open of the channel begins an incarnation, whose segments show it in their salts.

use std::time::{Duration, SystemTime};

use super::cipher::KeyName;
use super::frame::scramble;
use super::layout::{SegmentFile, Segments};
use crate::codec::{Decoder, Encoder};

/// This many of the latest incarnations are remembered even once their segments are gone.
const RECENT: usize = 8;
/// The most bytes that an incarnation takes, apart from its key's name.
const INCARNATION_BYTES: usize = 64;

/// A segment's number, and an offset in it.
pub(crate) type Place = (u64, u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Incarnation {
    /// All that version 1 wrote counts as one incarnation, whose id is the channel's and whose first segment is 0.
    pub id: u64,
    /// Later than its ancestors', whatever the clock said.
    pub opened: SystemTime,
    pub first_segment: u64,
    pub first_seq: u64,
    /// Where its last whole transaction ended when the next one began.
    pub end: Option<Place>,
    /// That of its last segment's file, when that was found to have no events past `end`. It saves reading it again.
    pub fingerprint: u32,
    /// The key that it encrypts with.
    pub key: Option<KeyName>,
}

impl Incarnation {
    pub fn new(id: u64, first_segment: u64, first_seq: u64) -> Self {
        let opened = SystemTime::UNIX_EPOCH;
        Self { id, opened, first_segment, first_seq, end: None, fingerprint: 0, key: None }
    }

    pub fn is_version_1(&self) -> bool {
        self.first_segment == 0
    }
}

/// Incarnations, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Lineage {
    all: Vec<Incarnation>,
    /// An upper bound for their size in a snapshot, which every commit asks for.
    pub bytes: usize,
}

impl Lineage {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Incarnation> {
        self.all.iter()
    }

    pub fn latest(&self) -> Option<&Incarnation> {
        self.all.last()
    }

    /// Whether a snapshot with this lineage is of version 1, which names no incarnation.
    pub fn is_version_1(&self) -> bool {
        self.all.is_empty()
    }

    /// The one that put the event, if that is still queued.
    pub fn of_event(&self, seq: u64) -> Option<&Incarnation> {
        self.all[..self.all.partition_point(|it| it.first_seq <= seq)].last()
    }

    /// The last one that began at or before this segment.
    pub fn at_segment(&self, number: u64) -> Option<&Incarnation> {
        self.up_to(number).last()
    }

    /// The one that made the segment with this number and salt.
    pub fn of_segment(&self, number: u64, salt: u64) -> Option<&Incarnation> {
        let earlier = self.up_to(number);
        let tagged = tag(number, salt).and_then(|tag| earlier.iter().rfind(|it| (it.id >> 32) as u32 == tag));
        // The salts of version 1 show nothing.
        let has_number = |it: &&Incarnation| it.is_version_1() && it.end.is_none_or(|end| number <= end.0);
        tagged.or(earlier.first().filter(has_number))
    }

    fn up_to(&self, segment: u64) -> &[Incarnation] {
        &self.all[..self.all.partition_point(|it| it.first_segment <= segment)]
    }

    pub fn set_fingerprint(&mut self, id: u64, fingerprint: u32) {
        self.all.iter_mut().filter(|it| it.id == id).for_each(|it| it.fingerprint = fingerprint);
    }

    pub fn is_encrypted(&self, file: &SegmentFile) -> bool {
        self.of_segment(file.number, file.salt).is_some_and(|it| it.key.is_some())
    }

    /// Ends the latest incarnation, which is version 1 if there is none.
    pub fn close(&mut self, channel_id: u64, end: Place) {
        if self.all.is_empty() {
            self.all.push(Incarnation::new(channel_id, 0, 0));
        }
        self.all.iter_mut().for_each(|it| _ = it.end.get_or_insert(end));
    }

    /// Forgets the old incarnations that have none of `segments`, and no events that are still wanted.
    pub fn forget_unused(&mut self, segments: &Segments, is_wanted: impl Fn(u64, u64) -> bool) {
        let old = self.all.len().saturating_sub(RECENT);
        let needed = Vec::from_iter(self.all.windows(2).take(old).map(|pair| {
            segments.range(pair[0].first_segment..).next().is_some_and(|(it, _)| *it < pair[1].first_segment)
                || is_wanted(pair[0].first_seq, pair[1].first_seq)
        }));
        let mut needed = needed.into_iter();
        self.all.retain(|_| needed.next().unwrap_or(true));
    }

    pub fn begin(&mut self, mut next: Incarnation) {
        let after_parent = self.latest().and_then(|it| it.opened.checked_add(Duration::from_millis(1)));
        next.opened = next.opened.max(after_parent.unwrap_or(next.opened));
        self.all.push(next);
        *self = Self::new(std::mem::take(&mut self.all));
    }

    fn new(all: Vec<Incarnation>) -> Self {
        let bytes = |it: &Incarnation| INCARNATION_BYTES + it.key.as_ref().map_or(0, |key| key.name.len());
        // With room for those that restarts add, which a full disk cannot refuse. They put nothing.
        let idle = all.windows(2).rev().take(RECENT).filter(|pair| pair[0].first_seq == pair[1].first_seq);
        let room = (RECENT + 1 - idle.count()) * INCARNATION_BYTES;
        Self { bytes: all.iter().map(bytes).sum::<usize>() + room, all }
    }

    pub(super) fn encode<'o, 'b>(&self, out: &'o mut Encoder<'b>) -> &'o mut Encoder<'b> {
        out.list(self.all.iter(), |out, it| {
            out.fixed(it.id).time(it.opened).number(it.first_segment).number(it.first_seq);
            out.list(it.end.iter(), |out, (segment, offset)| out.number(*segment).number(*offset));
            out.number(it.fingerprint);
            out.list(it.key.iter(), |out, key| out.number(key.id).bytes(&key.name))
        })
    }

    pub(super) fn decode(fields: &mut Decoder<'_>) -> Option<Self> {
        let all = fields.list(|fields| {
            Some(Incarnation {
                id: fields.fixed()?,
                opened: fields.time()?,
                first_segment: fields.bounded()?,
                first_seq: fields.bounded()?,
                end: fields.list(|fields| Some((fields.bounded()?, fields.bounded()?)))?.pop(),
                fingerprint: fields.number()?,
                key: fields
                    .list(|fields| Some(KeyName { id: fields.number()?, name: fields.string()? }))?
                    .pop(),
            })
        })?;
        all.is_sorted_by(|a, b| a.first_segment < b.first_segment && a.first_seq <= b.first_seq)
            .then(|| Self::new(all))
    }
}

/// A salt for a segment: 32 bits that name the incarnation, 16 that mark the salt as such, and 16 of `random`.
pub(crate) fn salt(incarnation: u64, number: u64, random: u64) -> u64 {
    let unmarked = (incarnation ^ scramble(number)) >> 32 << 32 | random & 0xffff;
    unmarked | scramble(unmarked) & MARK
}

const MARK: u64 = 0xffff_0000;

/// The high half of the id of the incarnation that drew the salt. `None` for nearly all salts of version 1.
pub(crate) fn tag(number: u64, salt: u64) -> Option<u32> {
    (salt & MARK == scramble(salt & !MARK) & MARK).then_some(((salt ^ scramble(number)) >> 32) as u32)
}
