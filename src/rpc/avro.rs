//! The messages of Avro RPC, for Flume's `AvroSourceProtocol`.
//!
//! A frame is a serial number, a count of buffers, and each buffer behind its length. Until a handshake
//! has succeeded, every message on a connection begins with one.

use super::ids;
use super::wire::{BatchBuilder, Method, Reply, WireError, take_chunk, with_length};
use crate::api::EventId;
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
/// In a reply. A source names two for each incarnation in the request that it looks at.
const MAX_KNOWN_IDS: usize = 1024;

/// A handshake's metadata with this key asks how many events commit atomically, and the reply's says it,
/// in decimal. Flume ignores the question.
const BATCH_LIMIT_KEY: &str = "logchute.batch-limit";
/// A call's metadata with this key has the ids of its events, and a reply's has some that the source knew.
const IDS_KEY: &str = "logchute.ids";

/// Far more than Java's buffers of 8 KiB make of the largest request.
pub(super) const MAX_BUFFERS: u32 = 1 << 16;

/// How a handshake went. The numbers are those on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ProtocolMatch {
    Both = 0,
    /// The client guessed the server's hash wrongly, which does no harm.
    Client = 1,
    /// The server needs the text of the client's protocol, and did not run the call.
    None = 2,
}

/// The server's half of a handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Handshake {
    pub matched: ProtocolMatch,
    pub batch_limit: Option<usize>,
}

/// A request, read as far as its parameter.
pub(super) struct Call<'a> {
    /// How to answer its handshake, and whether that asks for the batch limit.
    pub handshake: Option<(ProtocolMatch, bool)>,
    /// `None` if there is nothing to do but the handshake.
    pub method: Option<Method>,
    ids: Option<&'a [u8]>,
    parameter: &'a [u8],
}

impl<'a> Call<'a> {
    pub fn read(mut rest: &'a [u8], has_handshake: bool) -> Result<Self, WireError> {
        let handshake = if has_handshake { None } else { Some(read_handshake(&mut rest)?) };
        if matches!(handshake, Some((ProtocolMatch::None, _))) {
            return Ok(Self { handshake, method: None, ids: None, parameter: &[] });
        }
        let ids = read_metadata(&mut rest, IDS_KEY)?;
        let method = Some(take_bytes(&mut rest)?).filter(|name| !name.is_empty()).map(Method::named);
        Ok(Self { handshake, method: method.transpose()?, ids, parameter: rest })
    }

    /// Fills an empty batch, and returns the events' ids if the call has any.
    pub fn events(&self, batch: &mut Batch) -> Result<Vec<Option<EventId>>, WireError> {
        let (mut rest, mut builder) = (self.parameter, BatchBuilder::new(batch));
        let mut event = |rest: &mut &'a [u8]| {
            take_map(rest, |key, value| builder.header(key, value))?;
            builder.event(take_bytes(rest)?)
        };
        match self.method {
            Some(Method::Append) => event(&mut rest)?,
            Some(Method::AppendBatch) => take_array(&mut rest, event)?,
            None => {}
        }
        if !rest.is_empty() {
            return Err(WireError::Malformed("bytes follow its last event"));
        }
        let Some(encoded) = self.ids else { return Ok(Vec::new()) };
        let ids = ids::decode(encoded, batch.len()).filter(|ids| ids.len() == batch.len());
        ids.ok_or(WireError::Malformed("its ids do not match its events"))
    }
}

fn read_handshake(rest: &mut &[u8]) -> Result<(ProtocolMatch, bool), WireError> {
    let client_hash = take_chunk(rest)?;
    let protocol = optional(rest, take_bytes)?;
    let server_hash = take_chunk(rest)?;
    let asks_limit = read_batch_limit(rest)?.is_some();
    let matched = match protocol {
        None if client_hash != HASH => ProtocolMatch::None,
        Some(text) if !has_our_event(text) => {
            return Err(WireError::Malformed("its protocol has no AvroFlumeEvent of headers and then body"));
        }
        _ if server_hash == HASH => ProtocolMatch::Both,
        _ => ProtocolMatch::Client,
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
    handshake: Option<Handshake>,
    answer: Option<&Reply>,
) {
    write_frame(out, serial, |out| {
        if let Some(Handshake { matched, batch_limit }) = handshake {
            put_count(out, matched as usize);
            put_optional(out, (matched != ProtocolMatch::Both).then_some(PROTOCOL.as_bytes()), put_bytes);
            put_optional(out, (matched != ProtocolMatch::Both).then_some(HASH), Vec::extend);
            put_optional(out, batch_limit, |out, limit| put_batch_limit(out, &limit.to_string()));
        }
        // Each begins with its metadata and whether it is an error; an error's first kind is a string.
        match answer.map(|answer| (answer, answer.error_text())) {
            Some((_, Some(text))) => {
                out.extend([0, 1, 0]);
                put_bytes(out, text.as_bytes());
            }
            Some((Reply::Committed(known), None)) => {
                put_ids(out, &Vec::from_iter(known.iter().copied().map(Some)));
                out.extend([0, 0]);
            }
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
    ids: &[Option<EventId>],
) {
    write_frame(out, serial, |out| {
        put_ids(out, ids);
        put_bytes(out, Method::BATCH_NAME);
        put_count(out, events.len());
        events.for_each(|event| put_event(out, event));
        out.push(0);
    });
}

/// Reads the reply to a handshake.
pub(super) fn read_handshake_reply(mut rest: &[u8]) -> Result<Handshake, WireError> {
    let rest = &mut rest;
    let matched = [ProtocolMatch::Both, ProtocolMatch::Client].get(take_long(rest)? as usize).copied();
    optional(rest, take_bytes)?;
    optional(rest, take_chunk::<16>)?;
    let limit = read_batch_limit(rest)?;
    let batch_limit =
        limit.and_then(|text| str::from_utf8(text).ok()?.parse().ok()).filter(|limit| *limit > 0);
    Ok(Handshake { matched: matched.unwrap_or(ProtocolMatch::None), batch_limit })
}

/// Reads the reply to a call.
pub(super) fn read_reply(mut rest: &[u8]) -> Result<Reply, WireError> {
    let rest = &mut rest;
    let known = read_metadata(rest, IDS_KEY)?.map_or(Some(Vec::new()), |ids| ids::decode(ids, MAX_KNOWN_IDS));
    let known = known.ok_or(WireError::Malformed("its ids cannot be read"))?;
    Ok(match (take_chunk(rest)?, take_long(rest)?) {
        ([0], 0) => Reply::Committed(known.into_iter().flatten().collect()),
        ([0], _) => Reply::Failed,
        _ => Reply::from_error_text(take_bytes(rest)?),
    })
}

fn write_frame(out: &mut Vec<u8>, serial: u32, write: impl FnOnce(&mut Vec<u8>)) {
    out.extend(serial.to_be_bytes());
    out.extend(1_u32.to_be_bytes());
    with_length(out, write);
}

/// Reads a map of bytes, and returns its value for `wanted`.
fn read_metadata<'a>(rest: &mut &'a [u8], wanted: &str) -> Result<Option<&'a [u8]>, WireError> {
    let mut found = None;
    take_map(rest, |key, value| {
        found = found.or((key == wanted.as_bytes()).then_some(value));
        Ok(())
    })
    .map(|()| found)
}

fn read_batch_limit<'a>(rest: &mut &'a [u8]) -> Result<Option<&'a [u8]>, WireError> {
    Ok(optional(rest, |rest| read_metadata(rest, BATCH_LIMIT_KEY))?.flatten())
}

/// Writes the metadata of a call or a reply.
fn put_ids(out: &mut Vec<u8>, ids: &[Option<EventId>]) {
    if ids.iter().any(Option::is_some) {
        put_count(out, 1);
        put_bytes(out, IDS_KEY.as_bytes());
        put_bytes(out, &ids::encode(ids));
    }
    out.push(0);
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
