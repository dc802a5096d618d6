//! LEB128 integers and length-prefixed strings. Readers advance a slice and never panic.

#[inline]
pub(crate) fn put(out: &mut Vec<u8>, value: u64) {
    if value < 0x80 {
        return out.push(value as u8);
    }
    let mut bytes = [0; 10];
    let len = write(&mut bytes, value);
    out.extend_from_slice(&bytes[..len]);
}

/// Writes at the start of `out`, which has room, and returns the length.
#[inline]
pub(crate) fn write(out: &mut [u8], mut value: u64) -> usize {
    let mut len = 0;
    while value >= 0x80 {
        out[len] = value as u8 | 0x80;
        (value, len) = (value >> 7, len + 1);
    }
    out[len] = value as u8;
    len + 1
}

/// How many bytes the value takes.
pub(crate) fn len(value: u64) -> usize {
    write(&mut [0; 10], value)
}

pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

#[inline]
pub(crate) fn take(rest: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for (index, &byte) in rest.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            *rest = &rest[index + 1..];
            return (index < 9 || byte < 2).then_some(value);
        }
    }
    None
}

#[inline]
pub(crate) fn take_bytes<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = usize::try_from(take(rest)?).ok()?;
    rest.split_off(..len)
}

#[inline]
pub(crate) fn take_str<'a>(rest: &mut &'a [u8]) -> Option<&'a str> {
    std::str::from_utf8(take_bytes(rest)?).ok()
}
