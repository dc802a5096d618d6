//! As much of Protocol Buffers as Flume's files use.

use crate::varint;

/// A field's value. Flume's integers are all of fixed width.
#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Fixed32(u32),
    Fixed64(u64),
    Bytes(&'a [u8]),
}

/// Takes one field's number and value off the front of a message.
pub(super) fn take_field<'a>(message: &mut &'a [u8]) -> Option<(u64, Value<'a>)> {
    let tag = varint::take(message)?;
    let value = match tag & 7 {
        1 => Value::Fixed64(u64::from_le_bytes(message.split_off(..8)?.try_into().ok()?)),
        2 => Value::Bytes(varint::take_bytes(message)?),
        5 => Value::Fixed32(u32::from_le_bytes(message.split_off(..4)?.try_into().ok()?)),
        _ => return None,
    };
    Some((tag >> 3, value))
}

/// Takes the next field, which must be a 32-bit integer with this number.
pub(super) fn take_fixed32(message: &mut &[u8], number: u64) -> Option<u32> {
    match take_field(message)? {
        (found, Value::Fixed32(value)) if found == number => Some(value),
        _ => None,
    }
}

/// Takes the next field, which must be a 64-bit integer with this number.
pub(super) fn take_fixed64(message: &mut &[u8], number: u64) -> Option<u64> {
    match take_field(message)? {
        (found, Value::Fixed64(value)) if found == number => Some(value),
        _ => None,
    }
}

/// Takes the next field, which must be a string or message with this number.
pub(super) fn take_bytes<'a>(message: &mut &'a [u8], number: u64) -> Option<&'a [u8]> {
    match take_field(message)? {
        (found, Value::Bytes(bytes)) if found == number => Some(bytes),
        _ => None,
    }
}
