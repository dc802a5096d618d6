//! The cursor that describes a write before it is made, and what recovery concludes from it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Result;
use super::record::Record;
use super::store::Store;
use crate::api::{Cursor, CursorUpdate};
use crate::codec::Decoder;

/// Version 1: as varints `start`, the two ends of `part`, `earlier_sum` and `is_last_part`; then each sum
/// in four bytes, least significant first.
const VERSION: u8 = 1;
/// Precedes the key of the file's own cursor. No file's name has a slash.
const KEY_PREFIX: &str = "intent/";
/// A crash leaves each sector whole, zeroed or absent. HDFS, too, stores data in units of this size.
const SECTOR_BYTES: u64 = 512;
/// A longer write is made in parts, so that an intent's sums take 32 KiB at most.
pub(super) const PART_BYTES: usize = 4 << 20;

/// The bytes that a sink is about to add to a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Intent {
    /// Where the write begins.
    start: u64,
    /// The part that is written next. What lies between `start` and it is synced.
    part: Range<u64>,
    /// The CRC-32 of those synced bytes.
    earlier_sum: u32,
    is_last_part: bool,
    /// The CRC-32 of the part's share of each sector.
    sums: Vec<u32>,
    /// Whether the write's events are known to be queued again. If not, it is only cut when it is torn.
    is_queued: bool,
}

/// What follows a file's committed length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Tail {
    /// The rest of the intended write.
    Whole,
    /// Some of it, and nothing else.
    Torn,
    /// Something else, at least in part.
    Unknown,
}

/// Splits a range of a file where sectors end, and counts from the range's start.
fn sectors(range: &Range<u64>) -> impl Iterator<Item = Range<usize>> {
    let Range { start, end } = *range;
    (start / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES)).map(move |sector| {
        let first = sector * SECTOR_BYTES;
        (first.max(start) - start) as usize..(first.saturating_add(SECTOR_BYTES).min(end) - start) as usize
    })
}

impl Intent {
    /// Describes `part` of the `bytes` that are to follow `start`.
    pub fn new(start: u64, bytes: &[u8], part: Range<usize>) -> Self {
        let in_file = start + part.start as u64..start + part.end as u64;
        Self {
            start,
            earlier_sum: crc32fast::hash(&bytes[..part.start]),
            is_last_part: part.end == bytes.len(),
            sums: sectors(&in_file).map(|sector| crc32fast::hash(&bytes[part.start..][sector])).collect(),
            part: in_file,
            is_queued: true,
        }
    }

    /// Stores it for the file whose own cursor has the key `file`.
    pub fn to_cursor(&self, file: &str) -> CursorUpdate {
        CursorUpdate::encode(format!("{KEY_PREFIX}{file}"), VERSION, |out| {
            out.number(self.start).number(self.part.start).number(self.part.end);
            out.number(self.earlier_sum).flag(self.is_last_part);
            self.sums.iter().fold(out, |out, sum| out.raw(&sum.to_le_bytes()))
        })
    }

    pub fn deletion(file: &str) -> CursorUpdate {
        CursorUpdate::delete(format!("{KEY_PREFIX}{file}"))
    }

    /// Takes the intents out of `cursors`, by their files' keys. One that damage may have made stale is left out.
    pub fn extract(cursors: &mut Vec<Cursor>, is_queued: bool) -> Result<BTreeMap<String, Self>> {
        let mut intents = BTreeMap::new();
        for cursor in cursors.extract_if(.., |cursor| cursor.key.starts_with(KEY_PREFIX)) {
            let intent =
                cursor.decode(|version, fields| Self::decode(fields).filter(|_| version == VERSION))?;
            let file = cursor.key[KEY_PREFIX.len()..].to_owned();
            intents.extend((!cursor.suspect).then_some((file, Self { is_queued, ..intent })));
        }
        Ok(intents)
    }

    fn decode(fields: &mut Decoder<'_>) -> Option<Self> {
        let (start, part) = (fields.number()?, fields.number::<u64>()?..fields.number()?);
        let (earlier_sum, is_last_part, sums) = (fields.number()?, fields.flag()?, fields.rest());
        let is_sound = start <= part.start
            && part.end.checked_sub(part.start)? <= PART_BYTES as u64
            && sums.len() == sectors(&part).count() * 4;
        let sums = sums.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        is_sound.then_some(Self { start, part, earlier_sum, is_last_part, sums, is_queued: true })
    }

    /// Compares the `tail` of a file with what was to be written there.
    fn compare<E>(
        &self,
        tail: Range<u64>,
        mut read: impl FnMut(&mut [u8], u64) -> Result<(), E>,
    ) -> Result<Tail, E> {
        if tail.start < self.start || !(self.part.start..=self.part.end).contains(&tail.end) {
            return Ok(Tail::Unknown);
        }
        let (mut found, mut earlier) = (Vec::new(), crc32fast::Hasher::new());
        for offset in (self.start..self.part.start).step_by(PART_BYTES) {
            found.resize((self.part.start - offset).min(PART_BYTES as u64) as usize, 0);
            read(&mut found, offset)?;
            earlier.update(&found);
        }
        if earlier.finalize() != self.earlier_sum {
            return Ok(Tail::Unknown);
        }
        found.resize((tail.end - self.part.start) as usize, 0);
        read(&mut found, self.part.start)?;
        let committed = tail.start.saturating_sub(self.part.start) as usize;
        let mut is_whole = self.is_last_part;
        for (sector, sum) in sectors(&self.part).zip(&self.sums) {
            if found.get(sector.clone()).is_none_or(|bytes| crc32fast::hash(bytes) != *sum) {
                is_whole = false;
                let mut uncommitted = found.iter().take(sector.end).skip(sector.start.max(committed));
                if uncommitted.any(|byte| *byte != 0) {
                    return Ok(Tail::Unknown);
                }
            }
        }
        Ok(if is_whole { Tail::Whole } else { Tail::Torn })
    }
}

/// Decides how much of a file stays after a crash or a failure, and logs why: its committed bytes, or its
/// whole `length`.
pub(super) fn length_to_keep(
    store: &dyn Store,
    record: &Record,
    length: u64,
    intent: Option<&Intent>,
) -> Result<u64> {
    let (name, committed) = (record.url(), record.length);
    if length <= committed {
        return Ok(length);
    }
    let read = |buffer: &mut [u8], offset| store.read(&record.path, buffer, offset);
    let tail = intent.map_or(Ok(Tail::Unknown), |intent| intent.compare(committed..length, read))?;
    let (excess, is_queued) = (length - committed, intent.is_some_and(|intent| intent.is_queued));
    let cause = match (tail, is_queued) {
        (Tail::Whole | Tail::Torn, true) => "belong to events that are back in the channel",
        (Tail::Torn, false) => "are a torn write",
        (Tail::Whole, false) | (Tail::Unknown, _) => {
            log::warn!(
                "{name} keeps the {excess} bytes after byte {committed}, since nothing shows that the channel \
                 still has their events: it is an old copy, was damaged or lost its memory, or another program \
                 wrote to the file; some events may be written twice"
            );
            return Ok(length);
        }
    };
    log::warn!("cutting {name} back to {committed} bytes, since the last {excess} {cause}");
    Ok(committed)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn compare(intent: &Intent, committed: usize, file: &[u8]) -> Tail {
        let read = |buffer: &mut [u8], offset: u64| {
            buffer.copy_from_slice(&file[offset as usize..][..buffer.len()]);
            Ok::<(), ()>(())
        };
        intent.compare(committed as u64..file.len() as u64, read).unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_tear_is_recognised_and_no_addition_passes_for_one(seed: u64) {
            let mut random = fastrand::Rng::with_seed(seed);
            let whole: Vec<u8> = (0..random.usize(2..4000)).map(|_| random.u8(b'a'..=b'z')).collect();
            let start = random.usize(..whole.len());
            let synced = random.usize(start..whole.len());
            let intent = Intent::new(start as u64, &whole[start..], synced - start..whole.len() - start);
            let stored = intent.to_cursor("file").value.unwrap().bytes;
            prop_assert_eq!(Intent::decode(&mut Decoder(&stored)), Some(intent.clone()));
            prop_assert_eq!(compare(&intent, random.usize(start..whole.len()), &whole), Tail::Whole);

            let mut torn = whole.clone();
            for sector in (0..whole.len()).step_by(512).filter(|_| random.bool()) {
                torn.iter_mut().take(sector + 512).skip(sector.max(synced)).for_each(|byte| *byte = 0);
            }
            torn.truncate((random.usize(..9) * 512).max(synced));
            let expected = if torn == whole { Tail::Whole } else { Tail::Torn };
            prop_assert_eq!(compare(&intent, start, &torn), expected);

            torn.extend((0..random.usize(1..1500)).map(|_| b'#'));
            prop_assert_eq!(compare(&intent, start, &torn), Tail::Unknown);
        }

        #[test]
        fn no_cursor_makes_decoding_panic(numbers in proptest::collection::vec(prop_oneof![0..9u64, Just(u64::MAX)], 0..12)) {
            let mut bytes = Vec::new();
            numbers.into_iter().for_each(|number| crate::varint::put(&mut bytes, number));
            prop_assert!(Intent::decode(&mut Decoder(&bytes)).is_none_or(|intent| intent.sums.len() <= 1));
        }
    }
}
