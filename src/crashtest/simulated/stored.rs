//! Finds the intact frames of a stored segment, to tell what a harm has touched. It is written from `docs/format.md`,
//! and shares only decryption with the channel.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::anatomy::{Anatomy, FIXED_BYTES, SLOT_CONTENT_AT, WITNESS_AT};
use crate::channel::file::{Decryptor, StoredEvent};
use crate::crashtest::subject;
use crate::crashtest::test_value::TestValue;
use crate::fs::BLOCK_BYTES;
use crate::fs::sim::SimDisk;
use crate::{EventRef, Headers, varint};

const KEY_ID_BYTES: usize = 4;
/// The most that lies between two frames of an intact log.
const FILLER_BYTES: usize = 19;

/// What a frame says, as far as harm to it matters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Content {
    Put(TestValue),
    Snapshot,
    /// With the numbers of its events.
    Take(Vec<Range<u64>>),
    Cursor,
    Loss,
    /// A Commit or a Mark, with the offset that it calls synced.
    Proof(usize),
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Frame {
    pub offsets: Range<usize>,
    pub content: Content,
}

/// A segment, as far as it is intact.
#[derive(Clone, Debug, Default)]
pub(super) struct Segment {
    pub number: u64,
    pub bytes: Vec<u8>,
    /// In the order of the log.
    pub frames: Vec<Frame>,
    /// The events that are whole in a slot which fails its check, and nowhere else. The channel may use those.
    pub in_torn_slots: Vec<TestValue>,
    /// The nonce of each encrypted event, and the tag that it led to.
    pub nonces: Vec<(u128, u128)>,
    /// Where its slots are, if one of them is intact.
    pub slots: Option<[usize; 2]>,
    /// How many bytes from its start have parity.
    pub covered: usize,
    /// The same by the second index, which is written last.
    pub healable: usize,
    /// The blocks that are in their places, though a slot has this many of their first bytes too. It may be reused at any time.
    placed: Vec<(usize, usize)>,
    /// The same for the blocks that the slots stand in for.
    open: Vec<(usize, usize)>,
    /// The highest offset that a witness calls synced.
    pub witnessed: usize,
    /// The same for an index, which cannot tell the events' numbers.
    indexed: usize,
}

/// The name of a segment's file, less its endings.
pub(super) fn stem(path: &Path) -> Option<&str> {
    let (stem, _) = path.file_name()?.to_str()?.split_once('.')?;
    stem.starts_with('0').then_some(stem)
}

/// Whether the file is, or will be, part of the log.
pub(super) fn is_in_log(path: &Path) -> bool {
    let has_ending = path.extension().is_some_and(|it| it == "wal" || it == "damaged");
    path.starts_with("/channel") && stem(path).is_some() && has_ending
}

/// The log's files, by their paths.
pub(super) type Segments = BTreeMap<PathBuf, Arc<Segment>>;

/// Reads the log's files, apart from those that are `known` and have not changed.
pub(super) fn segments(disk: &SimDisk, known: &Segments) -> Segments {
    let read = |path: PathBuf| {
        let bytes = disk.read(&path).ok()?;
        let segment = match known.iter().find(|(other, _)| stem(other) == stem(&path)) {
            Some((_, known)) if known.bytes == bytes => Arc::clone(known),
            Some((_, known)) => Arc::new(known.changed_to(&path, bytes)?),
            None => Arc::new(Segment::of(&path, bytes)?),
        };
        Some((path, segment))
    };
    disk.files().into_iter().filter(|path| is_in_log(path)).filter_map(read).collect()
}

/// Whether the segment has parity, and no first frame.
pub(super) fn lacks_start(path: &Path, bytes: &[u8]) -> bool {
    number_and_salt(path).is_some_and(|(_, salt)| frame_at(bytes, 0, salt).is_none())
        && Segment::of(path, bytes.to_vec()).is_some_and(|it| it.covered > 0)
}

fn number_and_salt(path: &Path) -> Option<(u64, u64)> {
    let (number, rest) = stem(path)?.split_once('-')?;
    Some((number.parse().ok()?, u64::from_str_radix(rest.split_once('-')?.1, 16).ok()?))
}

impl Segment {
    /// `None` if the name is no segment's.
    pub fn of(path: &Path, bytes: Vec<u8>) -> Option<Self> {
        Self::default().changed_to(path, bytes)
    }

    /// What is left once the file holds these bytes.
    pub fn changed_to(&self, path: &Path, bytes: Vec<u8>) -> Option<Self> {
        let (number, salt) = number_and_salt(path)?;
        let (mut segment, mut log) = (Self { number, ..Self::default() }, bytes.clone());
        segment.placed.clone_from(&self.placed);
        let torn_slots = match bytes.len() >= 5 * BLOCK_BYTES {
            true => segment.read_trailer(&bytes, salt ^ u64::from_le_bytes(*b"trailer."), &mut log),
            false => Vec::new(),
        };
        let (mut at, mut decryptor) = (0, Decryptor::new(subject::keys()));
        log.truncate(segment.slots.map_or(log.len(), |slots| slots[0]));
        // The low bits of a frame's word are never both zero.
        while let Some(skipped) =
            log.get(at + FIXED_BYTES..).and_then(|it| it.iter().position(|byte| byte & 3 != 0))
        {
            at += skipped;
            let Some((header_bytes, payload, end)) = frame_at(&log, at, salt) else {
                at += 1;
                continue;
            };
            segment
                .nonces
                .extend((header_bytes == Some(usize::MAX)).then(|| nonce_and_tag(payload)).flatten());
            let content = match header_bytes {
                Some(header_bytes) => put(header_bytes, payload, &mut decryptor),
                None => record(payload, at),
            };
            segment.frames.push(Frame { offsets: at..end, content: content.unwrap_or(Content::Other) });
            at = end;
        }
        for (start, contents) in torn_slots {
            let mut log = log[..start.min(log.len())].to_vec();
            log.extend(contents);
            let last_end = segment.frames.iter().map(|it| it.offsets.end).filter(|end| *end <= start).max();
            let is_new = |at: &usize| segment.frames.binary_search_by_key(at, |it| it.offsets.start).is_err();
            for at in (last_end.unwrap_or(start)..log.len()).filter(is_new) {
                if let Some((Some(header_bytes), payload, _)) = frame_at(&log, at, salt)
                    && let Some(Content::Put(event)) = put(header_bytes, payload, &mut decryptor)
                {
                    segment.in_torn_slots.push(event);
                }
            }
        }
        Some(Self { bytes, ..segment })
    }

    /// Lays the slots over `log`. Returns the offsets and contents of those that fail their checks.
    fn read_trailer<'f>(&mut self, file: &'f [u8], salt: u64, log: &mut [u8]) -> Vec<(usize, &'f [u8])> {
        let (Anatomy { slots, indexes, .. }, mut torn) = (Anatomy::of(file), Vec::new());
        let payload = |at| frame_at(file, at, salt).map(|(_, payload, _)| payload);
        for slot in slots {
            if let Some(([block, len], crc)) =
                payload(slot).or(payload(slot + WITNESS_AT / 2)).and_then(numbers)
            {
                let contents = &file[slot + SLOT_CONTENT_AT..][..len];
                if file[block * BLOCK_BYTES..].starts_with(contents) {
                    self.placed.push((block, len));
                } else if crc != crc32fast::hash(contents).to_le_bytes() {
                    torn.push((block * BLOCK_BYTES, contents));
                } else if !self.placed.contains(&(block, len)) {
                    log[block * BLOCK_BYTES..][..len].copy_from_slice(contents);
                    self.open.push((block, len));
                }
                self.slots = Some(slots);
            }
            if let Some(([_, offset], _)) = payload(slot + WITNESS_AT).and_then(numbers) {
                self.witnessed = self.witnessed.max(offset);
            }
        }
        if let Some(([_, crc_bytes], _)) = payload(indexes[1]).and_then(numbers) {
            self.healable = crc_bytes / 4 * BLOCK_BYTES;
        }
        if let Some(([is_final, crc_bytes], _)) = indexes.into_iter().find_map(payload).and_then(numbers) {
            self.covered = crc_bytes / 4 * BLOCK_BYTES;
            self.indexed = if is_final == 0 { self.covered } else { 0 };
        }
        torn
    }

    /// A lost write may have left old blocks in the slots, which a running channel never looks for there.
    pub fn with_stale_slots(&self) -> Self {
        Self { placed: [&self.placed[..], &self.open].concat(), ..self.clone() }
    }

    pub fn has_snapshot(&self) -> bool {
        self.frames.iter().any(|frame| frame.content == Content::Snapshot)
    }

    /// The highest offset that anything in it calls synced.
    pub fn mark(&self) -> usize {
        let proof = |frame: &Frame| if let Content::Proof(offset) = frame.content { offset } else { 0 };
        self.frames.iter().map(proof).fold(self.witnessed.max(self.indexed), usize::max)
    }

    pub fn has(&self, frame: &Frame) -> bool {
        self.frames.binary_search_by_key(&frame.offsets.start, |it| it.offsets.start).is_ok()
    }

    /// Where the first gap before a frame starts that ends above `mark`.
    pub fn first_gap_above(&self, mark: usize) -> Option<usize> {
        let ends = [0].into_iter().chain(self.frames.iter().map(|frame| frame.offsets.end));
        let mut gaps = ends.zip(&self.frames).map(|(end, next)| end..next.offsets.start);
        gaps.find(|it| it.len() > FILLER_BYTES && it.end > mark).map(|it| it.start)
    }

    /// Those that a Commit follows. Unless the next segment is there, a gap in the last writes makes them a torn tail.
    pub fn events(&self, has_successor: bool) -> impl Iterator<Item = TestValue> {
        let tear = self.first_gap_above(self.mark()).filter(|_| !has_successor).unwrap_or(usize::MAX);
        let is_commit =
            |frame: &Frame| matches!(frame.content, Content::Proof(_)) && frame.offsets.end <= tear;
        let end = self.frames.iter().rposition(is_commit);
        self.frames[..end.unwrap_or(0)].iter().filter_map(Frame::event)
    }
}

impl Frame {
    pub fn event(&self) -> Option<TestValue> {
        if let Content::Put(event) = self.content { Some(event) } else { None }
    }
}

/// The intact frame that starts here: for a Put its bytes of headers, `usize::MAX` if it is encrypted; its payload; its end.
fn frame_at(file: &[u8], at: usize, salt: u64) -> Option<(Option<usize>, &[u8], usize)> {
    let (fixed, mut rest) = file.get(at..)?.split_first_chunk::<FIXED_BYTES>()?;
    let (fixed, word) = (u64::from_le_bytes(*fixed), varint::take(&mut rest).filter(|word| word & 3 != 0)?);
    let header_bytes = if word & 3 == 2 { varint::take(&mut rest)? } else { 0 };
    let place = scramble(salt ^ at as u64 ^ header_bytes.rotate_left(40));
    let mix = scramble(place ^ word.rotate_left(16) ^ fixed >> 48);
    let payload =
        rest.get(..usize::try_from(word >> 2).ok()?).filter(|_| (fixed >> 32) as u16 == mix as u16)?;
    let header_bytes = match (word & 3, header_bytes) {
        (3, _) => None,
        (2, 0) => Some(usize::MAX),
        _ => Some(header_bytes as usize),
    };
    let is_intact = fixed as u32 == crc32fast::hash(payload) ^ (mix >> 32) as u32;
    is_intact.then_some((header_bytes, payload, file.len() - rest.len() + payload.len()))
}

fn scramble(mut x: u64) -> u64 {
    x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

fn put(header_bytes: usize, payload: &[u8], decryptor: &mut Decryptor) -> Option<Content> {
    let event = match payload.split_at_checked(header_bytes) {
        Some((headers, body)) => EventRef { headers: Headers::from_encoded(headers)?, body },
        None => decryptor.event(StoredEvent::Encrypted(payload)).ok()?,
    };
    TestValue::of_event(event).ok().map(Content::Put)
}

fn nonce_and_tag(message: &[u8]) -> Option<(u128, u128)> {
    let (nonce, tag) = (message.get(KEY_ID_BYTES..)?.first_chunk()?, message.last_chunk()?);
    Some((u128::from_le_bytes(*nonce), u128::from_le_bytes(*tag)))
}

fn record(payload: &[u8], at: usize) -> Option<Content> {
    let (kind, rest) = payload.split_first()?;
    let ([_next_sequence], rest) = numbers(rest)?;
    Some(match kind {
        1 => Content::Snapshot,
        2 => {
            let ([count], mut rest) = numbers(rest)?;
            let span = |_| {
                let (first, events);
                ([first, _, _, _, events, _, _, _], rest) = numbers(rest)?;
                Some(first as u64..(first + events) as u64)
            };
            Content::Take((0..count).map(span).collect::<Option<_>>()?)
        }
        3 | 10 => Content::Cursor,
        4 => Content::Proof(at.checked_sub(numbers::<3>(rest)?.0[2])?),
        6 => Content::Proof(at.checked_sub(numbers::<1>(rest)?.0[0])?),
        8 => Content::Loss,
        // The witness of version 1.
        9 => Content::Proof(numbers::<1>(rest)?.0[0]),
        _ => Content::Other,
    })
}

/// The first numbers, and the bytes after them.
fn numbers<const N: usize>(mut bytes: &[u8]) -> Option<([usize; N], &[u8])> {
    let mut numbers = [0; N];
    for number in &mut numbers {
        *number = varint::take(&mut bytes)? as usize;
    }
    Some((numbers, bytes))
}
