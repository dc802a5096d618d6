//! The messages of Avro RPC, for Flume's `AvroSourceProtocol`.
//!
//! A frame is a serial number, a count of buffers, and each buffer behind its length. Until a handshake
//! has succeeded, every message on a connection begins with one.

use super::wire::{Answer, Gatherer, Method, WireError, take_chunk, with_length};
use crate::avro::binary::{
    put_bytes, put_count, put_event, put_map, take_array, take_bytes, take_long, take_map,
};
use crate::event::{Batch, EventRef};

/// What Flume's peers know the protocol by.
const HASH: [u8; 16] = 0x86aadae2_c45474c0_fe93ffd0_f2350a65_u128.to_be_bytes();

const PROTOCOL: &str = concat!(
    r#"{"protocol":"AvroSourceProtocol","namespace":"org.apache.flume.source.avro","types":["#,
    r#"{"type":"enum","name":"Status","symbols":["OK","FAILED","UNKNOWN"]},"#,
    r#"{"type":"record","name":"AvroFlumeEvent","fields":["#,
    r#"{"name":"headers","type":{"type":"map","values":"string"}},{"name":"body","type":"bytes"}]}],"#,
    r#""messages":{"append":{"request":[{"name":"event","type":"AvroFlumeEvent"}],"response":"Status"},"#,
    r#""appendBatch":{"request":[{"name":"events","type":{"type":"array","items":"AvroFlumeEvent"}}],"#,
    r#""response":"Status"}}}"#,
);
const MAX_PROTOCOL_BYTES: usize = 64 << 10;

/// A handshake's metadata with this key asks how many events commit atomically, and the reply's says it,
/// in decimal. Flume ignores the question.
const BATCH_LIMIT_KEY: &str = "logchute.batch-limit";

/// Far more than Java's buffers of 8 KiB make of the largest request.
pub(super) const MAX_BUFFERS: u32 = 1 << 16;

/// How a handshake went. The numbers are those on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Match {
    Both = 0,
    /// The client guessed the server's hash wrongly, which does no harm.
    Client = 1,
    /// The server needs the text of the client's protocol, and did not run the call.
    None = 2,
}

/// The server's half of a handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Greeting {
    pub matched: Match,
    pub batch_limit: Option<usize>,
}

/// A request, read as far as its parameter.
pub(super) struct Call<'a> {
    /// How to answer its handshake, and whether that asks for the batch limit.
    pub handshake: Option<(Match, bool)>,
    /// `None` if there is nothing to do but the handshake.
    pub method: Option<Method>,
    parameter: &'a [u8],
}

impl<'a> Call<'a> {
    pub fn read(mut rest: &'a [u8], greeted: bool) -> Result<Self, WireError> {
        let handshake = if greeted { None } else { Some(read_handshake(&mut rest)?) };
        if matches!(handshake, Some((Match::None, _))) {
            return Ok(Self { handshake, method: None, parameter: &[] });
        }
        read_metadata(&mut rest)?;
        let method = Some(take_bytes(&mut rest)?).filter(|name| !name.is_empty()).map(Method::named);
        Ok(Self { handshake, method: method.transpose()?, parameter: rest })
    }

    pub fn events(&self, batch: &mut Batch) -> Result<(), WireError> {
        let (mut rest, mut gatherer) = (self.parameter, Gatherer::new(batch));
        let mut event = |rest: &mut &'a [u8]| {
            take_map(rest, |key, value| gatherer.header(key, value))?;
            gatherer.event(take_bytes(rest)?)
        };
        match self.method {
            Some(Method::Append) => event(&mut rest)?,
            Some(Method::AppendBatch) => take_array(&mut rest, event)?,
            None => {}
        }
        if rest.is_empty() { Ok(()) } else { Err(WireError::Malformed("bytes follow its last event")) }
    }
}

fn read_handshake(rest: &mut &[u8]) -> Result<(Match, bool), WireError> {
    let client_hash = take_chunk(rest)?;
    let protocol = optional(rest, take_bytes)?;
    let server_hash = take_chunk(rest)?;
    let asks_limit = optional(rest, read_metadata)?.flatten().is_some();
    let matched = match protocol {
        None if client_hash != HASH => Match::None,
        Some(text) if !has_our_event(text) => {
            return Err(WireError::Malformed("its protocol has no AvroFlumeEvent of headers and then body"));
        }
        _ if server_hash == HASH => Match::Both,
        _ => Match::Client,
    };
    Ok((matched, asks_limit))
}

fn has_our_event(protocol: &[u8]) -> bool {
    let fields = || {
        let protocol: serde_json::Value = serde_json::from_slice(protocol).ok()?;
        let named = |kind: &&serde_json::Value| {
            kind["name"].as_str().is_some_and(|name| name.ends_with("AvroFlumeEvent"))
        };
        let [headers, body] = &protocol["types"].as_array()?.iter().find(named)?["fields"].as_array()?[..]
        else {
            return None;
        };
        Some(headers["name"] == "headers" && headers["type"]["type"] == "map" && body["type"] == "bytes")
    };
    protocol.len() <= MAX_PROTOCOL_BYTES && fields() == Some(true)
}

/// Writes a frame with the server's half of a handshake, or an answer, or both.
pub(super) fn write_reply(
    out: &mut Vec<u8>,
    serial: u32,
    greeting: Option<Greeting>,
    answer: Option<&Answer>,
) {
    write_frame(out, serial, |out| {
        if let Some(Greeting { matched, batch_limit }) = greeting {
            put_count(out, matched as usize);
            put_optional(out, (matched != Match::Both).then_some(PROTOCOL.as_bytes()), put_bytes);
            put_optional(out, (matched != Match::Both).then_some(HASH), Vec::extend);
            put_optional(out, batch_limit, |out, limit| put_batch_limit(out, &limit.to_string()));
        }
        // Each begins with no metadata and whether it is an error; an error's first kind is a string.
        match answer.map(|answer| (answer, answer.error_text())) {
            Some((_, Some(text))) => {
                out.extend([0, 1, 0]);
                put_bytes(out, text.as_bytes());
            }
            Some((Answer::Committed, None)) => out.extend([0, 0, 0]),
            Some((_, None)) => out.extend([0, 0, 2]),
            None => {}
        }
    });
}

/// Writes a frame with a handshake and no call.
pub(super) fn write_handshake(out: &mut Vec<u8>, serial: u32, with_protocol: bool) {
    write_frame(out, serial, |out| {
        out.extend(HASH);
        put_optional(out, with_protocol.then_some(PROTOCOL.as_bytes()), put_bytes);
        out.extend(HASH);
        put_optional(out, Some(""), put_batch_limit);
        out.extend([0, 0]);
    });
}

/// Writes a frame that calls `appendBatch` with one event or more.
pub(super) fn write_call<'a>(
    out: &mut Vec<u8>,
    serial: u32,
    events: impl ExactSizeIterator<Item = EventRef<'a>>,
) {
    write_frame(out, serial, |out| {
        out.push(0);
        put_bytes(out, Method::BATCH_NAME);
        put_count(out, events.len());
        events.for_each(|event| put_event(out, event));
        out.push(0);
    });
}

pub(super) enum Reply {
    Greeting(Greeting),
    Answer(Answer),
}

/// Reads the reply to a call if the connection is `greeted`, and to a handshake otherwise.
pub(super) fn read_reply(mut rest: &[u8], greeted: bool) -> Result<Reply, WireError> {
    let rest = &mut rest;
    if !greeted {
        let matched = [Match::Both, Match::Client].get(take_long(rest)? as usize).copied();
        optional(rest, take_bytes)?;
        optional(rest, take_chunk::<16>)?;
        let limit = optional(rest, read_metadata)?.flatten();
        let batch_limit =
            limit.and_then(|text| str::from_utf8(text).ok()?.parse().ok()).filter(|limit| *limit > 0);
        return Ok(Reply::Greeting(Greeting { matched: matched.unwrap_or(Match::None), batch_limit }));
    }
    read_metadata(rest)?;
    Ok(Reply::Answer(match (take_chunk(rest)?, take_long(rest)?) {
        ([0], 0) => Answer::Committed,
        ([0], _) => Answer::Failed,
        _ => Answer::from_error_text(take_bytes(rest)?),
    }))
}

fn write_frame(out: &mut Vec<u8>, serial: u32, write: impl FnOnce(&mut Vec<u8>)) {
    out.extend(serial.to_be_bytes());
    out.extend(1_u32.to_be_bytes());
    with_length(out, write);
}

/// Reads a map of bytes, and returns its value for [`BATCH_LIMIT_KEY`].
fn read_metadata<'a>(rest: &mut &'a [u8]) -> Result<Option<&'a [u8]>, WireError> {
    let mut found = None;
    take_map(rest, |key, value| {
        found = found.or((key == BATCH_LIMIT_KEY.as_bytes()).then_some(value));
        Ok(())
    })
    .map(|()| found)
}

fn put_batch_limit(out: &mut Vec<u8>, value: &str) {
    put_map(out, [(BATCH_LIMIT_KEY, value)].into_iter());
}

fn optional<'a, T, E: Into<WireError>>(
    rest: &mut &'a [u8],
    read: impl FnOnce(&mut &'a [u8]) -> Result<T, E>,
) -> Result<Option<T>, WireError> {
    match take_long(rest)? {
        0 => Ok(None),
        1 => read(rest).map(Some).map_err(E::into),
        _ => Err(WireError::Malformed("it does not begin with Avro's handshake")),
    }
}

fn put_optional<T>(out: &mut Vec<u8>, value: Option<T>, put: impl FnOnce(&mut Vec<u8>, T)) {
    put_count(out, value.is_some().into());
    if let Some(value) = value {
        put(out, value);
    }
}
