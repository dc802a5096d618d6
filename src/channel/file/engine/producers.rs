//! The ids that producers have put. Each producer has a cursor, which commits with its puts.
//!
//! The table errs one way only: an id that it forgets lets a duplicate in, and costs no event.

use std::time::{Duration, SystemTime};

use crate::api::{CursorUpdate, Limit, ProducerIds, PutOutcome};
use crate::channel::file::format::fields::seconds;
use crate::channel::file::format::record::Record;
use crate::channel::file::format::state::State;
use crate::codec::Decoder;

/// With these limits the table stays under 24 MiB, which leaves other owners at least 8 MiB of cursors.
const MAX_PRODUCERS: usize = 16_384;
const MAX_RANGES: usize = 64;
const MAX_NAME_BYTES: u64 = 128;
/// A producer that has put nothing for this long is forgotten.
const EXPIRY: Duration = Duration::from_secs(30 * 24 * 60 * 60);

const OWNER_PREFIX: &str = "producer:";
const KEY: &str = "ids";
/// It holds the channel's next sequence number, the time in seconds and its [`damage_count`], as of the producer's last put.
/// Then come the ranges of ids, each as its distance from the one before and its length.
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
    let owner = format!("{OWNER_PREFIX}{name}");
    let damage = damage_count(state);
    let stored = state.cursors.of(&owner).into_iter().find(|cursor| cursor.key == KEY);
    // After damage, the retry of a lost event must get in.
    let sound = stored.as_ref().filter(|cursor| !cursor.suspect);
    let ranges =
        sound.and_then(|cursor| cursor.decode(|version, fields| decode(version, fields, damage)).ok());
    let known = ProducerIds::from_ranges(name, ranges.unwrap_or_default());
    let new = ids.without(&known);
    if new != *ids {
        return Err(if new.ranges().is_empty() {
            PutOutcome::Duplicate
        } else {
            PutOutcome::Overlap { new }
        });
    }
    let all = ProducerIds::from_ranges(name, known.ranges().iter().chain(ids.ranges()).cloned());
    let (highest, mut end) = (&all.ranges()[all.ranges().len().saturating_sub(MAX_RANGES)..], 0);
    let update = CursorUpdate::encode(KEY, VERSION, |out| {
        out.number(arrival).number(seconds(time)).number(damage).list(highest.iter(), |out, range| {
            out.number(range.start - std::mem::replace(&mut end, range.end)).number(range.end - range.start)
        })
    });
    let eviction = if stored.is_none() { make_room(state) } else { None };
    Ok(eviction.into_iter().chain([Record::Cursor { owner, update }]).collect())
}

/// Changes when recovery finds damage, and again when a take learns which events that has cost.
fn damage_count(state: &State) -> u64 {
    state.lost_events.saturating_add(state.losses.iter().filter(|loss| !loss.is_tail()).count() as u64)
}

/// `None` also if damage has been found since it was written.
fn decode(version: u8, fields: &mut Decoder<'_>, damage: u64) -> Option<Vec<std::ops::Range<u64>>> {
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
    if state.cursors.iter().len() < MAX_PRODUCERS {
        return None;
    }
    let mut count = 0;
    let (owner, ..) = table(state).inspect(|_| count += 1).min_by_key(|(_, arrival, _)| *arrival)?;
    (count >= MAX_PRODUCERS).then(|| forget(owner))
}

/// The records that forget the producers that have been quiet too long.
pub(crate) fn expired(state: &State, now: SystemTime) -> Vec<Record> {
    let oldest = seconds(now).saturating_sub(EXPIRY.as_secs());
    table(state).filter(|(.., time)| *time < oldest).map(|(owner, ..)| forget(owner)).collect()
}

/// Each producer's cursor's owner, with the arrival and the time of its last put.
fn table(state: &State) -> impl Iterator<Item = (&str, u64, u64)> {
    let cursors =
        state.cursors.iter().filter(|(owner, key, ..)| owner.starts_with(OWNER_PREFIX) && *key == KEY);
    cursors.map(|(owner, _, value, _)| {
        let mut fields = Decoder(&value.bytes);
        (owner, fields.number().unwrap_or(0), fields.number().unwrap_or(0))
    })
}

fn forget(owner: &str) -> Record {
    Record::Cursor { owner: owner.to_owned(), update: CursorUpdate::delete(KEY) }
}
