//! The messages of Flume's `ThriftSourceProtocol`. A frame is one message behind its length.

mod encoding;

pub(super) use encoding::Encoding;
use encoding::{Head, Kind, Reader, Writer};

use super::wire::{BatchBuilder, Method, Reply, WireError, with_length};
use crate::event::{Batch, EventRef};

const CALL: u8 = 1;
const REPLY: u8 = 2;
const EXCEPTION: u8 = 3;

/// A request, read as far as its arguments.
pub(super) struct Call<'a> {
    head: Head<'a>,
    pub method: Method,
    arguments: Reader<'a>,
}

impl<'a> Call<'a> {
    pub fn read(message: &'a [u8]) -> Result<Self, WireError> {
        let (arguments, head) = Reader::open(message)?;
        Ok(Self { head, method: Method::named(head.name)?, arguments })
    }

    pub fn events(&self, batch: &mut Batch) -> Result<(), WireError> {
        let (mut reader, mut builder, mut found) = (self.arguments, BatchBuilder::new(batch), false);
        reader.fields(|reader, id, kind| {
            let (kind, count) = match (self.method, id, kind) {
                (Method::Append, 1, Kind::Struct) => (kind, 1),
                (Method::AppendBatch, 1, Kind::List) => reader.list()?,
                _ => return Ok(false),
            };
            if kind != Kind::Struct && count > 0 {
                return Err(WireError::Malformed("its list is not one of events"));
            }
            found = true;
            (0..count).try_for_each(|_| read_event(reader, &mut builder)).map(|()| true)
        })?;
        if found { Ok(()) } else { Err(WireError::Malformed("it has no events")) }
    }

    /// Writes the frame that answers it.
    pub fn write_reply(&self, out: &mut Vec<u8>, answer: &Reply) {
        let error = answer.error_text();
        let head = Head { kind: if error.is_some() { EXCEPTION } else { REPLY }, ..self.head };
        with_length(out, |out| {
            let mut writer = Writer::open(out, self.arguments.encoding, head);
            if let Some(text) = error {
                writer.field(1, Kind::Bytes);
                writer.bytes(text.as_bytes());
            } else {
                writer.field(0, Kind::I32);
                writer.i32((!matches!(answer, Reply::Committed(_))).into());
            }
            writer.end_struct();
        });
    }
}

fn read_event<'a>(reader: &mut Reader<'a>, builder: &mut BatchBuilder<'a, '_>) -> Result<(), WireError> {
    let mut body = None;
    reader.fields(|reader, id, kind| {
        match (id, kind) {
            (1, Kind::Map) => match reader.map()? {
                ([Kind::Bytes, Kind::Bytes], count) => {
                    (0..count).try_for_each(|_| builder.header(reader.bytes()?, reader.bytes()?))?;
                }
                _ => return Err(WireError::Malformed("an event's headers are not strings")),
            },
            (2, Kind::Bytes) => body = Some(reader.bytes()?),
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    builder.event(body.ok_or(WireError::Malformed("an event has no body"))?)
}

/// Writes a frame that calls `appendBatch`.
pub(super) fn write_call<'a>(
    out: &mut Vec<u8>,
    encoding: Encoding,
    sequence: u32,
    events: impl ExactSizeIterator<Item = EventRef<'a>>,
) {
    with_length(out, |out| {
        let mut writer = Writer::open(out, encoding, Head { kind: CALL, name: Method::BATCH_NAME, sequence });
        writer.field(1, Kind::List);
        writer.list_of_structs(events.len());
        for event in events {
            writer.field(1, Kind::Map);
            writer.map_of_strings(event.headers.iter().count());
            for (key, value) in event.headers.iter() {
                writer.bytes(key.as_bytes());
                writer.bytes(value.as_bytes());
            }
            writer.field(2, Kind::Bytes);
            writer.bytes(event.body);
            writer.end_struct();
        }
        writer.end_struct();
    });
}

/// Reads a reply's sequence number and answer.
pub(super) fn read_reply(message: &[u8]) -> Result<(u32, Reply), WireError> {
    let ((mut reader, head), mut answer) = (Reader::open(message)?, None);
    reader.fields(|reader, id, kind| {
        answer = Some(match (head.kind, id, kind) {
            (REPLY, 0, Kind::I32) => match reader.i32()? {
                0 => Reply::Committed(Vec::new()),
                _ => Reply::Failed,
            },
            (EXCEPTION, 1, Kind::Bytes) => Reply::from_error_text(reader.bytes()?),
            _ => return Ok(false),
        });
        Ok(true)
    })?;
    Ok((head.sequence, answer.ok_or(WireError::Malformed("it has no status"))?))
}
