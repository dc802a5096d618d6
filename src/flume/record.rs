//! One record of a Flume log: a marker byte, a length, and three Protocol Buffers messages.

use super::Pointer;
use super::protobuf::{Value, take_bytes, take_field, take_fixed32, take_fixed64};
use super::window::Window;
use crate::fs::FileError;
use crate::varint;

pub(super) const LIVE_MARKER: u8 = 0x7f;
const STRUCK_MARKER: u8 = 0;
/// The marker and the length.
pub(super) const PREFIX_BYTES: usize = 5;
/// What follows the prefix in every record: the header's length and its first tag.
pub(super) const SIGNATURE: [u8; 2] = [0x17, 0x0d];
/// Enough for the prefix, the header and the operation's length.
pub(super) const HEAD_BYTES: usize = 34;
/// Larger records count as damage. This is four times the largest event that a channel accepts.
const MAX_RECORD_BYTES: usize = 256 << 20;

/// A record that could be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// Its transaction.
    pub transaction: u64,
    /// Its place among the records of all logs.
    pub write_order: u64,
    /// What it does.
    pub operation: Operation,
}

/// What a record does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Adds an event to its transaction.
    Put,
    /// Like `Put`, but the event fails its checksum or cannot be decoded.
    DamagedPut,
    /// Takes the event that was put there.
    Take(Pointer),
    /// Abandons its transaction.
    Rollback,
    /// Commits a transaction of puts.
    CommitPuts,
    /// Commits a transaction of takes.
    CommitTakes,
    /// Nothing: Flume's integrity tool has struck it out.
    Struck,
}

/// The start of a record whose outer and inner lengths agree, and so can be trusted.
#[derive(Clone, Copy)]
pub(super) struct Head {
    /// The bytes in the whole record.
    pub len: usize,
    kind: u32,
    struck: bool,
    transaction: u64,
    write_order: u64,
    operation_start: usize,
}

impl Head {
    pub(super) fn read(window: &mut Window, offset: u64) -> Result<Option<Self>, FileError> {
        let head = Self::decode(window.record_at(offset, HEAD_BYTES)?);
        Ok(head.filter(|head| offset + head.len as u64 <= window.len))
    }

    /// The offset of the first record at or after `from`.
    pub(super) fn find(window: &mut Window, from: u64) -> Result<Option<u64>, FileError> {
        let (mut offset, mut signature) = (from + PREFIX_BYTES as u64, SIGNATURE);
        window.cipher.iter().for_each(|cipher| cipher.apply(&mut signature));
        loop {
            let bytes = window.bytes_at(offset, signature.len())?;
            if bytes.len() < signature.len() {
                return Ok(None);
            }
            let Some(index) = memchr::memmem::find(bytes, &signature) else {
                offset += bytes.len() as u64 - 1;
                continue;
            };
            let candidate = offset + index as u64 - PREFIX_BYTES as u64;
            if Self::read(window, candidate)?.is_some() {
                return Ok(Some(candidate));
            }
            offset += index as u64 + 1;
        }
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let marker = *bytes.first().filter(|marker| [LIVE_MARKER, STRUCK_MARKER].contains(marker))?;
        let claimed = u32::from_be_bytes(*bytes[1..].first_chunk()?) as usize;
        let len = claimed.checked_add(PREFIX_BYTES).filter(|len| *len <= MAX_RECORD_BYTES)?;
        let mut rest = &bytes[PREFIX_BYTES..bytes.len().min(HEAD_BYTES).min(len)];
        let head_len = PREFIX_BYTES + rest.len();
        let mut header = varint::take_bytes(&mut rest)?;
        let kind = take_fixed32(&mut header, 1)?;
        let (transaction, write_order) = (take_fixed64(&mut header, 2)?, take_fixed64(&mut header, 3)?);
        let operation_len = varint::take(&mut rest)?;
        let operation_start = head_len - rest.len();
        let struck = marker == STRUCK_MARKER;
        // The footer is one byte, which says nothing.
        let lengths_agree = operation_len.checked_add(operation_start as u64 + 1)? == len as u64;
        lengths_agree.then_some(Self { len, kind, struck, transaction, write_order, operation_start })
    }

    /// Decodes the whole record, which `bytes` starts with, and its event if that is intact.
    pub(super) fn record(self, bytes: &[u8]) -> Option<(Record, Option<StoredEvent<'_>>)> {
        let mut message = bytes.get(self.operation_start..self.len - 1)?;
        let mut event = None;
        let operation = match self.kind {
            _ if self.struck => Operation::Struck,
            1 => {
                event = StoredEvent::decode(message);
                if event.is_some() { Operation::Put } else { Operation::DamagedPut }
            }
            2 => {
                let (log, offset) = (take_fixed32(&mut message, 1)?, take_fixed32(&mut message, 2)?);
                Operation::Take(Pointer { log, offset })
            }
            3 if message.is_empty() => Operation::Rollback,
            4 => match take_fixed32(&mut message, 1).filter(|_| message.is_empty())? {
                1 => Operation::CommitPuts,
                2 => Operation::CommitTakes,
                _ => return None,
            },
            _ => return None,
        };
        Some((Record { transaction: self.transaction, write_order: self.write_order, operation }, event))
    }
}

/// The event in a put, checked as far as Flume allows: only the body has a checksum.
#[derive(Clone, Copy)]
pub(super) struct StoredEvent<'a> {
    headers: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> StoredEvent<'a> {
    fn decode(mut put: &'a [u8]) -> Option<Self> {
        let event = take_bytes(&mut put, 1)?;
        let mut rest = event;
        let stored = loop {
            let headers = &event[..event.len() - rest.len()];
            match take_field(&mut rest)? {
                (1, Value::Bytes(header)) => decode_header(header)?,
                (2, Value::Bytes(body)) if rest.is_empty() => break Self { headers, body },
                _ => return None,
            };
        };
        // Old releases wrote no checksum.
        (put.is_empty() || take_fixed64(&mut put, 2)? == u64::from(crc32fast::hash(stored.body)))
            .then_some(stored)
    }

    pub(super) fn headers(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let mut rest = self.headers;
        std::iter::from_fn(move || decode_header(take_bytes(&mut rest, 1)?))
    }
}

fn decode_header(mut header: &[u8]) -> Option<(&str, &str)> {
    let key = take_bytes(&mut header, 1)?;
    // A null value is left out, and Flume reads it back as empty.
    let value = if header.is_empty() { &[] } else { take_bytes(&mut header, 2)? };
    header.is_empty().then_some((str::from_utf8(key).ok()?, str::from_utf8(value).ok()?))
}
