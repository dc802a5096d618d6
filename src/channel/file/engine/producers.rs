//! The ids that producers have put. Each producer has a cursor, which commits with its puts.
//!
//! The table errs one way only: an id that it forgets lets a duplicate in, and costs no event.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use crate::api::{CursorUpdate, Limit, ProducerIds, PutOutcome};
use crate::channel::file::format::fields::seconds;
use crate::channel::file::format::record::Record;
use crate::channel::file::format::state::{PRODUCER_KEY as KEY, PRODUCER_PREFIX, State};
use crate::codec::Decoder;
use crate::varint;

/// With these limits the table stays under 24 MiB, which leaves other owners at least 8 MiB of cursors.
const MAX_PRODUCERS: usize = 32_768;
/// For one producer's ranges, which mostly take 2 to 5 bytes each.
const MAX_RANGE_BYTES: usize = 512;
const MAX_NAME_BYTES: u64 = 128;
/// A producer that has put nothing for this long is forgotten.
const EXPIRY: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// It holds the channel's next sequence number, the time in seconds and its [`damage_mark`], as of the producer's last put.
/// Then come the ranges of ids, each as its distance from the one before and its length, and the ids' checksum.
const VERSION: u8 = 1;

pub(crate) fn check_name(ids: &ProducerIds) -> Result<(), Limit> {
    let bytes = ids.producer().len() as u64;
    Limit::check("bytes in a producer's name", bytes, MAX_NAME_BYTES, "choose a shorter one")
}

/// The records that remember these ids, or why they may not be put. `arrival` orders the puts.
pub(crate) fn admit(
    state: &State,
    ids: &ProducerIds,
    arrival: u64,
    time: SystemTime,
) -> Result<Vec<Record>, PutOutcome> {
    let name = ids.producer();
    let stored = stored_ids(state, name);
    let is_new = stored.is_none();
    let known = stored.unwrap_or_else(|| ProducerIds::new(name, 0..0));
    let new = ids.without(&known);
    if new != *ids {
        return Err(if new.ranges().is_empty() {
            PutOutcome::Duplicate
        } else {
            PutOutcome::Overlap { new }
        });
    }
    let all = ProducerIds::from_ranges(name, known.ranges().iter().chain(ids.ranges()).cloned());
    let (highest, mut end) = (highest_that_fit(all.ranges()), 0);
    let (owner, damage) = (format!("{PRODUCER_PREFIX}{name}"), damage_mark(state));
    let update = CursorUpdate::encode(KEY, VERSION, |out| {
        out.number(arrival)
            .number(seconds(time))
            .number(damage)
            .list(highest.iter(), |out, range| {
                out.number(range.start - std::mem::replace(&mut end, range.end))
                    .number(range.end - range.start)
            })
            .number(if ids.highest() > known.highest() { ids.checksum } else { known.checksum })
    });
    let eviction = if is_new { make_room(state) } else { None };
    Ok(eviction.into_iter().chain([Record::Cursor { owner, update }]).collect())
}

/// `None` if the producer has no cursor.
pub(crate) fn stored_ids(state: &State, name: &str) -> Option<ProducerIds> {
    let cursors = state.cursors.of(&format!("{PRODUCER_PREFIX}{name}"));
    let cursor = cursors.into_iter().find(|cursor| cursor.key == KEY)?;
    // After damage, the retry of a lost event must get in.
    let (damage, is_sound) = (damage_mark(state), !cursor.suspect);
    let stored = cursor.decode(|version, fields| Some((decode(version, fields, damage)?, fields.number()?)));
    let (ranges, checksum) = stored.ok().filter(|_| is_sound).unwrap_or_default();
    let mut ids = ProducerIds::from_ranges(name, ranges);
    ids.checksum = checksum;
    Some(ids)
}

/// A retry is most likely one of the latest puts.
fn highest_that_fit(ranges: &[Range<u64>]) -> &[Range<u64>] {
    let mut bytes = 0;
    let fitting = ranges.windows(2).rev().take_while(|pair| {
        bytes += varint::len(pair[1].start - pair[0].end) + varint::len(pair[1].end - pair[1].start);
        bytes <= MAX_RANGE_BYTES
    });
    &ranges[ranges.len().saturating_sub(fitting.count() + 1)..]
}

/// Changes when recovery finds damage, and again when a take learns which events that has cost.
/// A count of the findings would not do, since only so many are remembered.
fn damage_mark(state: &State) -> u64 {
    let found = state.losses.iter().rfind(|loss| !loss.is_tail()).map(|loss| loss.time);
    let since_1970 = found.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    state.lost_events.wrapping_add(since_1970.unwrap_or_default().as_millis() as u64)
}

/// `None` also if damage has been found since it was written.
fn decode(version: u8, fields: &mut Decoder<'_>, damage: u64) -> Option<Vec<Range<u64>>> {
    let (_arrival, _time, mut end) = (fields.number::<u64>()?, fields.number::<u64>()?, 0u64);
    if version != VERSION || fields.number::<u64>()? != damage {
        return None;
    }
    fields.list(|fields| {
        let start = end.checked_add(fields.number()?)?;
        end = start.checked_add(fields.number()?)?;
        Some(start..end)
    })
}

/// Forgets the producer that has been quiet longest, if the table is full.
fn make_room(state: &State) -> Option<Record> {
    let producers = &state.cursors.producers;
    producers.first().filter(|_| producers.len() >= MAX_PRODUCERS).map(|(_, owner)| forget(owner))
}

/// The records that forget the producers that have been quiet too long.
pub(crate) fn expired(state: &State, now: SystemTime) -> Vec<Record> {
    let oldest = seconds(now).saturating_sub(EXPIRY.as_secs());
    let cursors =
        state.cursors.iter().filter(|(owner, key, ..)| owner.starts_with(PRODUCER_PREFIX) && *key == KEY);
    let quiet = cursors.filter(|(_, _, value, _)| {
        let mut fields = Decoder(&value.bytes);
        let (_arrival, time) = (fields.number::<u64>(), fields.number().unwrap_or(0));
        time < oldest
    });
    quiet.map(|(owner, ..)| forget(owner)).collect()
}

fn forget(owner: &str) -> Record {
    Record::Cursor { owner: owner.to_owned(), update: CursorUpdate::delete(KEY) }
}
