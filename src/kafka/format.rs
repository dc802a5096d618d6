//! Events as records: a bare body, or Flume's Avro datum of a string map and bytes.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rdkafka::Message;

use crate::api::{Counter, Counters};
use crate::avro::binary::{DecodeError, take_array, take_bytes};
use crate::event::{Event, MAX_HEADER_BYTES};

/// The header that holds a record's key.
pub(super) const KEY_HEADER: &str = "key";
/// Marks a record that should have been a Flume event, and is passed on as it was.
const UNPARSED_HEADER: &str = "logchute.unparsed";
/// Marks a record with no value, which deletes its key from a compacted topic. An empty value does not.
pub(super) const TOMBSTONE_HEADER: &str = "logchute.tombstone";
/// Begins a header's value that stands for bytes which are not text.
const BINARY_PREFIX: &str = "logchute.base64:";

/// A record's key or header as the value of an event's header, from which [`text_to_bytes`] restores it.
pub(crate) fn bytes_to_text(bytes: &[u8]) -> Cow<'_, str> {
    match std::str::from_utf8(bytes) {
        Ok(text) if !stands_for_bytes(text) => Cow::Borrowed(text),
        _ => Cow::Owned(format!("{BINARY_PREFIX}{}", BASE64.encode(bytes))),
    }
}

pub(super) fn text_to_bytes(text: &str) -> Cow<'_, [u8]> {
    unwrap_bytes(text).filter(|_| stands_for_bytes(text)).map_or(Cow::Borrowed(text.as_bytes()), Cow::Owned)
}

/// Whether [`bytes_to_text`] makes this text of something else: of bytes that are not UTF-8, or of text
/// that would itself be mistaken for such. So both conversions can always be undone.
fn stands_for_bytes(text: &str) -> bool {
    let mut inner = unwrap_bytes(text);
    while let Some(bytes) = inner {
        let Ok(text) = std::str::from_utf8(&bytes) else { return true };
        inner = unwrap_bytes(text);
    }
    false
}

fn unwrap_bytes(text: &str) -> Option<Vec<u8>> {
    BASE64.decode(text.strip_prefix(BINARY_PREFIX)?).ok()
}

/// Turns records into events.
pub(crate) struct Decoder {
    flume_format: bool,
    unparsed: Counter,
}

impl Decoder {
    pub fn new(flume_format: bool, counters: &Counters) -> Self {
        Self { flume_format, unparsed: counters.named("KafkaUnparsedCount") }
    }

    /// Replaces `event` with the record's value and key.
    pub fn decode(&self, record: &impl Message, event: &mut Event) {
        let mut body = record.payload().unwrap_or_default();
        event.headers.clear();
        if record.payload().is_none() {
            event.headers.set(TOMBSTONE_HEADER, "true");
        } else if self.flume_format {
            if let Some((headers, inner)) = parse(body) {
                event.headers.assign_pairs(&headers);
                body = inner;
            } else {
                event.headers.set(UNPARSED_HEADER, "true");
                self.report_unparsed(record);
            }
        }
        body.clone_into(&mut event.body);
        if let Some(key) = record.key() {
            event.headers.set(KEY_HEADER, &bytes_to_text(key));
        }
    }

    fn report_unparsed(&self, record: &impl Message) {
        self.unparsed.add(1);
        let count = self.unparsed.get();
        if count.is_power_of_two() {
            let (topic, partition, offset) = (record.topic(), record.partition(), record.offset());
            log::warn!(
                "offset {offset} of {topic}-{partition} is not a Flume event, and is passed on whole with \
                 the header `{UNPARSED_HEADER}` ({count} so far); if the topic holds bare bodies, set \
                 `parseAsFlumeEvent` or `useFlumeEventFormat` to false"
            );
        }
    }
}

type Pairs<'a> = Vec<(&'a str, &'a str)>;

/// The headers and body, if `bytes` are exactly one datum.
pub(super) fn parse(bytes: &[u8]) -> Option<(Pairs<'_>, &[u8])> {
    let (mut rest, mut headers) = (bytes, Vec::new());
    let read = take_array(&mut rest, |rest| {
        let mut text = || std::str::from_utf8(take_bytes(rest)?).map_err(|_| DecodeError::Range);
        headers.push((text()?, text()?));
        let fits = bytes.len() - rest.len() <= MAX_HEADER_BYTES + (64 << 10);
        if fits { Ok(()) } else { Err(DecodeError::Range) }
    });
    let body = read.and_then(|()| take_bytes(&mut rest)).ok()?;
    rest.is_empty().then_some((headers, body))
}

#[cfg(test)]
mod tests {
    use super::*;

    const DATUM: &[u8] = b"\x02\x02k\x04\xc3\xa9\x00\x04hi";

    #[test]
    fn an_event_is_an_avro_map_and_bytes() {
        let mut out = Vec::new();
        crate::avro::binary::put_event(&mut out, Event::new("hi").with_header("k", "é").view());
        assert_eq!(out, DATUM);
        assert_eq!(parse(DATUM), Some((vec![("k", "é")], &b"hi"[..])));
    }

    #[test]
    fn any_bytes_and_any_text_survive_the_other_form() {
        assert_eq!(bytes_to_text(b"\x00\xff"), "logchute.base64:AP8=");
        let nested = bytes_to_text(b"logchute.base64:AP8=");
        for text in ["", "é", "logchute.base64:", "logchute.base64:aGk=", "logchute.base64:AP8", &nested] {
            assert_eq!(bytes_to_text(&text_to_bytes(text)), text);
            assert_eq!(text_to_bytes(&bytes_to_text(text.as_bytes())), text.as_bytes());
        }
        assert_eq!(text_to_bytes("logchute.base64:AP8="), &b"\x00\xff"[..]);
    }

    #[test]
    fn a_map_block_may_state_its_size() {
        assert_eq!(parse(b"\x01\x08\x02k\x02v\x00\x00"), Some((vec![("k", "v")], &b""[..])));
    }

    #[test]
    fn anything_but_one_whole_datum_is_refused() {
        for len in 0..DATUM.len() {
            assert_eq!(parse(&DATUM[..len]), None, "{len}");
        }
        assert_eq!(parse(&[DATUM, b"x"].concat()), None);
        assert_eq!(parse(b"a plain line of a log"), None);
        assert_eq!(parse(b"\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01\x00\x00"), None);
    }
}
