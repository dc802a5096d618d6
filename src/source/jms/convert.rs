//! Messages as events.

use base64::prelude::{BASE64_STANDARD, Engine};
use fe2o3_amqp::types::messaging::{AmqpValue, Body};
use fe2o3_amqp::types::primitives::{LazyValue, OrderedMap, Value};
use serde::de::{Deserialize, Deserializer, Visitor};
use serde_json::Value as Json;

use super::Charset;
use crate::api::check_event_size;
use crate::event::Event;

/// The body stays encoded at first, since the crate would follow any nesting until the stack ran out.
pub(super) type Message = fe2o3_amqp::types::messaging::Message<Body<Encoded>>;

const MAX_DEPTH: usize = 32;

/// One value's bytes. The crate's `LazyValue` is the same, but fails on a message of several frames.
pub(super) struct Encoded(Vec<u8>);

impl<'de> Deserialize<'de> for Encoded {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Bytes;
        impl Visitor<'_> for Bytes {
            type Value = Encoded;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("an encoded value")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Encoded, E> {
                Ok(Encoded(bytes.to_vec()))
            }
        }
        deserializer.deserialize_newtype_struct("__LAZY_VALUE", Bytes)
    }
}

/// Text and bytes are the body as they are; maps and streams become JSON.
pub(super) fn to_event(message: Message, charset: Charset) -> Result<Event, String> {
    let body = match message.body {
        Body::Empty => Vec::new(),
        Body::Data(sections) => sections.iter().map(|data| &data.0[..]).collect::<Vec<_>>().concat(),
        Body::Value(AmqpValue(Encoded(value))) => match scalar(&value) {
            Some(Value::Null) => Vec::new(),
            Some(Value::String(text)) => encode(&text, charset)?,
            Some(Value::Binary(bytes)) => bytes.into_vec(),
            _ => to_json(&value, 0)?.to_string().into(),
        },
        Body::Sequence(sections) => {
            let items = sections.iter().flat_map(|section| &section.0);
            items.map(|item| to_json(&item.0, 1)).collect::<Result<Json, _>>()?.to_string().into()
        }
    };
    let properties = message.application_properties.into_iter().flat_map(|properties| properties.0);
    let headers = properties.filter_map(|(key, value)| Some((key, to_text(json_of(value.into())?)?)));
    let event = Event { headers: headers.collect(), body };
    check_event_size(event.view()).map_err(|limit| limit.to_string())?;
    Ok(event)
}

fn encode(text: &str, charset: Charset) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let is_whole = charset.encode(text, &mut bytes);
    is_whole.then_some(bytes).ok_or_else(|| format!("its text cannot be written in {}", charset.name()))
}

/// The value, unless it holds others.
fn scalar(encoded: &[u8]) -> Option<Value> {
    matches!(encoded.first()?, 0x40..0xc0).then(|| serde_amqp::from_slice(encoded).ok())?
}

pub(super) fn to_json(encoded: &[u8], depth: usize) -> Result<Json, String> {
    if depth > MAX_DEPTH {
        return Err(format!("its body is nested more than {MAX_DEPTH} deep"));
    }
    let inner = |value: &LazyValue| to_json(value.as_slice(), depth + 1);
    let malformed = |error: serde_amqp::Error| format!("its body is malformed: {error}");
    match encoded.first() {
        Some(0x45 | 0xc0 | 0xd0) => {
            serde_amqp::from_slice::<Vec<LazyValue>>(encoded).map_err(malformed)?.iter().map(inner).collect()
        }
        Some(code @ (0xc1 | 0xd1)) => {
            // The crate counts down in twos, and would run past zero.
            if encoded.get(if *code == 0xc1 { 2 } else { 8 }).is_some_and(|count| count % 2 == 1) {
                return Err("its body has a map with a key and no value".into());
            }
            let map: OrderedMap<LazyValue, LazyValue> = serde_amqp::from_slice(encoded).map_err(malformed)?;
            let entries = map.iter().map(|(key, value)| {
                let key = scalar(key.as_slice()).and_then(json_of).and_then(to_text);
                Ok((key.ok_or("its body has a key that is neither text nor a number")?, inner(value)?))
            });
            entries.collect()
        }
        _ => scalar(encoded).and_then(json_of).ok_or("its body has an AMQP type that JMS lacks".into()),
    }
}

fn json_of(value: Value) -> Option<Json> {
    use Value::{Array, Decimal32, Decimal64, Decimal128, Described, List, Map};
    let number = |text: String| text.parse().map_or(Json::String(text), Json::Number);
    Some(match value {
        Value::Float(value) => number(format!("{:?}", value.0)),
        Value::Double(value) => number(format!("{:?}", value.0)),
        Value::Uuid(id) => uuid::Uuid::from_bytes(id.into_inner()).to_string().into(),
        Value::Binary(bytes) => BASE64_STANDARD.encode(bytes).into(),
        Decimal32(_) | Decimal64(_) | Decimal128(_) | List(_) | Map(_) | Array(_) | Described(_) => {
            return None;
        }
        // Null, truth values, whole numbers, text, and times as milliseconds since 1970.
        plain => serde_json::to_value(plain).ok()?,
    })
}

fn to_text(value: Json) -> Option<String> {
    match value {
        Json::Null => None,
        Json::String(text) => Some(text),
        other => Some(other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A list that holds only `item`.
    fn list(item: Vec<u8>) -> Vec<u8> {
        [&[0xd0][..], &(item.len() as u32 + 4).to_be_bytes(), &[0, 0, 0, 1], &item].concat()
    }

    #[test]
    fn a_map_becomes_an_object() {
        let map = b"\xc1\x0d\x04\xa1\x01a\x54\x07\xa1\x01b\xc0\x02\x01\x41";
        assert_eq!(to_json(map, 0).unwrap().to_string(), r#"{"a":7,"b":[true]}"#);
    }

    #[test]
    fn a_map_with_an_odd_count_is_refused() {
        for map in [&b"\xc1\x03\x01\x41\x41"[..], b"\xd1\0\0\0\x06\0\0\0\x01\x41\x41"] {
            assert!(to_json(map, 0).unwrap_err().contains("no value"));
        }
    }

    #[test]
    fn a_value_stays_encoded_whether_it_comes_whole_or_in_frames() {
        let value = list(vec![0x40]);
        assert_eq!(serde_amqp::from_slice::<Encoded>(&value).unwrap().0, value);
        assert_eq!(serde_amqp::from_reader::<Encoded>(&value[..]).unwrap().0, value);
    }

    #[test]
    fn nesting_is_bounded() {
        let nested = |depth| (0..depth).fold(vec![0x40], |inner, _| list(inner));
        assert!(to_json(&nested(MAX_DEPTH), 0).is_ok());
        assert!(to_json(&nested(5000), 0).unwrap_err().contains("nested"));
    }
}
