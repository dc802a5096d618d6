//! Avro's binary encoding. Readers advance a slice and borrow from it, so no length can make them allocate or panic.

use crate::event::EventRef;
use crate::varint;

/// Why bytes are not an Avro value.
#[derive(Debug, thiserror::Error)]
pub(crate) enum DecodeError {
    #[error("it ends in the middle of a value")]
    Short,
    #[error("a number, a length or the index of a union or an enum is out of range")]
    Range,
    #[error("it nests more than {0} deep, or has too many values that take no bytes")]
    Endless(usize),
}

#[inline]
pub(crate) fn take_long(rest: &mut &[u8]) -> Result<i64, DecodeError> {
    let zigzag = varint::take(rest).ok_or(DecodeError::Short)?;
    Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

/// A long that must not be negative: a length or a count.
#[inline]
pub(crate) fn take_count(rest: &mut &[u8]) -> Result<usize, DecodeError> {
    take_long(rest)?.try_into().map_err(|_| DecodeError::Range)
}

#[inline]
pub(crate) fn take_fixed<'a>(rest: &mut &'a [u8], len: usize) -> Result<&'a [u8], DecodeError> {
    rest.split_off(..len).ok_or(DecodeError::Short)
}

/// Bytes, or a string whose UTF-8 is left unchecked.
#[inline]
pub(crate) fn take_bytes<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8], DecodeError> {
    let len = take_count(rest)?;
    take_fixed(rest, len)
}

/// The number of items in the next block of an array or a map, which is 0 after the last.
#[inline]
pub(super) fn take_block_count(rest: &mut &[u8]) -> Result<u64, DecodeError> {
    let count = take_long(rest)?;
    if count < 0 {
        let _block_bytes = take_long(rest)?;
    }
    Ok(count.unsigned_abs())
}

/// Reads an array. `item` must take a byte or more, so that a false count soon fails.
#[inline]
pub(crate) fn take_array<'a, E: From<DecodeError>>(
    rest: &mut &'a [u8],
    mut item: impl FnMut(&mut &'a [u8]) -> Result<(), E>,
) -> Result<(), E> {
    while let count @ 1.. = take_block_count(rest)? {
        (0..count).try_for_each(|_| item(rest))?;
    }
    Ok(())
}

/// Reads a map of bytes or strings, and gives `entry` each key and value.
#[inline]
pub(crate) fn take_map<'a, E: From<DecodeError>>(
    rest: &mut &'a [u8],
    mut entry: impl FnMut(&'a [u8], &'a [u8]) -> Result<(), E>,
) -> Result<(), E> {
    take_array(rest, |rest| entry(take_bytes(rest)?, take_bytes(rest)?))
}

/// Writes a long that is not negative.
#[inline]
pub(crate) fn put_count(out: &mut Vec<u8>, count: usize) {
    varint::put(out, (count as u64) << 1);
}

#[inline]
pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_count(out, bytes.len());
    out.extend_from_slice(bytes);
}

/// Writes a map of strings as one block.
#[inline]
pub(crate) fn put_map<'a>(out: &mut Vec<u8>, pairs: impl Iterator<Item = (&'a str, &'a str)> + Clone) {
    if let count @ 1.. = pairs.clone().count() {
        put_count(out, count);
        for (key, value) in pairs {
            put_bytes(out, key.as_bytes());
            put_bytes(out, value.as_bytes());
        }
    }
    out.push(0);
}

/// Writes Flume's record of an event, which is the same in calls, files and Kafka: the headers, then the body.
#[inline]
pub(crate) fn put_event(out: &mut Vec<u8>, event: EventRef<'_>) {
    put_map(out, event.headers.iter());
    put_bytes(out, event.body);
}
